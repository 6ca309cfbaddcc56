//! Reductions of the tile IR: unrolled over a short axis, and else queued as a nest.

use oarlock_ir::{Inst, Region};

use super::Walker;
use crate::analysis::{is_arithmetic, is_short_axis};
use crate::bits::{self, BitMap, Bits};
use crate::expr::{Combiner, Expr, Node};
use crate::schedule::{Nest, Reduction, Writeback};

impl<'a> Walker<'a> {
    pub(super) fn combiner(&mut self, region: &Region) -> Combiner {
        let argument = |(index, &arg)| self.em.exprs.leaf(Node::Argument(index), self.kernel.ty(arg).elem);
        let arguments: Vec<Expr> = region.args.iter().enumerate().map(argument).collect();
        Combiner(self.inline(region, &arguments))
    }

    pub(super) fn reduce(&mut self, inst: &'a Inst, axis: usize) {
        let shape = self.ty(inst.operands[0]).shape;
        let reduced = bits::range(shape.axis_bits(axis));
        let to_result = BitMap::packing(&[(shape.size() - 1) & !reduced]);
        let (results, ones) = if !is_arithmetic(&inst.regions[0]) {
            // A combiner with effects sees real elements only, in order: the reduction is the end of a scan.
            (self.scanned(inst, axis, false), reduced)
        } else if is_short_axis(shape.dim(axis)) {
            (self.unrolled(inst, reduced), 0)
        } else if let Some(results) = self.queued(inst, reduced) {
            (results, 0)
        } else {
            return;
        };
        let results = results.into_iter().map(|result| self.em.exprs.reindex(result, &to_result, ones)).collect();
        self.bind_all(&inst.results, results);
    }

    fn unrolled(&mut self, inst: &Inst, reduced: Bits) -> Vec<Expr> {
        let combiner = self.combiner(&inst.regions[0]);
        let mut partial = vec![];
        for &operand in &inst.operands {
            let expr = self.get(operand);
            partial.push(if reduced == 0 {
                expr
            } else {
                self.materialise_if_costly(expr, self.em.target.costs.materialise_unrolled)
            });
        }
        let exprs = &mut self.em.exprs;
        for bit in bits::each(reduced) {
            let others = BitMap::moving([(!(1 << bit), !(1 << bit))]);
            let [left, right] =
                [0, 1 << bit].map(|ones| Vec::from_iter(partial.iter().map(|&all| exprs.reindex(all, &others, ones))));
            partial = combiner.on_exprs(exprs, &left, &right);
        }
        partial
    }

    /// Returns reads of the results, under the operands' index; or `None` if they are scalars, which come later.
    fn queued(&mut self, inst: &Inst, reduced: Bits) -> Option<Vec<Expr>> {
        let (combiner, inputs) = (self.combiner(&inst.regions[0]), self.get_all(&inst.operands));
        let kept = inputs.iter().fold(0, |bits, &input| bits | self.em.exprs[input].bits) & !reduced;
        let mut to = vec![];
        if kept != 0 {
            for &result in &inst.results {
                let array = self.em.array(self.kernel.ty(result).elem, &[kept]);
                to.push(self.needed_part(&inst.operands, array));
            }
        }
        let nest = Nest::reduction(
            &self.em.exprs,
            reduced,
            Reduction { inputs, combiner, to: to.clone(), writeback: Writeback::Replace },
        );
        let extent = self.needed_rows(&inst.operands).filter(|(rows, _)| rows & reduced == 0);
        let nest = Nest { extent, ..nest };
        if self.reduce_in_batches(inst, &nest).is_none() {
            self.enqueue(nest);
        }
        if kept == 0 {
            self.queue.awaited.extend(&inst.results);
            return None;
        }
        Some(to.into_iter().map(|array| self.em.exprs.read(array)).collect())
    }
}
