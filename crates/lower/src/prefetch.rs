//! Fetches the next tile while this one is worked on.
//!
//! The hardware follows a few long streams, but not the many short rows of a tile. Where the next tile lies is
//! learnt at run time from where the last ones lay, so it does not matter whether a loop or the grid moves it.

use oarlock_ir::{Binary, Cast, Compare, Elem, Value};

use crate::bits::{self, Bits};
use crate::emitter::Emitter;
use crate::expr::{Access, Expr, Exprs, Place};
use crate::nest::{Axes, Point, Stride};

pub const LINE_BYTES: u32 = 64;
/// Small tiles are fetched several at a time, to stay about this far ahead.
const LEAD_BYTES: u32 = 8 << 10;
/// How far ahead the rows of one tile are fetched.
const ROWS_LEAD_BYTES: u32 = 4 << 10;
/// Larger tiles would push what is in use out of the first-level cache…
const FIRST_LEVEL_BYTES: u32 = 8 << 10;
/// …or out of the second.
const LARGEST_TILE_BYTES: u32 = 128 << 10;
const MOST_PER_ARRAY: usize = 4;

#[derive(Clone, Copy)]
pub struct Prefetch {
    pub access: Access,
    /// From an address in use to the one to fetch, in bytes.
    pub distance: Value,
    pub level: u8,
    pub write: bool,
}

fn tile_bytes(exprs: &Exprs, access: Access) -> u32 {
    bits::size(exprs[access.pointer].bits) * access.elem.bytes()
}

/// Which later tile to fetch, if any.
pub fn tiles_ahead(exprs: &Exprs, access: Access) -> Option<u32> {
    let bytes = tile_bytes(exprs, access);
    (LINE_BYTES..=LARGEST_TILE_BYTES).contains(&bytes).then(|| (LEAD_BYTES / bytes).clamp(1, 8))
}

impl Emitter {
    /// The pointers of a later tile, if they are foreseen and a nest on these axes can follow them.
    fn successor(&self, access: Access, axes: &Axes) -> Option<Expr> {
        let &(_, later) = self.successors.iter().find(|(pointer, _)| *pointer == access.pointer)?;
        axes.can_follow(&self.exprs, later).then_some(later)
    }

    /// The address of an access's first element, as an integer. `None` unless the whole tile moves with it.
    pub fn tile_origin(&mut self, access: Access) -> Option<Value> {
        let exprs = &self.exprs;
        let is_rigid = exprs.loads([access.pointer]).iter().all(|load| exprs[load.pointer].bits == 0);
        (is_rigid && matches!(access.place, Place::Global(_))).then(|| {
            let origin = self.value_at(access.pointer, &Point::default());
            self.b.cast(Cast::Bitcast, origin, Elem::I64)
        })
    }

    /// The last step that `address` took twice in a row, from one time that this code ran to the next.
    pub fn usual_step(&mut self, address: Value) -> Value {
        let cells = self.cells(3);
        let [before, last_step, usual] = [0, 1, 2].map(|index| self.b.load(cells[index], Elem::I64));
        let step = self.b.binary(Binary::Sub, address, before);
        let repeats = self.b.compare(Compare::Eq, step, last_step);
        let usual = self.b.select(repeats, step, usual);
        cells.into_iter().zip([address, step, usual]).for_each(|(cell, value)| self.b.store(cell, value));
        usual
    }

    /// In bytes, between two positions of `axis`.
    fn distance(&mut self, access: Access, point: &Point, axis: Bits, positions: [Value; 2]) -> Value {
        let [here, there] = positions.map(|at| {
            let address = self.value_at(access.pointer, &point.with(axis, at));
            self.b.cast(Cast::Bitcast, address, Elem::I64)
        });
        self.b.binary(Binary::Sub, there, here)
    }

    /// Where the next tile only goes on down the rows, a few rows are lead enough. A whole tile of rows that lie a
    /// power of two apart would not fit the few sets of the cache that they share.
    fn nearer_if_descending(&mut self, access: Access, axes: &Axes, distance: Value) -> Value {
        let (&[rows], parts) = (&axes.outer[..], tile_bytes(&self.exprs, access) / ROWS_LEAD_BYTES) else {
            return distance;
        };
        if parts <= LEAD_BYTES / ROWS_LEAD_BYTES || bits::size(rows) < 2 * parts {
            return distance;
        }
        let positions = [0, bits::size(rows) / parts].map(|at| self.count(at));
        let near = self.distance(access, &Point::default(), rows, positions);
        let whole = self.b.binary_int(Binary::Mul, near, parts.into());
        let descends = self.b.compare(Compare::Eq, whole, distance);
        self.b.select(descends, near, distance)
    }

