//! Whole patterns of irregular access: atomic updates, short loops over looked-up rows, stencils and padding.

use oarlock_ir::{Atomic, Binary::*, Compare, Control, Elem, Ordering, Shape, TileOp, Value};

use super::addresses::{Lanes, Place};
use super::{Generator, Want};

impl Generator {
    pub(super) fn irregular(&mut self) {
        let value = match self.rng.below(8) {
            0 | 1 => return self.updates(),
            5 | 6 => return self.strips(),
            7 => return self.halves(),
            2 => self.bag(),
            3 => self.stencil(),
            _ => self.padded(),
        };
        self.write(value);
    }

    /// Atomics on one buffer, with unused results. Programs share it unless the order of their updates could show.
    fn updates(&mut self) {
        let elem = self.rng.pick(&[Elem::F32, Elem::F32, Elem::F64, Elem::I32, Elem::I64, Elem::I16]);
        let ops = if elem.is_float() { &[FAdd][..] } else { &[Add, Add, Add, And, Or, Xor, SMin, SMax, UMin, UMax] };
        let (mut base, mut op, is_private) = (self.new_pointer(elem, true), self.rng.pick(ops), self.rng.percent(30));
        if is_private {
            base = self.private(base, elem);
        }
        for _ in 0..self.rng.between(1, 3) {
            op = if is_private && self.rng.percent(40) { self.rng.pick(ops) } else { op };
            let shape = if self.rng.percent(30) { Shape::new(&[self.rng.pick(&[64, 2048])]) } else { self.shape() };
            let update = |this: &mut Self| {
                let mut place = this.place(base, elem, shape, Lanes::Free);
                if !is_private && this.rng.percent(40) {
                    // Addresses that lie a large power of two apart evict each other from a direct-mapped cache.
                    let (bins, apart) = (this.value(Want::small(Elem::I32, shape)), this.rng.pick(&[1, 16, 1 << 16]));
                    let offsets = this.with(Mul, bins, apart);
                    place.pointers = this.advance(place.pointers, offsets, elem);
                }
                let want = Want { small: elem.is_float(), ..Want::any(elem, shape) };
                let (term, ordering) =
                    (this.value(want), this.rng.pick(&[Ordering::Relaxed, Ordering::AcquireRelease]));
                this.b.op(TileOp::Atomic(Atomic::Update(op), ordering), &[place.pointers, term, place.mask], want.ty);
                if is_private && this.rng.percent(30) {
                    let seen = this.load_from(place, Want::any(elem, shape));
                    this.write(seen);
                }
            };
            if self.rng.percent(70) {
                update(self);
                continue;
            }
            self.for_loop(&[], |this, index, _| {
                this.scoped(|this| {
                    this.iterations.push(index);
                    update(this);
                    vec![]
                })
            });
        }
    }

    fn scalar_at(&mut self, table: Value, index: Value) -> Value {
        let (pointer, mask) = (self.advance(table, index, Elem::I32), self.b.int(Elem::I1, 1));
        self.load_from(Place { pointers: pointer, mask }, Want::small(Elem::I32, Shape::SCALAR))
    }

    /// A sum of a few looked-up rows, whose number may differ from program to program.
    fn bag(&mut self) -> Value {
        let (width, step) = (self.rng.pick(&[16, 128, 1024]), self.rng.pick(&[1, 1, 2, 3]));
        let (want, program) = (Want::any(Elem::I32, Shape::new(&[width])), self.program());
        let [ids, ends, table] = [true, true, false].map(|small| self.new_pointer(Elem::I32, small));
        let (fixed, first) = (self.rng.between(0, 12), self.rng.pick(&[0, 0, -3]));
        let start = if self.rng.percent(70) { self.scalar(Elem::I32, first) } else { program };
        let end = if self.rng.percent(60) { self.scalar(Elem::I32, fixed) } else { self.scalar_at(ends, program) };
        let (bounds, zero) = ([start, end, self.b.int(Elem::I32, step)], self.b.int(want.ty, 0));
        let add_row = |this: &mut Self, index: Value, sums: &[Value]| {
            this.scoped(|this| {
                // Each entry has a page of its own, so reading one that no program reads is a fault.
                let entry = this.b.binary_int(Mul, program, 16);
                let entry = this.b.binary(Add, entry, index);
                let entry = this.b.binary_int(Mul, entry, 1024);
                let id = this.scalar_at(ids, entry);
                let (first, columns) = (this.b.binary_int(Mul, id, width.into()), this.iota(width));
                let row = this.advance(table, first, Elem::I32);
                let (pointers, mask) = (this.advance(row, columns, Elem::I32), this.b.int(want.of(Elem::I1).ty, 1));
                let row = this.load_from(Place { pointers, mask }, want);
                vec![this.b.binary(Add, sums[0], row)]
            })
        };
        if self.rng.percent(25) { add_row(self, start, &[zero])[0] } else { self.repeat(bounds, &[zero], add_row)[0] }
    }

