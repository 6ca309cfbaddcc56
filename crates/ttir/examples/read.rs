//! Prints the tile IR of each TTIR file named on the command line.

use std::error::Error;
use std::process::ExitCode;

fn show(path: &str) -> Result<(), Box<dyn Error>> {
    println!("{}", oarlock_ttir::read(&std::fs::read_to_string(path)?)?);
    Ok(())
}

fn main() -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    for path in std::env::args().skip(1) {
        if let Err(error) = show(&path) {
            eprintln!("{path}: {error}");
            status = ExitCode::FAILURE;
        }
    }
    status
}
