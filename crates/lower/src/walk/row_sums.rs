//! A loop that goes along the rows of a matrix a tile at a time, and only accumulates each row's reduction.
//!
//! Its turns wait (`waiting`) and give the neutral value, until one gives the reduction of them all.

use oarlock_ir::{Control, Inst, Op, Pointwise};

use super::Walker;
use crate::bits;
use crate::combiner::{Neutral, may_reorder};
use crate::expr::{Access, Expr};
use crate::nest::{Delivery, Nest, Reduction};
use crate::plan::Use;
use crate::waiting::{FEWEST_WAITING_ROWS, Waiting};

/// How much of each row the waiting turns add up to.
const STREAM_BYTES: u32 = 16 << 10;
/// A term that costs more than this gains nothing from several streams.
const WAITS_FOR_MEMORY: u32 = 12;

impl Walker<'_> {
    /// Emits `nest`, which is that of the reduction `inst`, if its turns can and should wait.
    pub(super) fn reduce_after_waiting(&mut self, inst: &Inst, nest: &Nest) -> Option<()> {
        let (progress, [reduction]) = (self.turn.as_ref()?.progress, &nest.reductions[..]) else { return None };
        let (&[input], &[to]) = (&reduction.inputs[..], &reduction.to[..]) else { return None };
        let [op] = reduction.combiner.ops(&self.em.exprs)?[..] else { return None };
        let neutral = Neutral::of(op).filter(|_| self.is_only_accumulated(inst, Pointwise::Binary(op)))?;
        // A nest with rounds cannot transpose what it loads.
        let (exprs, loads) = (&self.em.exprs, self.em.exprs.loads([input]));
        let is_across = |load: &Access| {
            exprs[load.pointer].bits & nest.reduced != 0 && exprs.contiguous_bit(*load) & !nest.reduced != 0
        };
        let along_rows = exprs.natural_bit(input) & nest.reduced != 0 && !loads.iter().any(is_across);
        let turns = STREAM_BYTES / (bits::size(nest.reduced) * self.narrowest_load(input));
        let rows = nest.domain & !nest.reduced;
        if !(may_reorder(op, to.elem) && along_rows && turns > 1 && bits::size(rows) >= FEWEST_WAITING_ROWS) {
            return None;
        }
        let waiting = Waiting::new(self.em, input, nest.domain, turns, progress)?;

        self.flush();
        let (terms, (is_due, rounds)) = (waiting.note(self.em), waiting.due(self.em));
        let nothing = neutral.value(&mut self.em.b, to.elem.into());
        let nothing = self.em.lift(nothing);
        self.em.store(to, nothing);
        self.em.when(is_due, |em| {
            let reduction = Reduction { inputs: vec![terms], delivery: Delivery::Combine, ..reduction.clone() };
            let mut nest = Nest { reductions: vec![reduction], rounds: Some(rounds), extent: None, ..nest.clone() };
            if em.exprs[input].cost <= WAITS_FOR_MEMORY {
                nest.interleave(&mut em.exprs, rows);
            }
            em.nest(nest);
        });
        Some(())
    }

    /// In bytes an element.
    fn narrowest_load(&self, recipe: Expr) -> u32 {
        self.em.exprs.loads([recipe]).iter().map(|load| load.elem.bytes()).min().unwrap_or(1)
    }

    /// Whether all that becomes of the result is `carried = op(carried, result)`, which no turn looks at.
    fn is_only_accumulated(&self, inst: &Inst, op: Pointwise) -> bool {
        let [Use::Operand(update, side)] = self.plan[inst.results[0]].uses[..] else { return false };
        if update.op != Op::Map(op) {
            return false;
        }
        let (carried, next) = (update.operands[1 - side], update.results[0]);
        let [Use::Yield(owner)] = self.plan[next].uses[..] else { return false };
        let body = &owner.regions[0];
        owner.op == Op::For
            && self.turn.as_ref().is_some_and(|turn| turn.variable == body.args[0])
            && self.plan[carried].uses.len() == 1
            && body.args[1..].iter().zip(&body.yields).any(|(&arg, &value)| (arg, value) == (carried, next))
    }
}
