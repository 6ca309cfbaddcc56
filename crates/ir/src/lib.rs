//! Tile IR and loop IR.
//!
//! Both are structured SSA in one container, [`Function`], and share arithmetic and control flow.
//! Tile IR adds [`TileOp`]s on tiles of any rank. Loop IR adds [`LoopOp`]s, and its values are scalars and
//! short vectors.

mod builder;
mod control;
mod error;
mod fold;
mod function;
mod op;
mod rewrite;
mod text;
mod types;
mod verify;

pub use builder::Builder;
pub use control::Control;
pub use error::Error;
pub use fold::Folded;
pub use function::{Function, Inst, Loc, Region, Value};
pub use oarlock_abi::{Elem, Location};
pub use oarlock_scalar::MathFn;
pub use op::*;
pub use rewrite::{Rewriter, remove_dead_code, rewrite};
pub use types::{MAX_RANK, MAX_TILE_LOG2, Shape, Type};
pub use verify::{verify_loop, verify_tile};
