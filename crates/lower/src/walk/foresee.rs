//! Where a looked-up tile will lie next. No past address tells, so its recipe is built once more, for a later turn
//! of the loop or a later program, and the nest that reads the tile fetches that one.
//!
//! This reads the table early, but only where the later turn or program is sure to read it too.

use oarlock_ir::{Binary, Compare, Inst, Op, TileOp, Value};
use rustc_hash::FxHashMap;

use super::{Launch, Walker};
use crate::expr::Expr;
use crate::prefetch::tiles_ahead;

/// An address that takes more values than this is not worth computing twice.
const MOST_VALUES: usize = 128;

/// The later turn or program.
struct Future {
    launch: Launch,
    /// What is defined inside fewer loops than this is the same then.
    loop_depth: usize,
    recipes: FxHashMap<Value, Foreseen>,
    visits: usize,
}

#[derive(Clone, Copy)]
struct Foreseen {
    recipe: Expr,
    changes: bool,
    /// Whether it comes from a load that changes.
    is_looked_up: bool,
}

impl Walker<'_> {
    /// `load` is an instruction of the region that is being walked.
    pub(super) fn foresee(&mut self, load: &Inst, recipe: Expr) {
        let Some(access) = self.em.exprs.as_load(recipe) else { return };
        let Some(mut future) = tiles_ahead(&self.em.exprs, access).and_then(|lead| self.future(lead)) else { return };
        if let Some(later) = self.foreseen(load.operands[0], &mut future).filter(|later| later.is_looked_up) {
            self.em.successors.push((access.pointer, later.recipe));
        }
    }

    /// `None` inside a branch or a `while`, which may not be reached again.
    fn future(&mut self, lead: u32) -> Option<Future> {
        let (b, mut launch, mut recipes) = (&mut self.em.b, self.launch, FxHashMap::default());
        let loop_depth = match &self.turn {
            None if self.regions == 1 => {
                (0..lead).for_each(|_| launch = launch.next(b));
                0
            }
            Some(turn) if self.plan.first_stop.is_none() => {
                let [end, step] = turn.end_and_step;
                let later = (0..lead).fold(turn.progress.index, |index, _| {
                    let next = b.binary(Binary::Add, index, step);
                    let goes_on = b.compare(Compare::SLt, next, end);
                    b.select(goes_on, next, index)
                });
                recipes.insert(
                    turn.variable,
                    Foreseen { recipe: self.em.lift(later), changes: true, is_looked_up: false },
                );
                turn.loop_depth
            }
            _ => return None,
        };
        Some(Future { launch, loop_depth, recipes, visits: 0 })
    }

    fn foreseen(&mut self, value: Value, future: &mut Future) -> Option<Foreseen> {
        if let Some(&known) = future.recipes.get(&value) {
            return Some(known);
        }
        let (facts, same) = (&self.plan[value], |recipe| Foreseen { recipe, changes: false, is_looked_up: false });
        if facts.loop_depth < future.loop_depth || self.kernel.body.args.contains(&value) {
            return self.recipes[value.index()].map(same);
        }
        future.visits += 1;
        let inst = facts.definition.filter(|inst| inst.regions.is_empty() && future.visits <= MOST_VALUES)?;
        let foreseen = match inst.op {
            Op::Tile(TileOp::ProgramId(axis)) => {
                Foreseen { changes: future.loop_depth == 0, ..same(self.em.lift(future.launch.ids[usize::from(axis)])) }
            }
            Op::Tile(TileOp::NumPrograms(axis)) => same(self.em.lift(future.launch.grid[usize::from(axis)])),
            Op::Tile(TileOp::Load { .. }) if !self.plan.can_anticipate(inst) => return None,
            _ => {
                let operands: Vec<Foreseen> =
                    inst.operands.iter().map(|&operand| self.foreseen(operand, future)).collect::<Option<_>>()?;
                let recipes = self.recipe_of(inst, &Vec::from_iter(operands.iter().map(|operand| operand.recipe)))?;
                let looks_up = matches!(inst.op, Op::Tile(TileOp::Load { .. })) && operands[0].changes;
                Foreseen {
                    recipe: recipes[inst.results.iter().position(|&result| result == value)?],
                    changes: operands.iter().any(|operand| operand.changes),
                    is_looked_up: looks_up || operands.iter().any(|operand| operand.is_looked_up),
                }
            }
        };
        future.recipes.insert(value, foreseen);
        Some(foreseen)
    }
}
