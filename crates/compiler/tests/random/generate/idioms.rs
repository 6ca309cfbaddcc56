//! Whole patterns that the lowering treats specially, and that single random steps would seldom spell.

use oarlock_ir::{Binary, Binary::*, Compare, Elem, Op, Shape, TileOp, Type, Value};

use super::addresses::{Lanes, Place};
use super::{Generator, Want};
use crate::case::Argument;

impl Generator {
    pub(super) fn idiom(&mut self) {
        let value = match self.rng.below(9) {
            0 => self.accumulated(),
            1 => self.counted(),
            2 => self.butterfly(),
            3 => self.looked_up(),
            4 => self.sifted_transpose(),
            5 => self.row_totals(),
            6 => return self.padded_rows(),
            _ => self.masked_products(),
        };
        self.write(value);
    }

    pub(super) fn reduced(&mut self, op: Binary, tile: Value, axis: usize) -> Value {
        let (reduce, shape) = (TileOp::Reduce { axis: axis as u8 }, self.b.ty(tile).shape.without(axis));
        self.apply(reduce, &[tile], shape, |b, x, y| vec![b.binary(op, x[0], y[0])])[0]
    }

    /// A loop that accumulates a tile, whose rows are then reduced in the same way.
    fn accumulated(&mut self) -> Value {
        let shape = Shape::new(self.rng.pick(&[&[128][..], &[512], &[1, 128], &[4, 128], &[2, 256], &[16, 32]]));
        let op = self.rng.pick(&[FAdd, FAdd, FMaxNum, FMinimum, Add, SMax, UMin, Xor, And]);
        let elem = if matches!(op, FAdd | FMaxNum | FMinimum) { Elem::F32 } else { Elem::I32 };
        let want = Want { small: op == FAdd, ..Want::any(elem, shape) };
        let initial = self.value(want);
        let sums = self.for_loop(&[initial], |this, index, carried| {
            this.scoped(|this| {
                this.iterations.push(index);
                let term = this.value(want);
                let next = this.commuted(op, carried[0], term);
                let mask = this.rng.percent(50).then(|| this.free_mask(shape));
                vec![mask.map_or(next, |mask| this.b.select(mask, next, carried[0]))]
            })
        });
        self.reduced(op, sums[0], if shape.dim(0) == 16 { 0 } else { shape.rank() - 1 })
    }

    /// A loop that moves along the rows of a few matrices, and accumulates each row's reduction.
    fn row_totals(&mut self) -> Value {
        let (rows, width) = (self.rng.pick(&[4, 8, 32]), self.rng.pick(&[8, 32, 64, 2048]));
        let (shape, op) = (Shape::new(&[rows, width]), self.rng.pick(&[Add, Add, SMax, UMin, Xor]));
        let (want, initial) = (Want::any(Elem::I32, shape), self.value(Want::any(Elem::I32, Shape::new(&[rows]))));
        let place = |_| {
            let base = self.new_pointer(Elem::I32, false);
            self.place(base, Elem::I32, shape, Lanes::Free)
        };
        let places: Vec<Place> = (0..3).map(place).collect();
        let count = self.rng.between(1, 3) as usize;
        self.for_loop(&[initial], |this, index, carried| {
            this.scoped(|this| {
                this.iterations.push(index);
                let (offset, mut term) = (this.b.binary_int(Mul, index, width.into()), this.literal(want));
                for &place in &places[..count] {
                    let pointers = this.advance(place.pointers, offset, Elem::I32);
                    let loaded = this.load_from(Place { pointers, ..place }, want);
                    term = this.b.binary(Sub, loaded, term);
                }
                let total = this.reduced(op, term, 1);
                vec![this.commuted(op, carried[0], total)]
            })
        })[0]
    }

