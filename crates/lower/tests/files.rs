//! File tests. Each file in `files/` is a kernel in tile IR, then its commands, each with its expected output.
//!
//! | Command | Output | Also checked |
//! |---|---|---|
//! | `//> pass NAME` | The kernel after that pass | It is valid, and has changed |
//! | `//> lower LEVEL PATH…` | The schedules, and a census of the loop IR | The output differs without each [`FastPath`] |
//!
//! `UPDATE_EXPECT=1` rewrites the outputs.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use oarlock_ir::{Function, remove_dead_code, verify_loop, verify_tile};
use oarlock_lower::{FastPath, Lowered, Options, PASSES, canonicalise, lower};

const COMMAND: &str = "//> ";

fn files() -> impl Iterator<Item = (PathBuf, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files");
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
}

fn commands(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.strip_prefix(COMMAND))
}

fn after_pass(kernel: &Function, name: &str) -> String {
    let (_, pass) = PASSES.into_iter().find(|pass| pass.0 == name).expect("the pass exists");
    let mut result = pass(kernel);
    remove_dead_code(&mut result);
    verify_tile(&result).unwrap();
    result.to_string()
}

/// How often the loop IR has each kind of control flow, memory access and shuffle, and how long it is.
fn census(function: &Function) -> String {
    let (text, mut counts) = (function.to_string(), BTreeMap::<&str, usize>::new());
    for line in text.lines() {
        let inst = line.split_once(" = ").map_or(line.trim_start(), |(_, inst)| inst);
        let op = inst.split([' ', '[']).next().unwrap();
        if matches!(op, "for" | "while" | "if") || (op.starts_with("vec.") && !matches!(op, "vec.splat" | "vec.lanes"))
        {
            *counts.entry(op.trim_start_matches("vec.")).or_default() += 1;
        }
    }
    let counts: String = counts.iter().map(|(op, count)| format!(", {count} {op}")).collect();
    format!("{} lines{counts}", text.lines().count())
}

fn after_lowering(kernel: &Function, level: &str, disabled: Option<FastPath>) -> String {
    let kernel = canonicalise(kernel, |_, kernel| verify_tile(kernel)).unwrap();
    let options = Options { level: level.parse().unwrap(), assume_disjoint: true, report_guards: false, disabled };
    let Lowered { function, info, notes, decisions } = lower(&kernel, options).unwrap();
    verify_loop(&function).unwrap();
    let lines =
        decisions.into_iter().map(|it| it.text).chain(notes.into_iter().map(|it| format!("note: {}", it.problem)));
    let lines: String = lines.map(|line| line + "\n").collect();
    format!("{lines}{} bytes of scratch\n{}", info.scratch_bytes, census(&function))
}

#[test]
fn each_file_gives_its_output() {
    let mut idle = vec![];
    for (path, text) in files() {
        let source = &text[..text.find(COMMAND).expect("a file has a command")];
        let (kernel, mut actual): (Function, _) = (source.parse().unwrap(), source.trim_end().to_owned() + "\n");
        verify_tile(&kernel).unwrap();
        for command in commands(&text) {
            let (output, without) = match command.split_whitespace().collect::<Vec<_>>()[..] {
                ["pass", name] => (after_pass(&kernel, name), vec![(name, kernel.to_string())]),
                ["lower", level, ref names @ ..] => {
                    let without = |&name| {
                        let path = FastPath::ALL.iter().find(|path| format!("{path:?}") == name);
                        (name, after_lowering(&kernel, level, Some(*path.expect("the fast path exists"))))
                    };
                    (after_lowering(&kernel, level, None), names.iter().map(without).collect())
                }
                _ => panic!("{}: unknown command `{command}`", path.display()),
            };
            let same = without.iter().filter(|(_, other)| *other == output);
            idle.extend(same.map(|(name, _)| format!("{name} in {}", path.display())));
            writeln!(actual, "\n{COMMAND}{command}").unwrap();
            output.lines().for_each(|line| writeln!(actual, "// {line}").unwrap());
        }
        expect_test::expect_file![path].assert_eq(&actual);
    }
    assert!(idle.is_empty(), "these change nothing: {idle:#?}");
}

#[test]
fn each_pass_and_fast_path_has_a_file() {
    let texts: Vec<String> = files().map(|(_, text)| text).collect();
    let tested: Vec<&str> = texts.iter().flat_map(|text| commands(text)).flat_map(str::split_whitespace).collect();
    let names = FastPath::ALL.iter().map(|path| format!("{path:?}")).chain(PASSES.map(|pass| pass.0.to_owned()));
    let untested: Vec<String> = names.filter(|name| !tested.contains(&name.as_str())).collect();
    assert!(untested.is_empty(), "no file tests {untested:?}");
}
