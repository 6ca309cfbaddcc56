//! A few rows times a `b` that runs along the depth, as a linear layer's weights do.
//!
//! One turn's tile of `b` is many short pieces, which memory delivers slowly. So a turn only copies its rows of `a`
//! and notes the scalars of its recipe for `b`. Many turns are then multiplied at once, a few columns at a time,
//! which reads `b` in long streams, and once for several rows.

use oarlock_ir::{Binary, Compare, Control, Elem, Value};

use super::pack::converted;
use super::{Dot, Turn};
use crate::bits::{self, BitMap, Bits};
use crate::emitter::Emitter;
use crate::expr::{Access, Expr, Node};
use crate::nest::{Delivery, Nest, Point};

/// Up to this many rows are quicker this way than packed.
const MOST_ROWS: u32 = 8;
/// The rows that share one reading of `b`.
const ROWS_AT_ONCE: u32 = 2;
/// The columns that share one reading of those rows.
const COLUMNS_AT_ONCE: u32 = 4;
/// The most that the copies of those rows may take.
const COPIED_BYTES: u32 = 32 << 10;
/// Each turn has a place for its scalars.
const MOST_TURNS: u32 = 128;

pub struct LongRows<'a> {
    dot: &'a Dot,
    turn: Turn,
    /// The scalars of `b` that may differ from turn to turn.
    changing: Vec<Value>,
    /// How many rows are needed, and how many can be.
    count: Value,
    pub most_rows: u32,
    /// The bits above the index of `b`, which tell the waiting turns apart.
    turns: Bits,
}

impl<'a> LongRows<'a> {
    /// `turn` is that of a loop which only adds to the sums.
    pub fn new(em: &Emitter, dot: &'a Dot, count: Value, turn: Turn) -> Option<LongRows<'a>> {
        let b = dot.operands[1];
        let mut changing = b.scalars(em)?;
        changing.retain(|&scalar| turn.may_change(scalar));
        let rows = em.b.bits_of(count).map_or(bits::size(dot.axes[1]), |rows| (rows as u32).next_power_of_two());
        let most_rows = rows.min(MOST_ROWS);
        let turn_bytes = most_rows.min(ROWS_AT_ONCE) * bits::size(b.depth | b.batch) * dot.sum_elem().bytes();
        let (turns, first) = ((COPIED_BYTES / turn_bytes).min(MOST_TURNS), (b.batch | b.free | b.depth).count_ones());
        let turns = bits::range(first..first + turns.checked_ilog2()?);
        let suits = b.runs_along_depth(em) && bits::size(b.depth) >= em.lanes_of(Elem::I32);
        suits.then_some(LongRows { dot, turn, changing, count, most_rows, turns })
    }

    /// Adds to `sums`, by the end of the loop.
    pub fn emit(&self, em: &mut Emitter, sums: Access) {
        let (b, elem) = (self.dot.operands[1], self.dot.sum_elem());
        let last_slot = i64::from(bits::size(self.turns)) - 1;
        let slot = em.b.binary_int(Binary::And, self.turn.number, last_slot);
        let now = Point::default().with(self.turns, slot);

        let layout = BitMap::packing(&[b.depth, self.turns, b.batch]);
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
        let right = self.note_scalars(em, &now);

        let is_full = em.b.compare_int(Compare::Eq, slot, last_slot);
        let (due, waiting) =
            (em.b.binary(Binary::Or, is_full, self.turn.is_last), em.b.binary_int(Binary::Add, slot, 1));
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
                    self.multiply(em, &rows, right, waiting);
                    vec![]
                });
            }
        });
    }

    /// Stores this turn's scalars, and returns the recipe of `b` for all the waiting turns.
    fn note_scalars(&self, em: &mut Emitter, now: &Point) -> Expr {
        let note = |&scalar: &Value| {
            let notes = em.array(em.b.ty(scalar).elem, &[self.turns]);
            em.scratch.outlive_turn(notes.buffer());
            em.store_at(notes, now, scalar);
            (em.lift(scalar), em.exprs.read(notes))
        };
        let notes: Vec<(Expr, Expr)> = self.changing.iter().map(note).collect();
        let right = em.exprs.replace(self.dot.operands[1].value, &notes);
        converted(em, right, self.dot.sum_elem())
    }

    /// One nest has a reduction for each of `rows`, with its sums, and each of a few columns.
    fn multiply(&self, em: &mut Emitter, rows: &[(Expr, Access)], right: Expr, waiting: Value) {
        let b = self.dot.operands[1];
        let columns = COLUMNS_AT_ONCE.min(bits::size(b.free));
        let together: Bits = b.free & !(b.free << columns.ilog2());
        let (others, mut nest) = (BitMap::moving([(!together, !together)]), Nest::default());
        for ones in (0..columns).map(|column| column.unbounded_shl(together.trailing_zeros())) {
            let right = em.exprs.reindex(right, &others, ones);
            for &(left, sums) in rows {
                let (terms, pointer) =
                    (self.dot.product(em, left, right), em.exprs.reindex(sums.pointer, &others, ones));
                nest.reductions.push(self.dot.sum(em, terms, Access { pointer, ..sums }, Delivery::Combine));
            }
        }
        let domain = b.batch | b.depth | b.free & !together;
        em.nest(Nest { domain, reduced: b.depth, rounds: Some((self.turns, waiting)), ..nest });
    }
}
