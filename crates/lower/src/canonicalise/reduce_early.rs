//! Where a loop only accumulates into a tile that is then reduced in the same way, reduces each
//! iteration's term instead. The carried tile and its padding are then never stored.
//!
//! A float sum takes another order, as any reduction may. No chain of additions gets longer.

use oarlock_ir::{Binary, Function, Inst, Op, Pointwise, Rewriter, TileOp, Type, Value, rewrite};
use rustc_hash::FxHashMap;

use super::reduces_by;
use crate::analysis::{Accumulator, accumulators};
use crate::cost::{FEWEST_BATCHED_ROWS, SHORTEST_BATCHED_REDUCTION, SHORTEST_EARLY_REDUCTION, SMALLEST_EARLY_COLUMNS};
use crate::expr::{Neutral, may_reorder};

/// `carried = op(carried, term)`, perhaps only where a mask holds, and the reduction that follows the loop.
#[derive(Clone, Copy)]
struct Sum<'a> {
    op: Binary,
    term: Value,
    mask: Option<Value>,
    reduce: &'a Inst,
}

pub fn run(kernel: &Function) -> Function {
    let sums = find(kernel);
    rewrite(kernel, &|rewriter, inst, operands| match inst.op {
        Op::For => Some(rewrite_loop(rewriter, inst, operands, &sums)),
        Op::Tile(TileOp::Reduce { .. }) if sums.contains_key(&inst.operands[0]) => Some(operands.to_vec()),
        _ => None,
    })
}

/// The results of loops that are such sums.
fn find(kernel: &Function) -> FxHashMap<Value, Sum<'_>> {
    let mut users = vec![vec![]; kernel.types.len()];
    kernel.body.walk(&mut |inst| {
        let yields = inst.regions.iter().flat_map(|region| &region.yields);
        inst.operands.iter().chain(yields).for_each(|value| users[value.index()].push(inst));
    });
    let sum_of = |Accumulator { update, term, mask, result, .. }| {
        let [reduce] = users[result.index()][..] else { return None };
        let op = plain_reduction(kernel, reduce).filter(|&op| update.op == Op::Map(Pointwise::Binary(op)))?;
        Some((result, Sum { op, term, mask, reduce }))
    };
    accumulators(kernel).into_iter().filter_map(sum_of).collect()
}

/// The operation of a reduction of one tile along its long last axis, or down the columns of a matrix.
fn plain_reduction(kernel: &Function, inst: &Inst) -> Option<Binary> {
    let (op, &Op::Tile(TileOp::Reduce { axis })) = (reduces_by(inst)?, &inst.op) else { return None };
    let Type { elem, shape } = kernel.ty(inst.operands[0]);
    let width = shape.dim(axis.into());
    let shortest =
        if shape.size() / width >= FEWEST_BATCHED_ROWS { SHORTEST_BATCHED_REDUCTION } else { SHORTEST_EARLY_REDUCTION };
    let suits = match shape.dims()[..] {
        [rows, columns] if axis == 0 => rows >= SMALLEST_EARLY_COLUMNS[0] && columns >= SMALLEST_EARLY_COLUMNS[1],
        _ => usize::from(axis) + 1 == shape.rank() && width >= shortest,
    };
    (suits && may_reorder(op, elem)).then_some(op)
}

fn rewrite_loop(rewriter: &mut Rewriter, inst: &Inst, operands: &[Value], sums: &FxHashMap<Value, Sum>) -> Vec<Value> {
    let (body, mut operands) = (&inst.regions[0], operands.to_vec());
    let slots = || inst.results.iter().enumerate().filter_map(|(slot, result)| Some((slot, *sums.get(result)?)));
    let tiles = operands[3..].to_vec();
    for (slot, sum) in slots() {
        operands[3 + slot] = rewriter.copy(sum.reduce, &[tiles[slot]])[0];
    }
    let types = rewriter.b.types(&[&operands[..1], &operands[3..]].concat());
    let args = rewriter.b.open(&types);
    // The old updates are still copied, from the initial tiles, and then dropped as dead code.
    let mut seen = args.clone();
    slots().for_each(|(slot, _)| seen[1 + slot] = tiles[slot]);
    let mut yields = rewriter.inline(body, &seen);
    for (slot, Sum { op, term, mask, reduce }) in slots() {
        let mut term = rewriter.get(term);
        if let (Some(mask), Some(neutral)) = (mask, Neutral::of(op)) {
            let (mask, ty) = (rewriter.get(mask), rewriter.b.ty(term));
            let neutral = neutral.value(&mut rewriter.b, ty);
            term = rewriter.b.select(mask, term, neutral);
        }
        let reduced = rewriter.copy(reduce, &[term])[0];
        yields[slot] = rewriter.b.binary(op, args[1 + slot], reduced);
    }
    let region = rewriter.b.close(yields);
    rewriter.b.push(Op::For, &operands, &types[1..], vec![region])
}
