//! A product of which only a few rows are needed. Each is a reduction that reads `b` where it lies, since
//! packing it would cost more than multiplying by it.

use oarlock_ir::{Binary, Compare, Control, Elem, Value};

use super::pack::converted;
use crate::bits::{self, BitMap};
use crate::emit::{Emitter, Point, Progress};
use crate::expr::{Access, Combiner, Expr, Neutral};
use crate::nest;
use crate::schedule::{Dot, Nest, Reduction, Writeback};

/// `batching` is the loop that only adds to the sums, if there is one.
pub fn emit(
    em: &mut Emitter,
    dot: &Dot,
    initial: Expr,
    sums: Access,
    [count, width]: [Value; 2],
    batching: Option<Progress>,
) {
    let (b, rows, elem) = (dot.operands[1], dot.axes[1], dot.sum_elem());
    if em.exprs.read(sums) != initial {
        let needed = em.below(rows, count, 1);
        nest::store(em, Access { mask: needed, ..sums }, initial);
    }
    let bounds = [em.count(0), count, em.count(1)];
    em.repeat(bounds, &[], |em, row, _| {
        let (left, copy) = (row_of_a(em, dot, row), em.array(elem, &[b.depth, b.batch]));
        nest::store(em, copy, left);
        let (left, right) = (em.exprs.read(copy), converted(em, b.value, elem));
        let (products, to) = (product(em, dot, left, right), row_of_sums(em, dot, sums, row));
        match batching.filter(|_| dot.has_long_depth(&em.target, &em.exprs)) {
            Some(progress) => add_at_end(em, dot, products, to, row, progress),
            None => {
                let mask = em.below(b.free, width, em.target.lanes_of(elem));
                add(em, dot, products, b.depth, Access { mask, ..to }, Writeback::Combine)
            }
        }
        vec![]
    });
}

/// Under the index of `b`.
pub fn row_of_a(em: &mut Emitter, dot: &Dot, row: Value) -> Expr {
    let [a, b] = dot.operands;
    let left = em.pin(a.value, &Point::default().with(a.free, row));
    let left = em.exprs.reindex(left, &BitMap::moving([(a.batch, b.batch), (a.depth, b.depth)]), 0);
    converted(em, left, dot.sum_elem())
}

/// Under the index of `b`.
pub fn row_of_sums(em: &mut Emitter, dot: &Dot, sums: Access, row: Value) -> Access {
    let (b, [batch, rows, columns]) = (dot.operands[1], dot.axes);
    let pointer = em.pin(sums.pointer, &Point::default().with(rows, row));
    Access { pointer: em.exprs.reindex(pointer, &BitMap::moving([(batch, b.batch), (columns, b.free)]), 0), ..sums }
}

pub fn product(em: &mut Emitter, dot: &Dot, left: Expr, right: Expr) -> Expr {
    em.exprs.binary(if dot.sum_elem().is_float() { Binary::FMul } else { Binary::Mul }, left, right)
}

pub fn sum(em: &mut Emitter, dot: &Dot, terms: Expr, to: Access, writeback: Writeback) -> Reduction {
    let combiner = Combiner::of_op(&mut em.exprs, addition(dot), to.elem);
    Reduction { inputs: vec![terms], combiner, to: vec![to], writeback }
}

fn addition(dot: &Dot) -> Binary {
    if dot.sum_elem().is_float() { Binary::FAdd } else { Binary::Add }
}

fn add(em: &mut Emitter, dot: &Dot, terms: Expr, over: bits::Bits, to: Access, writeback: Writeback) {
    let reduction = sum(em, dot, terms, to, writeback);
    nest::emit(em, Nest::reduction(&em.exprs, over, reduction));
}

/// Keeps a vector for each sum, and folds its lanes only after the loop's last iteration.
fn add_at_end(em: &mut Emitter, dot: &Dot, products: Expr, to: Access, row: Value, progress: Progress) {
    let b = dot.operands[1];
    let lane = bits::lowest(b.depth, em.target.lanes_of(Elem::I32).ilog2());
    let size = bits::size(lane | b.free | b.batch);
    let buffer = em.allocate(u64::from(em.target.costs.unpacked_rows * size * to.elem.bytes()));
    em.scratch.outlive_iteration(buffer);
    let index = em.exprs.leaf(crate::expr::Node::Index(BitMap::packing(&[lane, b.free, b.batch])), Elem::I64);
    let first = em.b.binary_int(Binary::Mul, row, size.into());
    let first = em.lift(first);
    let index = em.exprs.binary(Binary::Add, first, index);
    let lanes = em.element(buffer, to.elem, index);

    let is_first = em.b.compare_int(Compare::Eq, progress.number, 0);
    em.when(is_first, |em| {
        let zero = Neutral::of(addition(dot)).expect("sums have a zero").value(&mut em.b, to.elem.into());
        let zero = em.lift(zero);
        nest::store(em, lanes, zero);
    });
    let pointer = em.exprs.reindex(lanes.pointer, &BitMap::moving([(!lane, !lane)]), 0);
    add(em, dot, products, b.depth, Access { pointer, ..lanes }, Writeback::CombineLanes);
    em.when(progress.is_last, |em| {
        let partial = em.exprs.read(lanes);
        add(em, dot, partial, lane, to, Writeback::Combine);
    });
}
