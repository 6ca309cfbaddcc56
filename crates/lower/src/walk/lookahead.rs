//! Indirect prefetch. No past address tells where a looked-up tile will lie next, so its expression is built once more,
//! for a later iteration of the loop or a later program, and the nest that reads the tile fetches that one.
//!
//! This reads the table early, but only where the later iteration or program is sure to read it too.

use oarlock_ir::{Binary, Compare, Inst, Op, TileOp, Value};
use rustc_hash::FxHashMap;

use super::{Launch, Walker};
use crate::expr::Expr;
use crate::schedule::tiles_ahead;
use crate::target::FastPath;

/// The later iteration or program.
struct Future {
    launch: Launch,
    /// What is defined inside fewer loops than this is the same then.
    loop_depth: usize,
    bindings: FxHashMap<Value, Later>,
    visits: usize,
}

#[derive(Clone, Copy)]
struct Later {
    expr: Expr,
    changes: bool,
    /// Whether it comes from a load that changes.
    is_looked_up: bool,
}

impl Walker<'_> {
    /// `load` is an instruction of the region that is being walked.
    pub(super) fn look_ahead(&mut self, load: &Inst, expr: Expr) {
        let Some(access) = self.em.exprs.as_load(expr) else { return };
        let target = &self.em.target;
        let lead = tiles_ahead(target, &self.em.exprs, access).filter(|_| target.allows(FastPath::IndirectPrefetch));
        let Some(mut future) = lead.and_then(|lead| self.future(lead)) else { return };
        if let Some(later) = self.later(load.operands[0], &mut future).filter(|later| later.is_looked_up) {
            self.em.prefetch_plan.lookahead.push((access.pointer, later.expr));
        }
    }

    /// `None` inside a branch or a `while`, which may not be reached again.
    fn future(&mut self, lead: u32) -> Option<Future> {
        let (b, mut launch, mut bindings) = (&mut self.em.b, self.launch, FxHashMap::default());
        let loop_depth = match &self.iteration {
            None if self.regions == 1 => {
                (0..lead).for_each(|_| launch = launch.next(b));
                0
            }
            Some(iteration) if self.analysis.first_stop.is_none() => {
                let [end, step] = iteration.end_and_step;
                let later = (0..lead).fold(iteration.progress.index, |index, _| {
                    let next = b.binary(Binary::Add, index, step);
                    let goes_on = b.compare(Compare::SLt, next, end);
                    b.select(goes_on, next, index)
                });
                bindings.insert(
                    iteration.variable,
                    Later { expr: self.em.lift(later), changes: true, is_looked_up: false },
                );
                iteration.loop_depth
            }
            _ => return None,
        };
        Some(Future { launch, loop_depth, bindings, visits: 0 })
    }

    fn later(&mut self, value: Value, future: &mut Future) -> Option<Later> {
        if let Some(&known) = future.bindings.get(&value) {
            return Some(known);
        }
        let (facts, same) = (&self.analysis[value], |expr| Later { expr, changes: false, is_looked_up: false });
        if facts.loop_depth < future.loop_depth || self.kernel.body.args.contains(&value) {
            return self.bindings[value.index()].map(same);
        }
        future.visits += 1;
        let inst = facts
            .definition
            .filter(|inst| inst.regions.is_empty() && future.visits <= self.em.target.costs.most_lookahead_values)?;
        let later = match inst.op {
            Op::Tile(TileOp::ProgramId(axis)) => {
                Later { changes: future.loop_depth == 0, ..same(self.em.lift(future.launch.ids[usize::from(axis)])) }
            }
            Op::Tile(TileOp::NumPrograms(axis)) => same(self.em.lift(future.launch.grid[usize::from(axis)])),
            Op::Tile(TileOp::Load { .. }) if !self.analysis.can_anticipate(inst) => return None,
            _ => {
                let operands: Vec<Later> =
                    inst.operands.iter().map(|&operand| self.later(operand, future)).collect::<Option<_>>()?;
                let bindings = self.expr_of(inst, &Vec::from_iter(operands.iter().map(|operand| operand.expr)))?;
                let looks_up = matches!(inst.op, Op::Tile(TileOp::Load { .. })) && operands[0].changes;
                Later {
                    expr: bindings[inst.results.iter().position(|&result| result == value)?],
                    changes: operands.iter().any(|operand| operand.changes),
                    is_looked_up: looks_up || operands.iter().any(|operand| operand.is_looked_up),
                }
            }
        };
        future.bindings.insert(value, later);
        Some(later)
    }
}
