//! A product of which only a few rows are needed. Each is a reduction that reads `b` where it lies, since
//! packing it would cost more than multiplying by it.

use oarlock_ir::{Binary, Compare, Control, Elem, Value};

use super::pack::converted;
use super::{Dot, FEW_ROWS, Turn};
use crate::bits::{self, BitMap};
use crate::combiner::{Combiner, Neutral};
use crate::emitter::Emitter;
use crate::expr::{Access, Expr};
use crate::nest::{Delivery, Nest, Point, Reduction};

impl Dot {
    /// `merging` is the loop that only adds to the sums, if there is one.
    pub(super) fn emit_rows(&self, em: &mut Emitter, initial: Expr, sums: Access, count: Value, merging: Option<Turn>) {
        let (b, rows, elem) = (self.operands[1], self.axes[1], self.sum_elem());
        if em.exprs.read(sums) != initial {
            let needed = em.below(rows, count, 1);
            em.store(Access { mask: needed, ..sums }, initial);
        }
        let bounds = [em.count(0), count, em.count(1)];
        em.repeat(bounds, &[], |em, row, _| {
            let (left, copy) = (self.row_of_a(em, row), em.array(elem, &[b.depth, b.batch]));
            em.store(copy, left);
            let (left, right) = (em.exprs.read(copy), converted(em, b.value, elem));
            let (products, to) = (self.product(em, left, right), self.row_of_sums(em, sums, row));
            match merging.filter(|_| b.runs_along_depth(em) && bits::size(b.depth) >= em.lanes_of(Elem::I32)) {
                Some(turn) => self.add_at_end(em, products, to, row, turn),
                None => self.add(em, products, b.depth, to, Delivery::Combine),
            }
            vec![]
        });
    }

    /// Under the index of `b`.
    pub(super) fn row_of_a(&self, em: &mut Emitter, row: Value) -> Expr {
        let [a, b] = self.operands;
        let left = em.pin(a.value, &Point::default().with(a.free, row));
        let left = em.exprs.reindex(left, &BitMap::moving([(a.batch, b.batch), (a.depth, b.depth)]), 0);
        converted(em, left, self.sum_elem())
    }

    /// Under the index of `b`.
    pub(super) fn row_of_sums(&self, em: &mut Emitter, sums: Access, row: Value) -> Access {
        let (b, [batch, rows, columns]) = (self.operands[1], self.axes);
        let pointer = em.pin(sums.pointer, &Point::default().with(rows, row));
        Access { pointer: em.exprs.reindex(pointer, &BitMap::moving([(batch, b.batch), (columns, b.free)]), 0), ..sums }
    }

    pub(super) fn product(&self, em: &mut Emitter, left: Expr, right: Expr) -> Expr {
        em.exprs.binary(if self.sum_elem().is_float() { Binary::FMul } else { Binary::Mul }, left, right)
    }

    pub(super) fn sum(&self, em: &mut Emitter, terms: Expr, to: Access, delivery: Delivery) -> Reduction {
        let combiner = Combiner::of_op(&mut em.exprs, self.addition(), to.elem);
        Reduction { inputs: vec![terms], combiner, to: vec![to], delivery }
    }

    fn addition(&self) -> Binary {
        if self.sum_elem().is_float() { Binary::FAdd } else { Binary::Add }
    }

    fn add(&self, em: &mut Emitter, terms: Expr, over: bits::Bits, to: Access, delivery: Delivery) {
        let reduction = self.sum(em, terms, to, delivery);
        em.nest(Nest::reduction(&em.exprs, over, reduction));
    }

    /// Keeps a vector for each sum, and folds its lanes only after the loop's last turn.
    fn add_at_end(&self, em: &mut Emitter, products: Expr, to: Access, row: Value, turn: Turn) {
        let b = self.operands[1];
        let lane: bits::Bits =
            bits::each(b.depth).take(em.lanes_of(Elem::I32).ilog2() as usize).map(|bit| 1 << bit).sum();
        let size = bits::size(lane | b.free | b.batch);
        let buffer = em.allocate(u64::from(FEW_ROWS * size * to.elem.bytes()));
        em.scratch.outlive_turn(buffer);
        let index = em.exprs.leaf(crate::expr::Node::Index(BitMap::packing(&[lane, b.free, b.batch])), Elem::I64);
        let first = em.b.binary_int(Binary::Mul, row, size.into());
        let first = em.lift(first);
        let index = em.exprs.binary(Binary::Add, first, index);
        let lanes = em.element(buffer, to.elem, index);

        let is_first = em.b.compare_int(Compare::Eq, turn.progress.number, 0);
        em.when(is_first, |em| {
            let zero = Neutral::of(self.addition()).expect("sums have a zero").value(&mut em.b, to.elem.into());
            let zero = em.lift(zero);
            em.store(lanes, zero);
        });
        let pointer = em.exprs.reindex(lanes.pointer, &BitMap::moving([(!lane, !lane)]), 0);
        self.add(em, products, b.depth, Access { pointer, ..lanes }, Delivery::CombineLanes);
        em.when(turn.progress.is_last, |em| {
            let partial = em.exprs.read(lanes);
            self.add(em, partial, lane, to, Delivery::Combine);
        });
    }
}
