//! Programs that each take a block of columns, which neighbours may do as one; and stores into each other's gaps.

use oarlock_ir::{Atomic, Binary::*, Cast, Compare, Control, Elem, Ordering, Shape, TileOp, Type, Value};

use super::addresses::Place;
use super::{Generator, Want};

impl Generator {
    /// Ends with one value for each column, which is stored or added to memory.
    pub(super) fn strips(&mut self) {
        let (block, axis) = (self.rng.pick(&[16, 32, 64, 128]), usize::from(self.rng.percent(30)));
        // Other statements have counted on the grid as it is.
        if self.params.is_empty() {
            self.grid = [1; 3];
            (self.grid[axis], self.grid[1 - axis]) = (self.rng.pick(&[1, 3, 7, 21, 40]), self.rng.pick(&[1, 1, 2]));
        }
        let (elem, index) = (self.rng.pick(&[Elem::F32, Elem::I32]), if self.odd() { Elem::I64 } else { Elem::I32 });
        let [id, other_id] = [axis, 1 - axis].map(|axis| self.b.op(TileOp::ProgramId(axis as u8), &[], Elem::I32));
        let (range, id) = (self.iota(block), self.b.cast(Cast::SExt, id, index));
        let (start, offsets) = (self.b.binary_int(Mul, id, block.into()), self.b.cast(Cast::SExt, range, index));
        let start = self.broadcast(start, Shape::new(&[block]));
        let columns = self.commuted(Add, start, offsets);
        let all = i64::from(self.grid[axis] * block);
        // A bound beyond the grid hides nothing of a program that runs too far.
        let width = self.rng.pick(&[all, all - 3, all / 2 + 1, all + 100]);
        let bound = self.uniform(self.b.ty(columns), width);
        let mut inside = self.less(columns, bound);
        if self.rng.percent(15) {
            let is_used = self.b.compare_int(Compare::SLt, range, i64::from(block) - 3);
            inside = self.b.binary(And, inside, is_used);
        }
        let want = Want::small(elem, Shape::new(&[block]));
        let [scales, out] = [(); 2].map(|_| self.new_pointer(elem, true));
        let pointers = self.advance(scales, columns, elem);
        let mut value = self.load_from(Place { pointers, mask: inside }, want);
        let add = if elem.is_float() { FAdd } else { Add };
        if self.rng.percent(80) {
            let total = self.down_a_strip(want, [columns, inside], width);
            value = self.b.binary(add, value, total);
        }
        let mut pointers = self.advance(out, columns, elem);
        if self.rng.percent(30) {
            self.b.op(TileOp::Atomic(Atomic::Update(add), Ordering::Relaxed), &[pointers, value, inside], want.ty);
            return;
        }
        let row = self.b.binary_int(Mul, other_id, all + 200);
        pointers = self.advance(pointers, row, elem);
        self.store(Place { pointers, mask: inside }, value);
    }

    /// A sum down the columns of a matrix: of its tiles, of each tile's sums, or as a product with one or two rows.
    fn down_a_strip(&mut self, want: Want, [columns, inside]: [Value; 2], width: i64) -> Value {
        let (elem, block, rows) = (want.ty.elem, want.ty.lanes(), self.rng.pick(&[16, 16, 32]));
        let (tile, kind, add) =
            (want.shaped(&[rows, block]), self.rng.below(3), if elem.is_float() { FAdd } else { Add });
        let (height, used) = (self.rng.between(0, 40), self.rng.between(1, 2));
        let [matrix, left] = [(); 2].map(|_| self.new_pointer(elem, true));
        let bounds = [self.b.int(Elem::I32, 0), self.scalar(Elem::I32, height), self.b.int(Elem::I32, rows.into())];
        let carried = [tile.ty, want.ty, Type::tile(elem, &[4, block])][kind];
        let (zero, stride) = (self.b.constant(carried, 0), self.scalar(Elem::I32, width + 1));
        let sums = self.repeat(bounds, &[zero], |this, index, sums| {
            this.scoped(|this| {
                let (line, shape) = (this.iota(rows), tile.ty.shape);
                let [first, stride, end] = [index, stride, bounds[1]].map(|it| this.broadcast(it, Shape::new(&[rows])));
                let line = this.b.binary(Add, first, line);
                let (starts, exists) = (this.b.binary(Mul, line, stride), this.less(line, end));
                let [starts, exists] = [starts, exists].map(|line| this.spread(line, 0, shape));
                let [columns, inside] = [columns, inside].map(|line| this.spread(line, 1, shape));
                let pointers = this.advance(matrix, starts, elem);
                let place =
                    Place { pointers: this.advance(pointers, columns, elem), mask: this.b.binary(And, exists, inside) };
                let loaded = this.load_from(place, tile);
                if kind < 2 {
                    let term = if kind == 0 { loaded } else { this.reduced(add, loaded, 0) };
                    return vec![this.commuted(add, sums[0], term)];
                }
                let (factors, few) = (want.shaped(&[4, rows]), this.iota(4));
                let pointers = this.address(left, elem, factors.ty.shape, &[few, line], &[64, 1]);
                let mask = this.b.int(factors.of(Elem::I1).ty, 1);
                let factors = this.load_from(Place { pointers, mask }, factors);
                vec![this.b.op(TileOp::Dot, &[factors, loaded, sums[0]], carried)]
            })
        })[0];
        if kind < 2 {
            return if kind == 0 { self.reduced(add, sums, 0) } else { sums };
        }
        let few = self.iota(4);
        let is_used = self.b.compare_int(Compare::SLt, few, used);
        let is_used = self.spread(is_used, 0, carried.shape);
        let used = self.b.select(is_used, sums, zero);
        self.reduced(add, used, 0)
    }

    /// Two stores of one pattern, a constant apart. They fall into each other's gaps, or only nearly.
    pub(super) fn halves(&mut self) {
        let (dims, elem) = ([self.rng.pick(&[1, 2, 8]), self.rng.pick(&[4, 16, 64])], self.elem());
        let (want, half) = (Want::any(elem, Shape::new(&dims)), i64::from(dims[1]));
        let (step, slack) = (self.rng.pick(&[1, 1, 1, 2]), self.rng.pick(&[0, 0, 1, -1]));
        let shift = self.rng.pick(&[half, half, -half, half - 1, half + 1, 1, 2 * half, 0]);
        let (base, mask) = (self.new_pointer(elem, false), self.b.int(want.of(Elem::I1).ty, 1));
        let (base, lines) = (self.private(base, elem), dims.map(|size| self.iota(size)));
        let [rows, columns] = [(0, 2 * half + slack), (1, step)].map(|(axis, stride)| {
            let offsets = self.b.binary_int(Mul, lines[axis], stride);
            self.spread(offsets, axis, want.ty.shape)
        });
        let (offsets, values) = (self.b.binary(Add, rows, columns), [(); 2].map(|_| self.value(want)));
        for (value, shift) in values.into_iter().zip([0, shift]) {
            let offsets = self.b.binary_int(Add, offsets, shift);
            let pointers = self.advance(base, offsets, elem);
            self.store(Place { pointers, mask }, value);
        }
    }
}
