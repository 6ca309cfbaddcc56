//! Reads TTIR, in MLIR's generic form, into tile IR. The differences between Triton's versions end here.

mod libdevice;
mod ptx;
mod syntax;
mod translate;

use oarlock_ir::{Error, Function};

/// How deep regions, early returns and calls may nest, all counted together.
pub const MAX_NESTING: usize = 128;

/// How many operations a kernel may have once its calls are inlined.
pub const MAX_OPERATIONS: usize = 250_000;

/// Translates the module's public function. The result passes [`oarlock_ir::verify_tile`].
pub fn read(text: &str) -> Result<Function, Error> {
    let mut function = translate::kernel(&syntax::parse(text)?)?;
    oarlock_ir::verify_tile(&function)?;
    oarlock_ir::remove_dead_code(&mut function);
    Ok(function)
}
