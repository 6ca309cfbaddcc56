//! Prints a hash of the loop IR of each tile IR file that is named, on each level. A refactoring leaves them unchanged.

use std::hash::BuildHasher;

use oarlock_abi::Level;
use oarlock_ir::Function;
use oarlock_lower::{Options, canonicalise, lower};
use rustc_hash::FxBuildHasher;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for path in std::env::args().skip(1) {
        let text = std::fs::read_to_string(&path)?;
        let (kernel, assume_disjoint): (Function, _) = (text.parse()?, !text.contains(" aliased"));
        let kernel = canonicalise(&kernel, |_, _| Ok(()))?;
        for level in Level::ALL {
            let lowered = lower(&kernel, Options { level, assume_disjoint, report_guards: false, disabled: None })?;
            let hash = FxBuildHasher.hash_one((lowered.function.to_string(), lowered.info.work));
            println!("{path} {level} {hash:016x}");
        }
    }
    Ok(())
}
