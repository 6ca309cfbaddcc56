//! Masks in every spelling.

use oarlock_ir::{Binary::*, Cast, Compare, Elem, Shape, Value};

use super::addresses::{Coordinate, Lanes};
use super::{Generator, Want};

impl Generator {
    /// `a < b`, or something near it.
    pub(super) fn less(&mut self, mut a: Value, mut b: Value) -> Value {
        if self.b.ty(a).elem == Elem::I32 && self.rng.percent(12) {
            (a, b) = (self.b.cast(Cast::SExt, a, Elem::I64), self.b.cast(Cast::SExt, b, Elem::I64));
        }
        let compare = if self.odd() { self.rng.pick(&[Compare::ULt, Compare::ULt, Compare::Eq]) } else { Compare::SLt };
        match self.rng.below(10) {
            0 | 1 => {
                let beyond = self.b.compare(compare, b, a);
                self.b.not(beyond)
            }
            2 => {
                let room = self.b.binary(Sub, b, a);
                let zero = self.b.int(self.b.ty(room), 0);
                self.b.compare(compare, zero, room)
            }
            _ => self.b.compare(compare, a, b),
        }
    }

    /// A bound on one coordinate, which mostly falls inside the tile.
    fn bound(&mut self, Coordinate { mut line, mut near }: Coordinate, upper: bool) -> Value {
        let ty = self.b.ty(line);
        let mut size = i64::from(ty.lanes());
        if self.odd() {
            let factor = self.rng.pick(&[2, 3, -1]);
            line = self.with(Mul, line, factor);
            (near, size) = (near * factor + (size * factor).min(0), size * factor.abs());
        }
        if self.odd() && self.rng.percent(50) {
            line = self.mangle(line);
        }
        let inside = self.rng.between(0, size).max(self.rng.between(0, size));
        let extreme = self.rng.pick(&[0, -3, size, size, size + 1, 5 * size, 1 << 30]);
        let kept = if self.rng.percent(20) { extreme } else { inside };
        let mut limit = self.scalar(Elem::I32, (if upper { near + kept } else { near + size - kept }) as i32 as i64);
        if self.odd() {
            let varying = self.rng.recent(&self.iterations).unwrap_or_else(|| self.program());
            limit = self.b.binary(Sub, limit, varying);
        }
        let limit = self.broadcast(limit, ty.shape);
        if upper { self.less(line, limit) } else { self.less(limit, line) }
    }

    fn unusual_term(&mut self, shape: Shape, coordinates: &[Coordinate]) -> Value {
        match self.rng.below(if coordinates.is_empty() { 1 } else { 5 }) {
            0 => {
                let flag = self.value(Want::any(Elem::I1, Shape::SCALAR));
                self.broadcast(flag, shape)
            }
            1 => self.value(Want::any(Elem::I1, shape)),
            2 => {
                let axis = self.rng.below(shape.rank());
                let phase = self.with(SRem, coordinates[axis].line, 3);
                let skipped = self.b.compare_int(Compare::Eq, phase, 1);
                let kept = self.b.not(skipped);
                self.spread(kept, axis, shape)
            }
            kind => {
                let (row, column) = (self.rng.below(shape.rank()), shape.rank() - 1);
                let [rows, columns] = [row, column].map(|axis| self.spread(coordinates[axis].line, axis, shape));
                if kind == 3 {
                    // A causal mask, or its mirror image.
                    let shift = self.rng.between(-3, 9);
                    let rows = self.with(Add, rows, shift);
                    return if self.rng.percent(70) { self.less(columns, rows) } else { self.less(rows, columns) };
                }
                let rows = self.with(Mul, rows, shape.dim(column).into());
                let (flat, count) = (self.b.binary(Add, rows, columns), self.rng.between(0, shape.size().into()));
                let count = self.uniform(self.b.ty(flat), count);
                self.less(flat, count)
            }
        }
    }

    pub(super) fn mask(&mut self, shape: Shape, coordinates: &[Coordinate]) -> Value {
        // One mask most often serves several loads and a store.
        let want = Want::any(Elem::I1, shape);
        if let Some(mask) = self.known(want).filter(|_| self.rng.percent(50)) {
            return mask;
        }
        let mask = self.new_mask(shape, coordinates);
        self.pool.push((mask, want));
        mask
    }

    fn new_mask(&mut self, shape: Shape, coordinates: &[Coordinate]) -> Value {
        let mut terms = vec![];
        for (axis, &coordinate) in coordinates.iter().enumerate() {
            for (upper, chance) in [(true, if shape.dim(axis) > 2 { 60 } else { 10 }), (false, 5 + self.oddity / 2)] {
                if self.rng.percent(chance) {
                    let bound = self.bound(coordinate, upper);
                    terms.push(self.spread(bound, axis, shape));
                }
            }
        }
        if self.odd() {
            terms.push(self.unusual_term(shape, coordinates));
        }
        let all = self.b.int(Want::any(Elem::I1, shape).ty, 1);
        let mask = terms.into_iter().reduce(|a, b| self.conjoin(a, b)).unwrap_or(all);
        if mask != all && self.odd() && self.rng.percent(20) { self.b.not(mask) } else { mask }
    }

    fn conjoin(&mut self, a: Value, b: Value) -> Value {
        match if self.odd() { self.rng.below(4) } else { 4 } {
            0 => self.commuted(Or, a, b),
            1 => {
                let (not_a, not_b) = (self.b.not(a), self.b.not(b));
                let either = self.b.binary(Or, not_a, not_b);
                self.b.not(either)
            }
            2 => {
                let none = self.b.int(self.b.ty(a), 0);
                self.b.select(a, b, none)
            }
            _ => self.commuted(And, a, b),
        }
    }

    /// A mask that belongs to no access, as `where` takes.
    pub(super) fn free_mask(&mut self, shape: Shape) -> Value {
        let coordinates: Vec<_> = shape.dims().into_iter().map(|size| self.coordinate(size, Lanes::Free)).collect();
        if shape.rank() > 0 && self.rng.percent(30) {
            return self.unusual_term(shape, &coordinates);
        }
        self.mask(shape, &coordinates)
    }
}
