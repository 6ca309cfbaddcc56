//! Compiled code against the reference interpreter, on the saved cases and on random kernels.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `OARLOCK_TEST_SEED` | The first seed; 0 by default. |
//! | `OARLOCK_TEST_COUNT` | How many seeds. |
//! | `OARLOCK_TEST_TARGETS=all` | Runs each kernel on every target, where the default takes them in turn. |
//! | `OARLOCK_TEST_NATIVE` | Keeps only the targets whose instructions this machine has. |
//! | `OARLOCK_TEST_SHRINK` | How many seconds a failing kernel may be shrunk for; 10 by default. |
//! | `OARLOCK_TEST_CASE` | Runs only this file, which holds a case as a failure prints it. |
//! | `OARLOCK_TEST_IDIOMS` | Builds only one whole pattern in each kernel, which reaches the fast paths much sooner. |
//! | `OARLOCK_TEST_SAVE` | Writes each seed's case into this folder, and runs none. |
//!
//! A file put in `cases/` runs on every target from then on.

mod case;
mod execute;
mod generate;
mod isolate;
mod oracle;
mod pages;
mod rng;
mod shrink;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use case::Case;
use execute::Target;

const DEFAULT_COUNT: u64 = 300;
const MAX_FAILURES: usize = 20;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Returns how many targets failed.
fn check_file(path: &Path, targets: &[Target]) -> usize {
    let text = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let case = Case::parse(&text);
    let trace = oracle::trace(&case).unwrap_or_else(|problem| panic!("{}: {problem}", path.display()));
    let failures = targets.iter().filter_map(|&target| Some((target, execute::check(&case, &trace, target).err()?)));
    failures.inspect(|(target, failure)| println!("FAILED {} on {target}: {failure}", path.display())).count()
}

fn check_seed(seed: u64, targets: &[Target]) -> bool {
    let (case, trace) = generate::valid_case(seed);
    let text = case.to_string();
    assert_eq!(Case::parse(&text).to_string(), text, "a failure of seed {seed} could not be replayed");
    for &target in targets {
        if let Err(failure) = execute::check(&case, &trace, target) {
            let patience = Duration::from_secs(setting("OARLOCK_TEST_SHRINK", 10));
            let (case, failure) = shrink::shrink(case, failure, target, patience);
            println!("FAILED seed {seed} on {target}: {failure}\n{case}");
            return false;
        }
    }
    true
}

fn saved_cases() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/random/cases");
    folder.read_dir().expect("the saved cases").map(|entry| entry.expect("a saved case").path()).collect()
}

fn main() -> ExitCode {
    let filter = std::env::args().skip(1).find(|arg| arg == "--list" || !arg.starts_with('-'));
    if filter.is_some_and(|filter| !"random".contains(&filter)) {
        return ExitCode::SUCCESS;
    }
    let mut targets = Target::all();
    if std::env::var_os("OARLOCK_TEST_NATIVE").is_some() {
        targets.retain(Target::is_native);
    }
    let status = |failures: usize| if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    if let Some(path) = std::env::var_os("OARLOCK_TEST_CASE") {
        return status(check_file(path.as_ref(), &targets));
    }
    let (first, count) = (setting("OARLOCK_TEST_SEED", 0), setting("OARLOCK_TEST_COUNT", DEFAULT_COUNT));
    if let Some(folder) = std::env::var_os("OARLOCK_TEST_SAVE") {
        for seed in first..first + count {
            let path = Path::new(&folder).join(format!("{seed}.tile"));
            std::fs::write(&path, generate::valid_case(seed).0.to_string()).expect("the folder can be written");
        }
        return ExitCode::SUCCESS;
    }
    let mut failures: usize = saved_cases().iter().map(|path| check_file(path, &targets)).sum();
    let everywhere = std::env::var_os("OARLOCK_TEST_TARGETS").is_some_and(|value| value == "all");
    let mut seed = first;
    while seed < first + count && failures < MAX_FAILURES {
        let turn = seed as usize % targets.len();
        failures += usize::from(!check_seed(seed, if everywhere { &targets } else { &targets[turn..=turn] }));
        seed += 1;
    }
    let names: Vec<String> = targets.iter().map(Target::to_string).collect();
    println!("random kernels {first}..{seed} over {}: {failures} failed", names.join(", "));
    status(failures)
}
