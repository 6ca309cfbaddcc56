//! Lowers tile IR to loop IR, for any vector width. Code size does not grow with the size of a tile.
//!
//! `walk` goes through the program and makes each tile a lazy expression (`expr`). Where one must be evaluated, it
//! queues a loop nest (`nest`), or calls on `dot`. Those emit what `schedule` has chosen, by the thresholds in `cost`.

// A module imports only from the groups above its own. `tests/layers.rs` reads this order.
mod bits;
mod cost;
mod notes;

mod analysis;
mod target;

mod check;
mod expr;

mod canonicalise;
mod schedule;

mod emit;
mod widen;

mod nest;
mod promote;

mod dot;

mod walk;

mod entry;

pub use canonicalise::{PASSES, Pass, canonicalise};
pub use check::add_checks;
pub use entry::{Lowered, MAX_SCRATCH_BYTES, Options, lower};
pub use notes::{Decision, Note};
pub use target::FastPath;
