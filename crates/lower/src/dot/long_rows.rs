//! A few rows times a `b` that runs along the depth, as a linear layer's weights do.
//!
//! A turn only copies its rows of `a`, and waits (`waiting`). Many turns are then multiplied at once, a few columns at
//! a time, which reads `b` in long streams, and once for several rows.

use oarlock_ir::{Binary, Control, Elem, Value};

use super::pack::converted;
use super::{Dot, Turn};
use crate::bits::{self, BitMap, Bits};
use crate::emitter::Emitter;
use crate::expr::{Access, Expr, Node};
use crate::nest::{Delivery, Nest};
use crate::waiting::Waiting;

/// Up to this many rows are quicker this way than packed.
const MOST_ROWS: u32 = 8;
/// The rows that share one reading of `b`.
const ROWS_AT_ONCE: u32 = 2;
/// The most that the copies of those rows may take.
const COPIED_BYTES: u32 = 32 << 10;

pub struct LongRows<'a> {
    dot: &'a Dot,
    /// How many rows are needed, and how many can be.
    count: Value,
    pub most_rows: u32,
    waiting: Waiting,
}

impl<'a> LongRows<'a> {
    /// `turn` is that of a loop which only adds to the sums.
    pub fn new(em: &Emitter, dot: &'a Dot, count: Value, turn: Turn) -> Option<LongRows<'a>> {
        let b = dot.operands[1];
        let rows = em.b.bits_of(count).map_or(bits::size(dot.axes[1]), |rows| (rows as u32).next_power_of_two());
        let most_rows = rows.min(MOST_ROWS);
        let turn_bytes = most_rows.min(ROWS_AT_ONCE) * bits::size(b.depth | b.batch) * dot.sum_elem().bytes();
        let waiting = Waiting::new(em, b.value, b.batch | b.free | b.depth, COPIED_BYTES / turn_bytes, turn.progress)?;
        let suits = b.runs_along_depth(em) && bits::size(b.depth) >= em.lanes_of(Elem::I32);
        suits.then_some(LongRows { dot, count, most_rows, waiting })
    }

    /// Adds to `sums`, by the end of the loop.
    pub fn emit(&self, em: &mut Emitter, sums: Access) {
        let (b, elem) = (self.dot.operands[1], self.dot.sum_elem());
        let now = self.waiting.now(em);
        let layout = BitMap::packing(&[b.depth, self.waiting.turns, b.batch]);
        let row_size = bits::size(layout.sources());
        let copies = em.allocate(u64::from(self.most_rows * row_size * elem.bytes()));
        em.scratch.outlive_turn(copies);
        let copy_of = |em: &mut Emitter, row: Value| {
            let first = em.b.binary_int(Binary::Mul, row, row_size.into());
            let (first, within) = (em.lift(first), em.exprs.leaf(Node::Index(layout), Elem::I64));
            let index = em.exprs.binary(Binary::Add, first, within);
            em.element(copies, elem, index)
        };
        let each_row = [em.count(0), self.count, em.count(1)];
        em.repeat(each_row, &[], |em, row, _| {
            let (copy, left) = (copy_of(em, row), self.dot.row_of_a(em, row));
            let pointer = em.pin(copy.pointer, &now);
            em.store(Access { pointer, ..copy }, left);
            vec![]
        });
        let right = self.waiting.note(em);
        let right = converted(em, right, elem);

        let (due, rounds) = self.waiting.due(em);
        em.when(due, |em| {
            let grouped = if self.most_rows < ROWS_AT_ONCE { 0 } else { -i64::from(ROWS_AT_ONCE) };
            let (zero, grouped) = (em.count(0), em.b.binary_int(Binary::And, self.count, grouped));
            for (start, end, together) in [(zero, grouped, ROWS_AT_ONCE), (grouped, self.count, 1)] {
                let groups = [start, end, em.count(together)];
                em.repeat(groups, &[], |em, first, _| {
                    let row = |row: u32| {
                        let row = em.b.binary_int(Binary::Add, first, row.into());
                        let copy = copy_of(em, row);
                        (em.exprs.read(copy), self.dot.row_of_sums(em, sums, row))
                    };
                    let rows: Vec<(Expr, Access)> = (0..together).map(row).collect();
                    self.multiply(em, &rows, right, rounds);
                    vec![]
                });
            }
        });
    }

    /// One nest has a reduction for each of `rows`, with its sums, and each of a few columns.
    fn multiply(&self, em: &mut Emitter, rows: &[(Expr, Access)], right: Expr, rounds: (Bits, Value)) {
        let b = self.dot.operands[1];
        let reduction = |&(left, sums): &(Expr, Access)| {
            let terms = self.dot.product(em, left, right);
            self.dot.sum(em, terms, sums, Delivery::Combine)
        };
        let (reductions, domain) = (rows.iter().map(reduction).collect(), b.batch | b.depth | b.free);
        let mut nest = Nest { domain, reduced: b.depth, rounds: Some(rounds), reductions, ..Nest::default() };
        nest.interleave(&mut em.exprs, b.free);
        em.nest(nest);
    }
}
