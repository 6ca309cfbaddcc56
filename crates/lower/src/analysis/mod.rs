//! Facts about a kernel's tile IR, in side tables. Nothing here knows the target.

mod accumulators;
mod order;
mod origins;
mod polling;
mod updates;
mod uses;
mod widths;

pub use self::accumulators::{Accumulator, accumulators};
pub use self::order::{grid_order, steps_in_bytes};
pub use self::origins::{Origins, Provenance, flows_of, memory_use};
pub use self::polling::polling;
pub use self::updates::{UpdateGroup, update_groups};
pub use self::uses::{Analysis, Use, is_arithmetic, is_short_axis};
pub use self::widths::Widths;
