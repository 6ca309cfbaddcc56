//! Matrix products, alone and in loops over K.

use oarlock_ir::Elem::{self, *};
use oarlock_ir::{Binary::*, Cast, Control, Shape, TileOp, Type, Value};

use super::addresses::{Coordinate, Lanes, Place};
use super::{Generator, Want};

/// The types of the two operands and of the sum.
const TYPES: &[[Elem; 3]] = &[
    [F32, F32, F32],
    [F32, F32, F32],
    [F32, F32, F32],
    [F16, F16, F32],
    [F16, F16, F16],
    [BF16, BF16, F32],
    [BF16, BF16, F32],
    [F64, F64, F64],
    [I8, I8, I32],
    [I8, I8, I32],
    [F8E4M3, F8E5M2, F32],
    [F8E5M2, F8E5M2, F16],
    [F8E4M3Fnuz, F8E4M3Fnuz, F32],
];

/// An operand that is loaded on each iteration of a loop over K.
struct Stream {
    /// As it lies in memory, before it is converted or transposed.
    stored: Want,
    wanted: Want,
    k_axis: usize,
    transposed: bool,
    pointers: Value,
    /// Of the other axes.
    mask: Value,
    k_stride: i64,
}

fn last_two_swapped(rank: usize) -> Vec<usize> {
    (0..rank - 2).chain([rank - 1, rank - 2]).collect()
}

impl Generator {
    pub(super) fn dot_shape(&mut self) -> Shape {
        let (rows, columns) = (self.rng.pick(&[1, 4, 8, 16, 16, 32, 64]), self.rng.pick(&[1, 2, 8, 16, 32, 64, 128]));
        if self.rng.percent(12) { Shape::new(&[2, rows, columns]) } else { Shape::new(&[rows, columns]) }
    }

    pub(super) fn dot(&mut self, shape: Shape) -> Value {
        let ([a, b, c], rank) = (self.rng.pick(TYPES), shape.rank());
        // Sums must stay exact: an `f16` holds the integers up to 2048.
        let longest =
            if c == F16 { 4 } else { 7.min(14 - shape.dims()[rank - 2..].iter().max().unwrap().ilog2() as i64) };
        let k = 1 << self.rng.between(0, longest.max(0)).max(self.rng.between(0, longest.max(0)));
        let wants = [(a, rank - 1), (b, rank - 2)].map(|(elem, k_axis)| {
            let mut dims = shape.dims();
            dims[k_axis] = k;
            (Want { ty: Type::tile(elem, &dims), small: elem.is_float() }, k_axis)
        });
        let sum = Want { small: c.is_float(), ..Want::any(c, shape) };
        let initial = if self.rng.percent(65) { self.b.constant(sum.ty, 0) } else { self.value(sum) };
        if self.iterations.len() < 2 && self.rng.percent(55) {
            return self.dot_loop(wants, initial, k);
        }
        let [a, b] = wants.map(|(want, _)| self.value(want));
        self.b.op(TileOp::Dot, &[a, b, initial], sum.ty)
    }

    fn stream(&mut self, wanted: Want, mut k_axis: usize, length: i64, in_work: bool) -> Stream {
        let (mut dims, rank, transposed) = (wanted.ty.shape.dims(), wanted.ty.shape.rank(), self.rng.percent(20));
        if transposed {
            dims.swap(rank - 2, rank - 1);
            k_axis = 2 * rank - 3 - k_axis;
        }
        let elem = if wanted.small && self.rng.percent(20) { self.rng.pick(&[I8, F16, F32]) } else { wanted.ty.elem };
        let stored = wanted.shaped(&dims).of(elem);
        let (mut lines, mut bounded, mut strides) = (vec![], vec![], vec![0; rank]);
        for (axis, &size) in dims.iter().enumerate() {
            let coordinate = match axis == k_axis {
                true => Coordinate { line: self.iota(size), near: 0 },
                false => self.coordinate(size, Lanes::Free),
            };
            let extent = self.rng.between(1, 2 * i64::from(size));
            let wraps = axis != k_axis && self.rng.percent(30);
            lines.push(if wraps { self.with(SRem, coordinate.line, extent) } else { coordinate.line });
            bounded.push(coordinate);
        }
        let mut next = if self.odd() { 2 } else { 1 };
        for axis in if self.rng.percent(25) { last_two_swapped(rank) } else { (0..rank).collect() }.into_iter().rev() {
            strides[axis] = next;
            next *= if axis == k_axis { length.max(1) } else { i64::from(dims[axis]) + self.rng.pick(&[0, 3]) };
        }
        let base = if in_work { self.work_base(elem) } else { self.new_pointer(elem, stored.small) };
        let shape = stored.ty.shape;
        let pointers = self.address(base, elem, shape, &lines, &strides);
        let mask =
            if self.rng.percent(50) { self.mask(shape, &bounded) } else { self.b.int(stored.ty.with_elem(I1), 1) };
        Stream { stored, wanted, k_axis, transposed, pointers, mask, k_stride: strides[k_axis] }
    }

