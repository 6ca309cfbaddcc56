//! Rewrites of tile IR that bring different ways to write one job to the form that lowers best.

mod carry_offsets;
mod count_loops;
mod flatten_branches;
mod gather_reductions;
mod reduce_early;
mod skip_nans;
mod unroll_taps;
mod widen_sums;

use oarlock_ir::{Binary, Error, Function, Inst, Op, Pointwise, TileOp, remove_dead_code};

pub type Pass = fn(&Function) -> Function;

/// In order. Branches are flattened last, since a select would hide that a tile only moves.
pub const PASSES: [(&str, Pass); 8] = [
    ("count_loops", count_loops::run),
    ("unroll_taps", unroll_taps::run),
    ("reduce_early", reduce_early::run),
    ("gather_reductions", gather_reductions::run),
    ("widen_sums", widen_sums::run),
    ("skip_nans", skip_nans::run),
    ("carry_offsets", carry_offsets::run),
    ("flatten_branches", flatten_branches::run),
];

/// Runs every pass, and shows `after_pass` its name and its result, without dead code.
pub fn canonicalise(
    kernel: &Function,
    mut after_pass: impl FnMut(&str, &Function) -> Result<(), Error>,
) -> Result<Function, Error> {
    PASSES.into_iter().try_fold(kernel.clone(), |kernel, (name, pass)| {
        let mut kernel = pass(&kernel);
        remove_dead_code(&mut kernel);
        after_pass(name, &kernel).map(|()| kernel)
    })
}

/// The one operation that a reduction of one tile combines by.
fn reduces_by(inst: &Inst) -> Option<Binary> {
    let (Op::Tile(TileOp::Reduce { .. }), [combiner]) = (&inst.op, &inst.regions[..]) else { return None };
    let [Inst { op: Op::Map(Pointwise::Binary(op)), operands, results, .. }] = &combiner.insts[..] else { return None };
    (*operands == combiner.args && *results == combiner.yields).then_some(*op)
}