    /// A sum of neighbours, each under the bounds of its own position.
    fn stencil(&mut self) -> Value {
        let dims = [self.rng.pick(&[1, 4, 16]), self.rng.pick(&[8, 16, 32, 64, 128])];
        let want = Want::any(self.rng.pick(&[Elem::I32, Elem::I32, Elem::I16, Elem::I64]), Shape::new(&dims));
        let (elem, shape) = (want.ty.elem, want.ty.shape);
        let (image, sizes) = (self.new_pointer(elem, false), dims.map(|size| self.rng.between(1, 2 * i64::from(size))));
        let centre = dims.map(|size| self.coordinate(size, Lanes::Free).line);
        let add_tap = |this: &mut Self, sum: Value, looped: Option<Value>| {
            let mut mask = this.b.int(want.of(Elem::I1).ty, 1);
            let lines = [0, 1].map(|axis| {
                let shift = this.rng.between(-2, 2);
                let line = this.with(Add, centre[axis], shift);
                let moved = looped.filter(|_| axis == 1).map(|index| this.broadcast(index, this.b.ty(line).shape));
                let line = moved.map_or(line, |moved| this.b.binary(Add, line, moved));
                let [before, end] = [-1, sizes[axis]].map(|bound| this.uniform(this.b.ty(line), bound));
                let (above, below) = (this.b.compare(Compare::SLt, before, line), this.less(line, end));
                let inside = this.b.binary(And, above, below);
                let inside = this.spread(inside, axis, shape);
                mask = this.b.binary(And, mask, inside);
                line
            });
            let pointers = this.address(image, elem, shape, &lines, &[sizes[1], 1]);
            let tap = this.load_from(Place { pointers, mask }, want);
            this.b.binary(Add, sum, tap)
        };
        let (zero, taps) = (self.b.int(want.ty, 0), self.rng.between(2, 5));
        if self.rng.percent(60) {
            return (0..taps).fold(zero, |sum, _| add_tap(self, sum, None));
        }
        let bounds = [-1, taps - 1, 1].map(|bound| self.b.int(Elem::I32, bound));
        self.repeat(bounds, &[zero], |this, index, sums| this.scoped(|this| vec![add_tap(this, sums[0], Some(index))]))
            [0]
    }

    /// Rows that are reflected or replicated at their ends, by a flat index.
    fn padded(&mut self) -> Value {
        let size = self.rng.pick(&[64, 256, 1024]);
        let width = self.rng.between(8, i64::from(size).min(280) / 2 + 4);
        let (want, flat) = (Want::any(self.elem(), Shape::new(&[size])), self.coordinate(size, Lanes::Free));
        let widths = self.uniform(self.b.ty(flat.line), width);
        let [row, column] = [SDiv, SRem].map(|op| self.b.binary(op, flat.line, widths));
        let (first, column) = (self.with(Mul, row, width - 2), self.folded(column));
        let (image, offsets) = (self.new_pointer(want.ty.elem, false), self.b.binary(Add, first, column));
        let place =
            Place { pointers: self.advance(image, offsets, want.ty.elem), mask: self.mask(want.ty.shape, &[flat]) };
        let loaded = self.load_from(place, want);
        if self.rng.percent(60) {
            return loaded;
        }
        // A concatenation: the first columns come from elsewhere.
        let (split, column) = (self.rng.between(0, width), self.b.binary(SRem, flat.line, widths));
        let (is_first, other) =
            (self.b.compare_int(Compare::SLt, column, split), self.new_pointer(want.ty.elem, false));
        let (pointers, mask) = (self.advance(other, column, want.ty.elem), self.b.binary(And, place.mask, is_first));
        let first = self.load_from(Place { pointers, mask }, want);
        self.b.select(is_first, first, loaded)
    }
}
