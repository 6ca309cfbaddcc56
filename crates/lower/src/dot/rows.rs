//! A product of which only a few rows are needed. Each is a reduction that reads `b` where it lies, since
//! packing it would cost more than multiplying by it.

use oarlock_ir::{Binary, Control, Value};

use super::Dot;
use super::pack::converted;
use crate::bits::BitMap;
use crate::combiner::Combiner;
use crate::emitter::Emitter;
use crate::expr::{Access, Expr};
use crate::nest::{Nest, Point, Reduction};

impl Dot {
    pub(super) fn emit_rows(&self, em: &mut Emitter, initial: Expr, sums: Access, count: Value) {
        let ([a, b], [batch, rows, columns], elem) = (self.operands, self.axes, self.sum_elem());
        let (add, multiply) = if elem.is_float() { (Binary::FAdd, Binary::FMul) } else { (Binary::Add, Binary::Mul) };
        if em.exprs.read(sums) != initial {
            let needed = em.below(rows, count, 1);
            em.store(Access { mask: needed, ..sums }, initial);
        }
        let bounds = [em.count(0), count, em.count(1)];
        em.repeat(bounds, &[], |em, row, _| {
            // Everything is brought under the index of `b`.
            let left = em.pin(a.value, &Point::default().with(a.free, row));
            let left = em.exprs.reindex(left, &BitMap::moving([(a.batch, b.batch), (a.depth, b.depth)]), 0);
            let (left, right) = (converted(em, left, elem), converted(em, b.value, elem));
            let copy = em.array(elem, &[b.depth, b.batch]);
            em.store(copy, left);
            let left = em.exprs.read(copy);

            let pointer = em.pin(sums.pointer, &Point::default().with(rows, row));
            let pointer = em.exprs.reindex(pointer, &BitMap::moving([(batch, b.batch), (columns, b.free)]), 0);
            let (product, to) = (em.exprs.binary(multiply, left, right), Access { pointer, ..sums });
            let combiner = Combiner::of_op(&mut em.exprs, add, elem);
            let reduction = Reduction { inputs: vec![product], combiner, to: vec![to], onto: true };
            em.nest(Nest::reduction(&em.exprs, b.depth, reduction))
        });
    }
}
