//! Finds the distances of planned prefetches. Where the next tile lies is learnt at run time from where the last ones
//! lay, so it does not matter whether a loop or the grid moves it.

use oarlock_ir::{Binary, Cast, Compare, Elem, Value};

use crate::bits::{self, Bits};
use crate::cost::LINE_BYTES;
use crate::emit::{Emitter, Point};
use crate::expr::Access;
use crate::schedule::{Ahead, PlannedPrefetch};

#[derive(Clone, Copy)]
pub struct Prefetch {
    pub access: Access,
    /// From an address in use to the one to fetch, in bytes.
    pub distance: Value,
    pub level: u8,
    pub write: bool,
}

/// `point` has the positions of the loops that are open.
pub fn distances(em: &mut Emitter, planned: &[PlannedPrefetch], point: &Point) -> Vec<Prefetch> {
    let prefetch = |&PlannedPrefetch { access, ahead, level, write }| {
        let distance = match ahead {
            Ahead::Down(rows, lead) => {
                let positions = [0, 1].map(|at| em.count(at));
                let step = between(em, access, point, rows, positions);
                em.b.binary_int(Binary::Mul, step, lead.into())
            }
            Ahead::Rows(rows, lead) => {
                let at = point.get(rows).expect("the loop over rows is open");
                let later = em.b.binary_int(Binary::Add, at, lead.into());
                let later = em.b.binary_int(Binary::UMin, later, i64::from(bits::size(rows)) - 1);
                between(em, access, point, rows, [at, later])
            }
            Ahead::Indirect => {
                let none = em.count(0);
                to_far_end(em, none)
            }
            Ahead::Tiles(lead, shares) => {
                let origin = tile_origin(em, access);
                let step = usual_step(em, origin);
                let distance = em.b.binary_int(Binary::Mul, step, lead.into());
                let distance = shares.map_or(distance, |shares| nearer_if_descending(em, access, shares, distance));
                to_far_end(em, distance)
            }
        };
        Prefetch { access, distance, level, write }
    };
    planned.iter().map(prefetch).collect()
}

/// A row that is not aligned ends in one more line, so aim at the far end of each.
fn to_far_end(em: &mut Emitter, distance: Value) -> Value {
    em.b.binary_int(Binary::Add, distance, i64::from(LINE_BYTES) - 1)
}

/// The address of an access's first element, as an integer.
pub fn tile_origin(em: &mut Emitter, access: Access) -> Value {
    let origin = em.value_at(access.pointer, &Point::default());
    em.b.cast(Cast::Bitcast, origin, Elem::I64)
}

/// The last step that `address` took twice in a row, from one time that this code ran to the next.
pub fn usual_step(em: &mut Emitter, address: Value) -> Value {
    let cells = em.cells(3);
    let [before, last_step, usual] = [0, 1, 2].map(|index| em.b.load(cells[index], Elem::I64));
    let step = em.b.binary(Binary::Sub, address, before);
    let repeats = em.b.compare(Compare::Eq, step, last_step);
    let usual = em.b.select(repeats, step, usual);
    cells.into_iter().zip([address, step, usual]).for_each(|(cell, value)| em.b.store(cell, value));
    usual
}

/// In bytes, between two positions of `axis`.
fn between(em: &mut Emitter, access: Access, point: &Point, axis: Bits, positions: [Value; 2]) -> Value {
    let [here, there] = positions.map(|at| {
        let address = em.value_at(access.pointer, &point.with(axis, at));
        em.b.cast(Cast::Bitcast, address, Elem::I64)
    });
    em.b.binary(Binary::Sub, there, here)
}

/// One share of the rows, if `distance` is all of them.
fn nearer_if_descending(em: &mut Emitter, access: Access, (rows, shares): (Bits, u32), distance: Value) -> Value {
    let positions = [0, bits::size(rows) / shares].map(|at| em.count(at));
    let near = between(em, access, &Point::default(), rows, positions);
    let whole = em.b.binary_int(Binary::Mul, near, shares.into());
    let descends = em.b.compare(Compare::Eq, whole, distance);
    em.b.select(descends, near, distance)
}
