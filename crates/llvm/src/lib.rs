//! Emits loop IR as a position-independent ELF object. It makes no decisions about loops or layout.
//!
//! The function must have been expanded for the same machine. It is written out as LLVM's text, whose parser reports
//! a mistake as an error where the builder API would corrupt memory.

mod arithmetic;
mod backend;
mod control;
mod masked;
mod memory;
mod native;
mod quiet;
mod vector;
mod writer;

use inkwell::targets::FileType;
use oarlock_abi::Level;
use oarlock_ir::{Error, Function};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub machine: Level,
    /// Whether a float multiplication may fuse with the addition that uses it.
    pub contract: bool,
}

/// An object that exports [`oarlock_abi::ENTRY_SYMBOL`] and imports at most `memcpy`, `memmove` and `memset`.
pub fn emit(function: &Function, options: &Options) -> Result<Vec<u8>, Error> {
    compile(function, options, |optimised| {
        let object = optimised.generate(FileType::Object)?;
        backend::check_imports(&object)?;
        Ok(object)
    })
}

pub fn assembly(function: &Function, options: &Options) -> Result<String, Error> {
    compile(function, options, |optimised| {
        Ok(String::from_utf8_lossy(&optimised.generate(FileType::Assembly)?).into_owned())
    })
}

/// The module as it goes into code generation.
pub fn llvm_ir(function: &Function, options: &Options) -> Result<String, Error> {
    compile(function, options, |optimised| Ok(optimised.text()))
}

fn compile<T>(
    function: &Function,
    options: &Options,
    finish: impl FnOnce(&backend::Optimised) -> Result<T, String>,
) -> Result<T, Error> {
    let text = control::module(function, options)?;
    backend::optimise(text, options.machine, finish).map_err(|message| {
        function.error(oarlock_ir::Loc(0), format!("cannot generate {} code: {message}", options.machine))
    })
}
