//! Lowers tile IR to loop IR, for any vector width. Code size does not grow with the size of a tile.
//!
//! `walk` goes through the program and turns each tile into a recipe (`expr`). Where a recipe must be followed,
//! it queues a loop nest (`nest`), or calls on `dot`.

mod bits;
mod check;
mod combiner;
mod dot;
mod emitter;
mod entry;
mod expr;
mod fetchers;
mod nest;
mod notes;
mod order;
mod origins;
mod plan;
mod polling;
mod prefetch;
mod prepare;
mod scratch;
mod simplify;
mod waiting;
mod walk;

use oarlock_abi::{KernelInfo, Level};
use oarlock_ir::Function;

pub use check::add_checks;
pub use entry::{MAX_SCRATCH_BYTES, lower};
pub use notes::Note;
pub use prepare::prepare;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub level: Level,
    /// See [`KernelInfo::assumes_disjoint`].
    pub assume_disjoint: bool,
    /// See [`oarlock_abi::Watch::Guards`].
    pub report_guards: bool,
}

pub struct Lowered {
    pub function: Function,
    pub info: KernelInfo,
    pub notes: Vec<Note>,
}
