//! What a dot can gain from the code around it: an accumulator updated in place, turns of a loop merged,
//! operands packed once, and rows and columns that nobody needs.

use oarlock_ir::{Cast, Inst, Op, TileOp, Value};
use rustc_hash::FxHashMap;

use super::Walker;
use super::queue::is_disturbed;
use crate::dot::{Dot, Needed, Operand, Turn};
use crate::expr::{Access, Expr};

/// A dot in a loop's body whose result replaces a carried tile that nothing needs any more.
#[derive(Clone, Copy)]
pub struct InPlace {
    result: Value,
    array: Access,
    /// Whether the loop only adds to the tile, so that the products of several turns can wait and be made at once.
    merges: bool,
    swapped: bool,
}

impl Walker<'_> {
    fn describe(&mut self, inst: &Inst, [a, b]: [Expr; 2]) -> Dot {
        let shapes = [0, 1, 2].map(|index| self.ty(inst.operands[index]));
        Dot::new(
            self.em.level,
            Operand::left(a, shapes[0].shape),
            Operand::right(b, shapes[1].shape),
            shapes[0].elem,
            shapes[2],
        )
    }

    /// Lays out the `slots` of a `for` loop as its dots want them.
    pub(super) fn dots_in_place(&mut self, for_loop: &Inst, slots: &mut [Option<Access>]) -> Vec<InPlace> {
        let (body, plan) = (&for_loop.regions[0], self.plan);
        let mut found = vec![];
        for inst in body.insts.iter().filter(|inst| inst.op == Op::Tile(TileOp::Dot)) {
            let result = inst.results[0];
            let Some(slot) = body.yields.iter().position(|&value| value == result) else { continue };
            let carried = body.args[slot + 1];
            let sketches = [0, 1].map(|index| self.sketch(inst.operands[index], usize::MAX, &mut FxHashMap::default()));
            let dot = self.describe(inst, sketches);
            let is_free = plan[carried].sinks.is_none_or(|(_, last)| last <= plan[result].defined_at);
            if is_free && dot.sum_elem() == self.ty(result).elem {
                let merges =
                    inst.operands[2] == carried && plan[carried].uses.len() == 1 && plan[result].uses.len() == 1;
                let swapped = dot.is_better_swapped(self.em, merges);
                let array = dot.new_sums(self.em, swapped);
                slots[slot] = Some(array);
                found.push(InPlace { result, array, merges, swapped });
            }
        }
        found
    }

    pub(super) fn dot(&mut self, inst: &Inst) {
        let (result, mut operands) = (inst.results[0], self.get_all(&inst.operands));
        let in_place = self.turn.iter().flat_map(|turn| &turn.in_place).find(|dot| dot.result == result).copied();
        if let Some(InPlace { array, .. }) = in_place {
            for (index, operand) in operands.iter_mut().enumerate() {
                let is_at_risk =
                    |read: &Access| if index == 2 { is_disturbed(*read, array) } else { read.place == array.place };
                if self.em.exprs.loads([*operand]).iter().any(is_at_risk) {
                    *operand = self.keep(*operand);
                }
            }
        }
        self.flush();
        let dot = self.describe(inst, [operands[0], operands[1]]);
        let swapped = in_place.map_or_else(|| dot.is_better_swapped(self.em, false), |dot| dot.swapped);
        let sums = in_place.map_or_else(|| dot.new_sums(self.em, swapped), |dot| dot.array);
        let schedule = match &self.turn {
            Some(turn) => {
                let is_invariant = [0, 1].map(|index| self.plan[inst.operands[index]].loop_depth < turn.loop_depth);
                let merges = in_place.is_some_and(|dot| dot.merges);
                Some(Turn { progress: turn.progress, merges, is_invariant })
            }
            None => None,
        };
        let [rows, columns] = dot.result_axes();
        let extents = [rows, columns].map(|axis| self.needed_extent(&inst.results, axis));
        let mut slanted = self.needed_masks(&inst.results, rows | columns);
        slanted.retain(|&mask| [rows, columns].iter().all(|axis| self.em.exprs[mask].bits & axis != 0));
        let (widen, narrow) = if sums.elem.is_float() { (Cast::Float, Cast::Float) } else { (Cast::SExt, Cast::Trunc) };
        let initial = self.em.exprs.cast(widen, operands[2], sums.elem);
        dot.emit(self.em, initial, sums, swapped, Needed { extents, slanted }, schedule);
        let sums = self.em.exprs.read(sums);
        let product = self.em.exprs.cast(narrow, sums, self.kernel.ty(result).elem);
        self.bind(result, product);
    }
}