    /// Costly work on many short rows, which end at a bound.
    fn padded_rows(&mut self) {
        let dims = [self.rng.pick(&[16, 32]), self.rng.pick(&[8, 16, 16, 32])];
        let (want, lines) = (Want::any(Elem::I32, Shape::new(&dims)), dims.map(|size| self.iota(size)));
        let [rows, columns] = [0, 1].map(|axis| {
            let bound = self.rng.between(0, i64::from(dims[axis]) + 1);
            let bound = self.uniform(self.b.ty(lines[axis]), bound);
            let inside = self.less(lines[axis], bound);
            self.spread(inside, axis, want.ty.shape)
        });
        let mask = self.b.binary(And, rows, columns);
        let [from, to] = [true, false].map(|is_input| {
            let base = self.new_pointer(Elem::I32, is_input);
            let (base, stride) = (self.private(base, Elem::I32), i64::from(dims[1]) + self.rng.between(1, 5));
            Place { pointers: self.address(base, Elem::I32, want.ty.shape, &lines, &[stride, 1]), mask }
        });
        let (loaded, column) = (self.load_from(from, want), self.spread(lines[1], 1, want.ty.shape));
        let divided = self.b.binary(SDiv, loaded, column);
        let value = if self.rng.percent(50) { divided } else { self.combine(divided) };
        self.store(to, value);
    }

    /// A `while` that counts up or down to a bound, which may be inclusive or near the end of the type.
    fn counted(&mut self) -> Value {
        let (sign, stride) = (self.rng.pick(&[1, -1]), self.rng.between(1, 3));
        let last = self.rng.pick(&[0, 7, -5, sign * (i64::from(i32::MAX) - 4)]);
        let (first, subtracts) = (last - sign * self.rng.between(-1, 5), self.rng.percent(50));
        let step = if subtracts { -sign * stride } else { sign * stride };
        let [first, last, step] = [first, last, step].map(|value| self.scalar(Elem::I32, value));
        let want = Want::any(Elem::I32, self.shape());
        let initial = [first, self.value(want)];
        let types = self.b.types(&initial);

        let carried = self.b.open(&types);
        let (low, high) = if sign > 0 { (carried[0], last) } else { (last, carried[0]) };
        let (before, beyond) = (self.b.compare(Compare::SLt, low, high), self.b.compare(Compare::SLt, high, low));
        let go_on = if self.rng.percent(50) { before } else { self.b.not(beyond) };
        let head = self.b.close([vec![go_on], carried].concat());

        let passed = self.b.open(&types);
        let (index, tile) = (self.broadcast(passed[0], want.ty.shape), self.scoped(|this| this.combine(passed[1])));
        let next =
            vec![self.commuted(if subtracts { Sub } else { Add }, passed[0], step), self.b.binary(Xor, tile, index)];
        let body = self.b.close(next);
        let results = self.b.push(Op::While, &initial, &types, vec![head, body]);
        self.write(results[0]);
        results[1]
    }

    /// Stages that each mix pairs of elements, and then shuffle them.
    fn butterfly(&mut self) -> Value {
        let half = self.rng.pick(&[2, 8, 32, 128]);
        let mut tile = self.value(Want::any(Elem::I32, Shape::new(&[half, 2])));
        for _ in 0..self.rng.between(2, 7) {
            let sides = self.b.push(TileOp::Split.into(), &[tile], &[Type::tile(Elem::I32, &[half]); 2], vec![]);
            let mixed = [Add, Sub].map(|op| self.b.binary(op, sides[0], sides[1]));
            let joined = self.b.op(TileOp::Join, &mixed, self.b.ty(tile));
            let turned = self.permute(joined, &[1, 0]);
            tile = self.reshape(turned, &[half, 2]);
        }
        tile
    }