    fn operand(&mut self, stream: &Stream, pointers: Value, in_range: Option<Value>) -> Value {
        let shape = stream.stored.ty.shape;
        let in_range = in_range.map(|line| self.spread(line, stream.k_axis, shape));
        let mask = in_range.map_or(stream.mask, |in_range| self.commuted(And, stream.mask, in_range));
        let mut tile = self.load_from(Place { pointers, mask }, stream.stored);
        if stream.transposed {
            tile = self.permute(tile, &last_two_swapped(shape.rank()));
        }
        self.convert(tile, Want { small: false, ..stream.wanted })
    }

    fn dot_loop(&mut self, wants: [(Want, usize); 2], initial: Value, k: u32) -> Value {
        let (block, ragged) = (i64::from(k), self.rng.percent(65));
        // Only a long loop fills the panels that merge iterations. Rescaling there, or an `f16` sum, would not stay exact.
        let long = self.b.ty(initial).elem != F16 && self.iterations.is_empty() && block >= 8 && self.rng.percent(20);
        let iterations = if long { self.rng.between(200, 600) / block } else { self.rng.pick(&[0, 1, 2, 2, 3, 3, 5]) };
        let meddles = wants[0].0.ty.elem == I8 && self.rng.percent(30);
        let length = (iterations * block - if ragged { self.rng.between(0, block - 1) } else { 0 }).max(0);
        let streams = wants.map(|(want, k_axis)| self.stream(want, k_axis, length, meddles));
        let invariant = self.rng.percent(20).then(|| self.value(wants[0].0));
        let (by_elements, carries) = (self.rng.percent(50), self.rng.percent(65));
        let total = self.scalar(I32, length);
        let end = if by_elements { total } else { self.scalar(I32, iterations) };
        let bounds = [self.b.int(I32, 0), end, self.b.int(I32, if by_elements { block } else { 1 })];
        let carried =
            [&[initial][..], &streams.each_ref().map(|stream| stream.pointers)[..2 * usize::from(carries)]].concat();
        let results = self.repeat(bounds, &carried, |this, index, carried| {
            this.scoped(|this| {
                let done = if by_elements { index } else { this.b.binary_int(Mul, index, block) };
                let in_range = ragged.then(|| this.below(k, done, total));
                let (mut tiles, mut next) = (vec![], vec![]);
                for (side, stream) in streams.iter().enumerate() {
                    let elem = stream.stored.ty.elem;
                    let steps = if carries { this.b.int(I32, block) } else { done };
                    let offset = this.with(Mul, steps, stream.k_stride);
                    let moved = this.advance(if carries { carried[1 + side] } else { stream.pointers }, offset, elem);
                    tiles.push(this.operand(stream, if carries { carried[1 + side] } else { moved }, in_range));
                    next.extend(carries.then_some(moved));
                }
                if meddles {
                    // The operands' memory changes between their loads and the product.
                    let shape = this.shape();
                    this.update(Want::any(I8, shape));
                }
                [vec![this.accumulate(invariant.unwrap_or(tiles[0]), tiles[1], carried[0], !long)], next].concat()
            })
        });
        results[0]
    }

    /// `done + i < total` or `i < total - done`, for `i` below `size`.
    pub(super) fn below(&mut self, size: u32, done: Value, total: Value) -> Value {
        let (line, shape) = (self.iota(size), Shape::new(&[size]));
        let (line, limit) = if self.rng.percent(50) {
            let done = self.broadcast(done, shape);
            (self.commuted(Add, done, line), total)
        } else {
            (line, self.b.binary(Sub, total, done))
        };
        let limit = self.broadcast(limit, shape);
        self.less(line, limit)
    }

    fn accumulate(&mut self, a: Value, b: Value, sum: Value, may_rescale: bool) -> Value {
        let ty = self.b.ty(sum);
        let kind = self.rng.below(12);
        let start = match kind {
            0 => self.b.constant(ty, 0),
            1 | 2 if ty.elem == F32 && may_rescale => {
                // Attention rescales each row.
                let mut dims = ty.shape.dims();
                dims[ty.shape.rank() - 1] = 1;
                let factors = self.value(Want::small(F32, Shape::new(&dims)));
                let factors = self.broadcast(factors, ty.shape);
                self.b.binary(FMul, sum, factors)
            }
            _ => sum,
        };
        let product = self.b.op(TileOp::Dot, &[a, b, start], ty);
        if kind == 3 {
            // The old sum is still needed after the new one is made.
            let old = if ty.elem == F16 { self.b.cast(Cast::Float, sum, F32) } else { sum };
            self.write(old);
        }
        if kind == 0 { self.b.binary(if ty.elem.is_float() { FAdd } else { Add }, sum, product) } else { product }
    }
}
