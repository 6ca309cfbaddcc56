//! Lets the turns of a loop wait, so that one nest can later do the work of many.
//!
//! One turn's tile is often many short pieces of rows, which memory delivers slowly. A turn that waits only notes the
//! scalars of its recipe. The nest then takes the turns as its [`crate::nest::Nest::rounds`], and so reads long streams.

use oarlock_ir::{Binary, Compare, Value};

use crate::bits::{self, Bits};
use crate::emitter::Emitter;
use crate::expr::{Expr, Node, Place};
use crate::nest::Point;

/// Each turn has a place for its scalars.
const MOST_TURNS: u32 = 128;
/// The hardware follows fewer rows than this from turn to turn.
pub const FEWEST_WAITING_ROWS: u32 = 4;

/// Where a loop stands.
#[derive(Clone, Copy)]
pub struct Progress {
    /// From 0, as an `I64`.
    pub number: Value,
    pub is_last: Value,
    /// The loop variable.
    pub index: Value,
}

impl Progress {
    /// This turn's place among `turns` that go together, which is a power of two.
    pub fn slot(self, em: &mut Emitter, turns: u32) -> Value {
        em.b.binary_int(Binary::And, self.number, i64::from(turns) - 1)
    }

    /// Whether this is the last of those.
    pub fn is_due(self, em: &mut Emitter, turns: u32) -> Value {
        let slot = self.slot(em, turns);
        let is_full = em.b.compare_int(Compare::Eq, slot, i64::from(turns) - 1);
        em.b.binary(Binary::Or, is_full, self.is_last)
    }
}

pub struct Waiting {
    recipe: Expr,
    /// The scalars that may differ from turn to turn.
    changing: Vec<Value>,
    /// The bits above the recipe's index, which tell the waiting turns apart.
    pub turns: Bits,
    progress: Progress,
}

impl Emitter {
    /// The scalars that decide a tile, if it reads only memory that the launch never writes.
    pub fn deciding_scalars(&self, recipe: Expr) -> Option<Vec<Value>> {
        let mut scalars = vec![];
        for part in self.exprs.parts([recipe]) {
            match self.exprs[part].node {
                Node::Scalar(value) => scalars.push(value),
                Node::Load(Place::Global(origins)) if !origins.meets(self.written) => {}
                Node::Load(_) => return None,
                _ => {}
            }
        }
        Some(scalars)
    }
}

impl Waiting {
    /// For up to `count` turns of a recipe whose index has `bits`. `None` if it cannot be followed later.
    pub fn new(em: &Emitter, recipe: Expr, bits: Bits, count: u32, progress: Progress) -> Option<Waiting> {
        let mut changing = em.deciding_scalars(recipe)?;
        // Values are numbered as they are made, and a loop's variable comes before all else in it.
        changing.retain(|&scalar| scalar >= progress.index);
        let first = Bits::BITS - bits.leading_zeros();
        let turns = bits::range(first..first + count.min(MOST_TURNS).checked_ilog2()?);
        Some(Waiting { recipe, changing, turns, progress })
    }

    /// This turn's place among the waiting ones.
    pub fn now(&self, em: &mut Emitter) -> Point {
        Point::default().with(self.turns, self.progress.slot(em, bits::size(self.turns)))
    }

    /// Stores this turn's scalars, and returns the recipe for all the waiting turns.
    pub fn note(&self, em: &mut Emitter) -> Expr {
        let now = self.now(em);
        let note = |&scalar: &Value| {
            let notes = em.array(em.b.ty(scalar).elem, &[self.turns]);
            em.scratch.outlive_turn(notes.buffer());
            em.store_at(notes, &now, scalar);
            (em.lift(scalar), em.exprs.read(notes))
        };
        let notes: Vec<(Expr, Expr)> = self.changing.iter().map(note).collect();
        em.exprs.replace(self.recipe, &notes)
    }

    /// Whether the work must be done in this turn, and the rounds that it then has.
    pub fn due(&self, em: &mut Emitter) -> (Value, (Bits, Value)) {
        let slot = self.progress.slot(em, bits::size(self.turns));
        let count = em.b.binary_int(Binary::Add, slot, 1);
        (self.progress.is_due(em, bits::size(self.turns)), (self.turns, count))
    }
}
