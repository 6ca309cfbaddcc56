//! What a dot can gain from the code around it: an accumulator updated in place, iterations of a loop batched,
//! operands packed once, and rows and columns that nobody needs.

use oarlock_ir::{Cast, Inst, Op, TileOp, Value};
use rustc_hash::FxHashMap;

use super::Walker;
use crate::dot::{self, Needed};
use crate::expr::{Access, Expr};
use crate::schedule::{Dot, DotFacts, DotLoop, DotSchedule, Operand, is_disturbed};
use crate::target::FastPath;

/// A dot in a loop's body whose result replaces a carried tile that nothing needs any more.
#[derive(Clone, Copy)]
pub struct InPlace {
    result: Value,
    array: Access,
    /// Whether the loop only adds to the tile, so that the products of several iterations can wait and be made at once.
    batches: bool,
    swapped: bool,
}

impl Walker<'_> {
    fn describe(&mut self, inst: &Inst, [a, b]: [Expr; 2]) -> Dot {
        let types = [0, 1, 2].map(|index| self.ty(inst.operands[index]));
        let operands = [Operand::left(a, types[0].shape), Operand::right(b, types[1].shape)];
        Dot::new(&self.em.target, operands, types[0].elem, types[2])
    }

    /// Lays out the `slots` of a `for` loop as its dots want them.
    pub(super) fn dots_in_place(&mut self, for_loop: &Inst, slots: &mut [Option<Access>]) -> Vec<InPlace> {
        let (body, analysis, target) = (&for_loop.regions[0], self.analysis, self.em.target);
        let mut found = vec![];
        for inst in body.insts.iter().filter(|inst| inst.op == Op::Tile(TileOp::Dot)) {
            let result = inst.results[0];
            let Some(slot) = body.yields.iter().position(|&value| value == result) else { continue };
            let carried = body.args[slot + 1];
            let previews =
                [0, 1].map(|index| self.preview(inst.operands[index], usize::MAX, &mut FxHashMap::default()));
            let dot = self.describe(inst, previews);
            let is_free = analysis[carried].sinks.is_none_or(|(_, last)| last <= analysis[result].defined_at);
            if is_free && dot.sum_elem() == self.ty(result).elem && target.allows(FastPath::InPlaceAccumulator) {
                let batches = analysis.accumulator_of(inst).is_some() && target.allows(FastPath::BatchedDot);
                let swapped = dot.is_better_swapped(&target, &self.em.exprs, batches);
                let array = dot::new_sums(self.em, &dot, swapped);
                slots[slot] = Some(array);
                found.push(InPlace { result, array, batches, swapped });
            }
        }
        found
    }

    pub(super) fn dot(&mut self, inst: &Inst) {
        let (result, mut operands) = (inst.results[0], self.get_all(&inst.operands));
        let in_place =
            self.iteration.iter().flat_map(|iteration| &iteration.in_place).find(|dot| dot.result == result).copied();
        if let Some(InPlace { array, .. }) = in_place {
            for (index, operand) in operands.iter_mut().enumerate() {
                let is_at_risk =
                    |read: &Access| if index == 2 { is_disturbed(*read, array) } else { read.place == array.place };
                if self.em.exprs.loads([*operand]).iter().any(is_at_risk) {
                    *operand = self.materialise(*operand);
                }
            }
        }
        self.flush();
        let dot = self.describe(inst, [operands[0], operands[1]]);
        let swapped =
            in_place.map_or_else(|| dot.is_better_swapped(&self.em.target, &self.em.exprs, false), |it| it.swapped);
        let sums = in_place.map_or_else(|| dot::new_sums(self.em, &dot, swapped), |it| it.array);
        let around = self.iteration.as_ref().map_or_else(DotLoop::default, |iteration| DotLoop {
            batches: in_place.is_some_and(|it| it.batches),
            is_invariant: [0, 1].map(|index| self.analysis[inst.operands[index]].loop_depth < iteration.loop_depth),
        });
        let [rows, columns] = dot.result_axes();
        let extents = [rows, columns].map(|axis| self.needed_extent(&inst.results, axis));
        let mut diagonal = self.needed_masks(&inst.results, rows | columns);
        diagonal.retain(|&mask| {
            self.em.target.allows(FastPath::DiagonalMasks)
                && [rows, columns].iter().all(|axis| self.em.exprs[mask].bits & axis != 0)
        });
        let (widen, narrow) = if sums.elem.is_float() { (Cast::Float, Cast::Float) } else { (Cast::SExt, Cast::Trunc) };
        let em = &mut *self.em;
        let initial = em.exprs.cast(widen, operands[2], sums.elem);
        let facts = DotFacts { initial, rows: em.b.bits_of(extents[0]).map(|rows| rows as u32), written: em.written };
        let schedule = DotSchedule::choose(&em.target, &em.exprs, &dot, swapped, around, facts);
        dot::emit(
            em,
            &dot,
            &schedule,
            initial,
            sums,
            Needed { extents, diagonal },
            self.iteration.as_ref().map(|it| it.progress),
        );
        let sums = self.em.exprs.read(sums);
        let product = self.em.exprs.cast(narrow, sums, self.kernel.ty(result).elem);
        self.bind(result, product);
    }
}
