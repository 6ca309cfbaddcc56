//! Rewrites of tile IR that bring different spellings of one job to the form that lowers best.

mod carry_offsets;
mod count_loops;
mod flatten_branches;
mod gather_reductions;
mod reduce_early;
mod skip_nans;
mod widen_sums;

use oarlock_ir::{Binary, Function, Inst, Op, Pointwise, TileOp, remove_dead_code};

/// Pointers that advance through more nested loops than this are carried as tiles.
const MOST_ROUNDS: usize = 8;

pub fn prepare(kernel: &Function) -> Function {
    let mut kernel = count_loops::run(kernel);
    remove_dead_code(&mut kernel);
    kernel = reduce_early::run(&kernel);
    gather_reductions::run(&mut kernel);
    kernel = widen_sums::run(&kernel);
    kernel = skip_nans::run(&kernel);
    // Each round frees one level of nesting, from the inside out.
    for _ in 0..MOST_ROUNDS {
        remove_dead_code(&mut kernel);
        let Some(next) = carry_offsets::run(&kernel) else { break };
        kernel = next;
    }
    // Last, since a select would hide from the rounds above that a tile only moves.
    kernel = flatten_branches::run(&kernel);
    remove_dead_code(&mut kernel);
    kernel
}

/// The one operation that a reduction of one tile combines by.
fn reduces_by(inst: &Inst) -> Option<Binary> {
    let (Op::Tile(TileOp::Reduce { .. }), [combiner]) = (&inst.op, &inst.regions[..]) else { return None };
    let [Inst { op: Op::Map(Pointwise::Binary(op)), operands, results, .. }] = &combiner.insts[..] else { return None };
    (*operands == combiner.args && *results == combiner.yields).then_some(*op)
}
