//! Moves a reduction up beside an earlier one over the same shape, so that one nest does both.
//!
//! Kernels use a sum as soon as they have it, as in `mean = sum(x) / n` before `sum(x * x)`, and that use would end
//! the nest. Only arithmetic moves, so no effect changes its place.

use oarlock_ir::{Function, Inst, Op, Region, Shape, TileOp, Type, Value};
use rustc_hash::FxHashSet;

use crate::analysis::{is_arithmetic, is_short_axis};

/// How many instructions back to look.
const FARTHEST: usize = 64;

pub fn run(kernel: &Function) -> Function {
    let mut kernel = kernel.clone();
    gather(&mut kernel.body, &kernel.types);
    kernel
}

fn gather(region: &mut Region, types: &[Type]) {
    let insts = &mut region.insts;
    insts.iter_mut().flat_map(|inst| &mut inst.regions).for_each(|inner| gather(inner, types));
    for later in 0..insts.len() {
        let Some(kind) = kind_of(&insts[later], types) else { continue };
        let mut before = (later.saturating_sub(FARTHEST)..later).rev();
        let Some(earlier) = before.find(|&at| kind_of(&insts[at], types) == Some(kind)) else { continue };
        let Some(moves) = needed_by_last(&insts[earlier..=later]) else { continue };
        let mut between: Vec<(Inst, bool)> = insts.drain(earlier + 1..=later).zip(moves).collect();
        between.sort_by_key(|&(_, moves)| !moves);
        insts.splice(earlier + 1..earlier + 1, between.into_iter().map(|(inst, _)| inst));
    }
}

/// The shape and axis of a reduction that becomes a nest.
fn kind_of(inst: &Inst, types: &[Type]) -> Option<(Shape, u8)> {
    let Op::Tile(TileOp::Reduce { axis }) = inst.op else { return None };
    let shape = types[inst.operands[0].index()].shape;
    (is_arithmetic(&inst.regions[0]) && !is_short_axis(shape.dim(axis.into()))).then_some((shape, axis))
}

/// For each but the first of `insts`, whether the last needs it. `None` if it needs the first, or more than arithmetic.
fn needed_by_last(insts: &[Inst]) -> Option<Vec<bool>> {
    let (mut wanted, mut needed) = (FxHashSet::<Value>::default(), vec![]);
    for (index, inst) in insts.iter().enumerate().rev() {
        let is_last = index + 1 == insts.len();
        let is_needed = is_last || inst.results.iter().any(|result| wanted.contains(result));
        let may_move = match &inst.op {
            Op::Tile(op) => is_last || op.is_view(),
            op => matches!(op, Op::Const(_) | Op::Map(_)),
        };
        if is_needed && !may_move {
            return None;
        }
        if is_needed {
            inst.walk(&mut |inst| {
                wanted.extend(inst.operands.iter().chain(inst.regions.iter().flat_map(|region| &region.yields)));
            });
        }
        needed.push(is_needed);
    }
    Some(needed.into_iter().rev().skip(1).collect())
}