    /// A load through a masked table, whose padding is no valid index. It is never used as one.
    fn looked_up(&mut self) -> Value {
        let (size, guarded) = (self.rng.pick(&[16, 128, 512]), self.rng.percent(40));
        let (shape, elem) = (Shape::new(&[size]), self.elem());
        let count = if guarded { self.rng.between(0, size.into()) } else { size.into() };
        let (done, total) = (self.b.int(Elem::I32, 0), self.param(Elem::I32, Argument::Scalar(count)));
        let (inside, line, table) = (self.below(size, done, total), self.iota(size), self.new_pointer(Elem::I32, true));
        let (entries, wild) = (self.advance(table, line, Elem::I32), self.uniform(self.b.ty(line), -(1 << 20)));
        let indices = self.b.op(TileOp::Load { volatile: false }, &[entries, inside, wild], self.b.ty(line));
        let (base, all) = (self.new_pointer(elem, false), self.b.int(self.b.ty(inside), 1));
        let mask = if guarded { self.b.compare(Compare::SLt, wild, indices) } else { all };
        let pointers = self.advance(base, indices, elem);
        let found = self.load_from(Place { pointers, mask }, Want::any(elem, shape));
        let found = self.convert(found, Want::any(Elem::I32, shape));
        let divided = self.b.binary(SDiv, found, indices);
        if self.rng.percent(50) { divided } else { self.reduced(Add, divided, 0) }
    }

    /// A load that is contiguous down the columns, under a mask from loads that are contiguous along the rows.
    fn sifted_transpose(&mut self) -> Value {
        let dims = [self.rng.pick(&[4, 4, 8, 16]), self.rng.pick(&[4, 16, 64])];
        let want = Want::small(Elem::I32, Shape::new(&dims));
        let (lines, all) = (dims.map(|size| self.iota(size)), self.b.int(want.of(Elem::I1).ty, 1));
        let load = |this: &mut Self, strides: [i64; 2], mask: Value| {
            let base = this.new_pointer(Elem::I32, true);
            let pointers = this.address(base, Elem::I32, want.ty.shape, &lines, &strides);
            this.load_from(Place { pointers, mask }, want)
        };
        let mut mask = all;
        for _ in 0..self.rng.between(1, 4) {
            let sieve = load(self, [70, 1], all);
            let passes = self.b.compare_int(Compare::SLt, sieve, 3);
            mask = self.b.binary(And, mask, passes);
        }
        load(self, [1, 19], mask)
    }

    /// A product that `where` masks, and that may go on into a reduction or, as in attention, a second product.
    fn masked_products(&mut self) -> Value {
        let [rows, columns, depth, width] = [(); 4].map(|_| self.rng.pick(&[4, 16, 16, 32, 64]));
        let (elem, sum) = self.rng.pick(&[(Elem::F32, Elem::F32), (Elem::BF16, Elem::F32), (Elem::I8, Elem::I32)]);
        let small = |dims: [u32; 2]| Want::small(elem, Shape::new(&dims));
        let (scores, output) = (Type::tile(sum, &[rows, columns]), Type::tile(sum, &[rows, width]));
        let (queries, add) = (self.value(small([rows, depth])), if sum.is_float() { FAdd } else { Add });
        let masked = |this: &mut Self| {
            let (keys, zero) = (this.load(small([depth, columns])), this.b.constant(scores, 0));
            let product = this.b.op(TileOp::Dot, &[queries, keys, zero], scores);
            let (mask, other) = (this.free_mask(scores.shape), this.literal(Want::small(sum, scores.shape)));
            if this.rng.percent(75) { this.b.select(mask, product, other) } else { this.b.select(mask, other, product) }
        };
        if self.rng.percent(40) {
            let (tile, axis) = (masked(self), self.rng.below(4));
            return if axis < 2 { self.reduced(add, tile, axis) } else { tile };
        }
        let zero = self.b.constant(output, 0);
        self.for_loop(&[zero], |this, index, carried| {
            this.scoped(|this| {
                this.iterations.push(index);
                let weights = masked(this);
                if this.rng.percent(30) {
                    let totals = this.reduced(add, weights, 1);
                    this.write(totals);
                }
                let weights = this.convert(weights, small([rows, columns]));
                let base = this.new_pointer(elem, true);
                let place = this.place(base, elem, Shape::new(&[columns, width]), Lanes::Free);
                let values = this.load_from(place, small([columns, width]));
                vec![this.b.op(TileOp::Dot, &[weights, values, carried[0]], output)]
            })
        })[0]
    }
}
