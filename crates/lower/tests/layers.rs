//! Imports run one way.

use std::path::{Path, PathBuf};

fn files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

#[test]
fn a_module_imports_only_from_the_groups_before_its_own() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = std::fs::read_to_string(source.join("lib.rs")).unwrap();
    let mut earlier: Vec<&str> = vec![];
    for group in root.split("\n\n") {
        let modules: Vec<&str> =
            group.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
        for file in modules.iter().flat_map(|module| files(&source.join(module))) {
            let text = std::fs::read_to_string(&file).unwrap();
            for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
                for path in line.split("crate::").skip(1) {
                    let module = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                    assert!(earlier.contains(&module), "{} imports from `{module}`", file.display());
                }
            }
        }
        earlier.extend(modules);
    }
    assert!(earlier.contains(&"entry"));
}