    /// Rows that are looked up in a table lie anywhere, so fetch a later row of the same tile.
    pub fn row_prefetches(&mut self, loads: &[Access], axes: &Axes, point: &Point) -> Vec<Prefetch> {
        let Some((rows, at)) = axes.outer.last().and_then(|&rows| Some((rows, point.get(rows)?))) else {
            return vec![];
        };
        let is_looked_up = |load: &&Access| {
            let exprs = &self.exprs;
            matches!(load.place, Place::Global(_))
                && exprs.stride(**load, axes.row) == Stride::Known(1)
                && self.successor(**load, axes).is_none()
                && exprs.loads([load.pointer]).iter().any(|table| exprs[table.pointer].bits & rows != 0)
        };
        let looked_up: Vec<Access> = loads.iter().filter(is_looked_up).copied().collect();
        let prefetch = |access: Access| {
            let lead = (ROWS_LEAD_BYTES / (bits::size(axes.row) * access.elem.bytes())).clamp(1, 16);
            let later = self.b.binary_int(Binary::Add, at, lead.into());
            let later = self.b.binary_int(Binary::UMin, later, i64::from(bits::size(rows)) - 1);
            Prefetch { access, distance: self.distance(access, point, rows, [at, later]), level: 1, write: false }
        };
        looked_up.into_iter().map(prefetch).collect()
    }

    /// What a nest should fetch. The first `writes` accesses are stores.
    pub fn prefetches(
        &mut self,
        accesses: &[Access],
        writes: usize,
        axes: &Axes,
        rounds: Bits,
        cost: u32,
    ) -> Vec<Prefetch> {
        let (lowest, mut prefetches) = (axes.minor.first().copied().unwrap_or(axes.row), vec![]);
        for (index, &access) in accesses.iter().enumerate() {
            // Both halves of a pair read the same element where the pair was split.
            let mut strides = [lowest, axes.row].into_iter().map(|axis| self.exprs.stride(access, axis));
            let stride = strides.find(|&stride| stride != Stride::Known(0));
            let is_dense = matches!(stride, Some(Stride::Known(1 | 2) | Stride::Runtime));
            if !self.nests_prefetch || !is_dense || !matches!(access.place, Place::Global(_)) {
                continue;
            }
            // Rounds make one long row, so the next row is far enough ahead.
            if let (Some(&rows), true) = (axes.outer.last(), self.exprs[access.pointer].bits & rounds != 0) {
                let [first, second] = [0, 1].map(|at| self.count(at));
                let distance = self.distance(access, &Point::default(), rows, [first, second]);
                prefetches.push(Prefetch { access, distance, level: 2, write: false });
                continue;
            }
            let Some(lead) = tiles_ahead(&self.exprs, access).filter(|_| self.fetchers.offer(access.pointer, cost))
            else {
                continue;
            };
            let level = if tile_bytes(&self.exprs, access) <= FIRST_LEVEL_BYTES { 1 } else { 2 };
            let (access, distance) = if let Some(pointer) = self.successor(access, axes) {
                (Access { pointer, ..access }, self.count(0))
            } else if let Some(origin) = self.tile_origin(access) {
                let step = self.usual_step(origin);
                let distance = self.b.binary_int(Binary::Mul, step, lead.into());
                (access, self.nearer_if_descending(access, axes, distance))
            } else {
                continue;
            };
            // A row that is not aligned ends in one more line, so aim at the far end of each.
            let distance = self.b.binary_int(Binary::Add, distance, i64::from(LINE_BYTES) - 1);
            prefetches.push(Prefetch { access, distance, level, write: index < writes });
        }
        without_crowds(&prefetches)
    }
}

/// Many loads of one array are mostly neighbours, as in a convolution. The first, middle and last then fetch for all.
fn without_crowds(prefetches: &[Prefetch]) -> Vec<Prefetch> {
    let is_needed = |&(index, prefetch): &(usize, &Prefetch)| {
        let is_alike = |other: &&Prefetch| (other.access.place, other.write) == (prefetch.access.place, prefetch.write);
        let [before, count] = [&prefetches[..index], prefetches].map(|all| all.iter().filter(is_alike).count());
        count <= MOST_PER_ARRAY || [0, count / 2, count - 1].contains(&before)
    };
    prefetches.iter().enumerate().filter(is_needed).map(|(_, prefetch)| *prefetch).collect()
}
