//! The choices, as pure functions of expressions and the target. Nothing here builds loop IR.

mod axes;
mod batch;
mod dot;
mod layout;
mod materialise;
mod merge;
mod nest;
mod periods;
mod prefetch;
mod row;
mod updates;

use std::fmt;

pub use self::axes::{Axes, affine_sets};
pub use self::batch::{BatchedReduction, batch_bits, deciding_scalars};
pub use self::dot::{Arithmetic, Blocking, Dot, DotFacts, DotLoop, DotSchedule, FewRows, Operand, PanelLayout};
pub use self::layout::{Bands, Transposition, transposition_side};
pub use self::materialise::{can_fuse, is_costly, is_disturbed, is_too_large, uniform_padding};
pub use self::merge::Merge;
pub use self::nest::{Nest, Reduction, Store, Writeback};
pub use self::periods::FixedPeriod;
pub use self::prefetch::{Ahead, CursorPlan, PlannedPrefetch, PrefetchPlan, tiles_ahead};
pub use self::row::RowSchedule;
pub use self::updates::UpdateStrategy;

/// Continues a list with each of the phrases whose condition holds.
fn list(f: &mut fmt::Formatter, phrases: &[(bool, &str)]) -> fmt::Result {
    phrases.iter().filter(|(holds, _)| *holds).try_for_each(|(_, phrase)| write!(f, ", {phrase}"))
}
