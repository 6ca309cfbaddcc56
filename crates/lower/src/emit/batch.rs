//! Iteration batching. An iteration only records the scalars of its expression, and the last of a batch evaluates it
//! for them all, as a nest's [`crate::schedule::Nest::batch`].

use oarlock_ir::{Binary, Compare, Value};

use super::{Emitter, Point};
use crate::bits::{self, Bits};
use crate::expr::Expr;
use crate::schedule::deciding_scalars;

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
    /// This iteration's place among `iterations` that go together, which is a power of two.
    pub fn slot(self, em: &mut Emitter, iterations: u32) -> Value {
        em.b.binary_int(Binary::And, self.number, i64::from(iterations) - 1)
    }

    /// Whether this is the last of those.
    pub fn is_due(self, em: &mut Emitter, iterations: u32) -> Value {
        let slot = self.slot(em, iterations);
        let is_full = em.b.compare_int(Compare::Eq, slot, i64::from(iterations) - 1);
        em.b.binary(Binary::Or, is_full, self.is_last)
    }
}

pub struct Batch {
    expr: Expr,
    /// The scalars that may differ from iteration to iteration.
    changing: Vec<Value>,
    /// The bits above the expression's index, which tell the iterations of a batch apart.
    pub iterations: Bits,
    progress: Progress,
}

impl Batch {
    /// `expr` reads only memory that the launch never writes.
    pub fn new(em: &Emitter, expr: Expr, iterations: Bits, progress: Progress) -> Batch {
        let mut changing = deciding_scalars(&em.exprs, expr, em.written).expect("the schedule has checked its loads");
        // Values are numbered as they are made, and a loop's variable comes before all else in it.
        changing.retain(|&scalar| scalar >= progress.index);
        Batch { expr, changing, iterations, progress }
    }

    /// This iteration's place in the batch.
    pub fn now(&self, em: &mut Emitter) -> Point {
        Point::default().with(self.iterations, self.progress.slot(em, bits::size(self.iterations)))
    }

    /// Stores this iteration's scalars, and returns the expression for the whole batch.
    pub fn record(&self, em: &mut Emitter) -> Expr {
        let now = self.now(em);
        let record = |&scalar: &Value| {
            let records = em.array(em.b.ty(scalar).elem, &[self.iterations]);
            em.scratch.outlive_iteration(records.buffer());
            em.store_at(records, &now, scalar);
            (em.lift(scalar), em.exprs.read(records))
        };
        let records: Vec<(Expr, Expr)> = self.changing.iter().map(record).collect();
        em.exprs.replace(self.expr, &records)
    }

    /// Whether the work must be done in this iteration, and the batch that it then has.
    pub fn due(&self, em: &mut Emitter) -> (Value, (Bits, Value)) {
        let slot = self.progress.slot(em, bits::size(self.iterations));
        let count = em.b.binary_int(Binary::Add, slot, 1);
        (self.progress.is_due(em, bits::size(self.iterations)), (self.iterations, count))
    }
}
