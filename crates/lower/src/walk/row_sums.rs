//! A loop that goes along the rows of a matrix a tile at a time, and only accumulates each row's reduction.
//!
//! Its iterations are batched, and give the neutral value until one gives the reduction of them all.

use oarlock_ir::{Binary, Control, Inst, Op, Pointwise};

use super::Walker;
use crate::analysis::Use;
use crate::emit::Batch;
use crate::expr::Neutral;
use crate::nest;
use crate::schedule::{BatchedReduction, Nest, Reduction, Writeback};

impl Walker<'_> {
    /// Emits `nest`, which is that of the reduction `inst`, if its iterations can and should be batched.
    pub(super) fn reduce_in_batches(&mut self, inst: &Inst, nest: &Nest) -> Option<()> {
        let (progress, [reduction]) = (self.iteration.as_ref()?.progress, &nest.reductions[..]) else { return None };
        let (&[input], &[to]) = (&reduction.inputs[..], &reduction.to[..]) else { return None };
        let [op] = reduction.combiner.ops(&self.em.exprs)?[..] else { return None };
        let neutral = Neutral::of(op).filter(|_| self.is_only_accumulated(inst, op))?;
        let schedule = BatchedReduction::choose(&self.em.target, &self.em.exprs, nest, (op, input), self.em.written)?;

        self.flush();
        self.em.decided(inst.loc, schedule.to_string());
        let batch = Batch::new(self.em, input, schedule.iterations, progress);
        let (terms, (is_due, due)) = (batch.record(self.em), batch.due(self.em));
        let nothing = neutral.value(&mut self.em.b, to.elem.into());
        let nothing = self.em.lift(nothing);
        nest::store(self.em, to, nothing);
        self.em.when(is_due, |em| {
            let reduction = Reduction { inputs: vec![terms], writeback: Writeback::Combine, ..reduction.clone() };
            let mut nest = Nest { reductions: vec![reduction], batch: Some(due), extent: None, ..nest.clone() };
            if schedule.interleaves {
                nest.interleave(&em.target, &mut em.exprs, nest.domain & !nest.reduced);
            }
            nest::emit(em, nest);
        });
        Some(())
    }

    /// Whether all that becomes of the result is `carried = op(carried, result)`, in the innermost loop.
    fn is_only_accumulated(&self, inst: &Inst, op: Binary) -> bool {
        let [Use::Operand(update, _)] = self.analysis[inst.results[0]].uses[..] else { return false };
        let variable = self.analysis.accumulator_of(update).map(|accumulator| accumulator.variable);
        update.op == Op::Map(Pointwise::Binary(op))
            && self.iteration.as_ref().is_some_and(|it| Some(it.variable) == variable)
    }
}
