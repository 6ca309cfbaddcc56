//! A few rows times a `b` that runs along the depth, as a linear layer's weights do.
//!
//! An iteration only copies its rows of `a`. A batch of them is then multiplied at once, a few columns at a time,
//! which reads `b` in long streams, and once for several rows.

use oarlock_ir::{Binary, Control, Elem, Value};

use super::pack::converted;
use super::rows::{product, row_of_a, row_of_sums, sum};
use crate::bits::{self, BitMap, Bits};
use crate::emit::{Batch, Emitter, Progress};
use crate::expr::{Access, Expr, Node};
use crate::nest;
use crate::schedule::{Dot, Nest, Writeback};

pub struct LongRows<'a> {
    pub dot: &'a Dot,
    /// How many rows are needed, and how many can be.
    pub count: Value,
    pub most: u32,
    /// How many share one reading of `b`.
    pub together: u32,
}

impl LongRows<'_> {
    /// Adds to `sums`, by the end of the loop.
    pub fn emit(&self, em: &mut Emitter, sums: Access, iterations: Bits, progress: Progress) {
        let batch = Batch::new(em, self.dot.operands[1].value, iterations, progress);
        let (b, elem) = (self.dot.operands[1], self.dot.sum_elem());
        let now = batch.now(em);
        let layout = BitMap::packing(&[b.depth, iterations, b.batch]);
        let row_size = bits::size(layout.sources());
        let copies = em.allocate(u64::from(self.most * row_size * elem.bytes()));
        em.scratch.outlive_iteration(copies);
        let copy_of = |em: &mut Emitter, row: Value| {
            let first = em.b.binary_int(Binary::Mul, row, row_size.into());
            let (first, within) = (em.lift(first), em.exprs.leaf(Node::Index(layout), Elem::I64));
            let index = em.exprs.binary(Binary::Add, first, within);
            em.element(copies, elem, index)
        };
        let each_row = [em.count(0), self.count, em.count(1)];
        em.repeat(each_row, &[], |em, row, _| {
            let (copy, left) = (copy_of(em, row), row_of_a(em, self.dot, row));
            let pointer = em.pin(copy.pointer, &now);
            nest::store(em, Access { pointer, ..copy }, left);
            vec![]
        });
        let right = batch.record(em);
        let right = converted(em, right, elem);

        let (is_due, due) = batch.due(em);
        em.when(is_due, |em| {
            let grouped = if self.most < self.together { 0 } else { -i64::from(self.together) };
            let (zero, grouped) = (em.count(0), em.b.binary_int(Binary::And, self.count, grouped));
            for (start, end, together) in [(zero, grouped, self.together), (grouped, self.count, 1)] {
                let groups = [start, end, em.count(together)];
                em.repeat(groups, &[], |em, first, _| {
                    let row = |row: u32| {
                        let row = em.b.binary_int(Binary::Add, first, row.into());
                        let copy = copy_of(em, row);
                        (em.exprs.read(copy), row_of_sums(em, self.dot, sums, row))
                    };
                    let rows: Vec<(Expr, Access)> = (0..together).map(row).collect();
                    self.multiply(em, &rows, right, due);
                    vec![]
                });
            }
        });
    }

    /// One nest has a reduction for each of `rows`, with its sums, and each of a few columns.
    fn multiply(&self, em: &mut Emitter, rows: &[(Expr, Access)], right: Expr, due: (Bits, Value)) {
        let b = self.dot.operands[1];
        let reduction = |&(left, sums): &(Expr, Access)| {
            let terms = product(em, self.dot, left, right);
            sum(em, self.dot, terms, sums, Writeback::Combine)
        };
        let (reductions, domain) = (rows.iter().map(reduction).collect(), b.batch | b.depth | b.free);
        let mut nest =
            Nest { loc: em.b.loc, domain, reduced: b.depth, batch: Some(due), reductions, ..Nest::default() };
        nest.interleave(&em.target, &mut em.exprs, b.free);
        nest::emit(em, nest);
    }
}
