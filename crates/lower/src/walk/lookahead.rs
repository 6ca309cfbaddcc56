//! Indirect prefetch. No past address tells where a looked-up tile will lie next, so its expression is built once more,
//! for a later iteration of the loop or a later program, and the nest that reads the tile fetches that one.
//!
//! This reads the table early, but only where the later iteration or program is sure to read it too.

use oarlock_ir::{Binary, Compare, Inst, Op, TileOp, Value};
use rustc_hash::FxHashMap;

use super::{Launch, Walker};
use crate::expr::{Access, Expr};
use crate::schedule::{CursorPlan, tiles_ahead};
use crate::target::FastPath;

/// The later iteration or program.
pub struct Future {
    launch: Launch,
    /// What is defined inside fewer loops than this is the same then.
    loop_depth: usize,
    bindings: FxHashMap<Value, Later>,
    visits: usize,
}

impl Future {
    /// Another program, and perhaps an iteration of it: a loop's variable with its value.
    pub fn of_program(launch: Launch, iteration: Option<(Value, Expr)>) -> Future {
        let binding = |(variable, expr)| (variable, Later { expr, changes: true, is_looked_up: false });
        Future { launch, loop_depth: 0, bindings: iteration.into_iter().map(binding).collect(), visits: 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Later {
    pub expr: Expr,
    changes: bool,
    /// Whether it comes from a load that changes.
    is_looked_up: bool,
}

impl Walker<'_> {
    /// `inst` makes `access`, and is an instruction of the region that is being walked.
    pub(super) fn look_ahead(&mut self, inst: &Inst, access: Access) -> Option<()> {
        let target = &self.em.target;
        let lead = tiles_ahead(target, &self.em.exprs, access).filter(|_| target.allows(FastPath::IndirectPrefetch))?;
        let cursor = CursorPlan::choose(target, &self.em.exprs, access);
        let mut future = self.future(lead)?;
        let near = self.later(inst.operands[0], &mut future).filter(|later| later.is_looked_up)?;
        let far = cursor.and_then(|plan| self.across_programs(inst.operands[0], access, plan));
        self.em.prefetch_plan.lookahead.push((access.pointer, far.unwrap_or(near.expr)));
        Some(())
    }

    /// `None` inside a branch or a `while`, which may not be reached again.
    fn future(&mut self, lead: u32) -> Option<Future> {
        let (b, mut launch, mut bindings) = (&mut self.em.b, self.launch, FxHashMap::default());
        let loop_depth = match &self.iteration {
            None if self.regions == 1 && !launch.is_merged => {
                (0..lead).for_each(|_| launch = launch.next(b));
                0
            }
            Some(iteration) if self.analysis.first_stop.is_none() => {
                let [_, end, step] = iteration.bounds;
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

    pub(super) fn later(&mut self, value: Value, future: &mut Future) -> Option<Later> {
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
                let results = self.expr_of(inst, &Vec::from_iter(operands.iter().map(|operand| operand.expr)))?;
                let looks_up = matches!(inst.op, Op::Tile(TileOp::Load { .. })) && operands[0].changes;
                Later {
                    expr: results[inst.results.iter().position(|&result| result == value)?],
                    changes: operands.iter().any(|operand| operand.changes),
                    is_looked_up: looks_up || operands.iter().any(|operand| operand.is_looked_up),
                }
            }
        };
        future.bindings.insert(value, later);
        Some(later)
    }
}
