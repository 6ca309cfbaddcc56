//! Tiles of pointers, spelt in many ways, and the loads through them.

use oarlock_ir::{Binary::*, Cast, Control, Elem, Shape, TileOp, Type, Unary, Value};

use super::{Generator, Want};
use crate::case::Argument;
use crate::rng::Rng;

/// How far apart the parts of a buffer lie that belong to different programs, in elements.
const PRIVATE_SPAN: i64 = 1 << 18;

#[derive(Clone, Copy)]
pub struct Place {
    pub pointers: Value,
    pub mask: Value,
}

/// The positions along one axis, as a one-dimensional tile, and about where they begin.
#[derive(Clone, Copy)]
pub struct Coordinate {
    pub line: Value,
    pub near: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lanes {
    /// Any addresses will do.
    Free,
    /// The lanes of one program should have different addresses.
    Distinct,
    /// So should those of all programs.
    Tiled,
}

impl Generator {
    pub(super) fn coordinate(&mut self, size: u32, lanes: Lanes) -> Coordinate {
        let (iota, block) = (self.iota(size), i64::from(size));
        let (counter, near) = match self.rng.below(6) {
            _ if lanes == Lanes::Tiled => (Some(self.program()), block * self.rng.between(0, self.grid[0] as i64 - 1)),
            0 if lanes == Lanes::Free => {
                (Some(self.b.op(TileOp::ProgramId(self.rng.pick(&[0, 0, 1, 2])), &[], Elem::I32)), block)
            }
            1 | 2 => (self.rng.recent(&self.iterations), 0),
            _ => (None, 0),
        };
        let mut line = iota;
        if let Some(counter) = counter {
            let start = self.b.binary_int(Mul, counter, block);
            let start = self.broadcast(start, self.b.ty(iota).shape);
            line = self.commuted(Add, start, iota);
        }
        let wraps = i64::from(i32::MAX) - self.rng.between(0, block);
        let shift = if self.odd() { self.rng.pick(&[-1, 1, 3, -block / 2, 7, -5, wraps]) } else { 0 };
        if shift != 0 {
            line = self.with(Add, line, shift);
        }
        Coordinate { line, near: near + shift }
    }

    /// Bends a coordinate as wraparound, sharing, clamping, flipping and tables do.
    fn bend(&mut self, line: Value, lanes: Lanes) -> Value {
        let ty = self.b.ty(line);
        let size = i64::from(ty.lanes());
        let some = self.rng.between(1, 2 * size);
        match self.rng.below(if lanes == Lanes::Free { 16 } else { 3 }) {
            0 => {
                let last = self.uniform(ty, size - 1);
                self.b.binary(Sub, last, line)
            }
            1 => self.b.binary_int(Xor, line, some % size),
            2 if lanes != Lanes::Free => {
                let turned = self.with(Add, line, some);
                if lanes == Lanes::Tiled { turned } else { self.with(SRem, turned, size) }
            }
            2..=4 => {
                let op = self.rng.pick(&[SRem, SRem, SRem, URem]);
                self.with(op, line, some)
            }
            5 => {
                let (op, divisor) = (self.rng.pick(&[SDiv, SDiv, UDiv]), self.rng.pick(&[1, 2, 2, 3, 4, 8, 10, 32]));
                self.with(op, line, divisor)
            }
            6 => {
                let (op, operand) = self.rng.pick(&[(SMin, some), (SMax, some / 2), (And, some), (AShr, 1), (Shl, 1)]);
                self.with(op, line, operand)
            }
            7 => self.split(line),
            8..11 => self.mangle(line),
            11..14 => self.folded(line),
            _ => self.value(Want::small(Elem::I32, ty.shape)),
        }
    }

    /// Reflects and clamps a coordinate a few times over, as padding does.
    pub(super) fn folded(&mut self, mut line: Value) -> Value {
        let size = i64::from(self.b.ty(line).lanes());
        for _ in 0..self.rng.between(1, 4) {
            let (near, far) = (self.rng.between(0, 5), self.rng.between(0, size + 2));
            let edge = if self.odd() && self.odd() { i64::from(i32::MIN) + near } else { self.rng.pick(&[near, far]) };
            let edge = self.uniform(self.b.ty(line), edge);
            line = match self.rng.below(7) {
                0 | 1 => {
                    let moved = self.b.binary(Sub, line, edge);
                    self.b.unary(Unary::Abs, moved)
                }
                2 | 3 => {
                    let back = self.b.binary(Sub, edge, line);
                    let distance = self.b.unary(Unary::Abs, back);
                    self.b.binary(Sub, edge, distance)
                }
                _ => {
                    let op = self.rng.pick(&[SMin, SMax, SMin, SMax, UMin, UMax]);
                    self.commuted(op, line, edge)
                }
            };
        }
        line
    }

    /// Any chain of integer ops with uniform operands, in any width, where much of it wraps.
    pub(super) fn mangle(&mut self, mut index: Value) -> Value {
        for _ in 0..self.rng.between(1, 4) {
            let ty = self.b.ty(index);
            if self.rng.percent(25) {
                let extend = self.rng.pick(&[Cast::SExt, Cast::ZExt]);
                index = self.b.resize(extend, index, self.rng.pick(&[Elem::I8, Elem::I16, Elem::I32, Elem::I64]));
                continue;
            }
            let op = self
                .rng
                .pick(&[Add, Sub, Mul, SDiv, UDiv, SRem, URem, And, Or, Xor, Shl, LShr, AShr, SMin, SMax, UMin, UMax]);
            let top = (ty.elem.ones() / 2) as i64;
            let large = self.rng.pick(&[top, top - 9, !top, !top + 5, top / 2 + 1, top / 3]);
            let (some, power) = (self.rng.between(-40, 130), 1 << self.rng.below(7));
            let operand = self.rng.pick(&[some, some, power, power, power - 1, -power, 1, 3, large]);
            let operand = self.uniform(ty, operand);
            index = if self.rng.percent(15) {
                self.b.binary(op, operand, index)
            } else {
                self.b.binary(op, index, operand)
            };
        }
        self.b.resize(Cast::SExt, index, Elem::I32)
    }

    /// A flat index taken apart into rows and columns.
    fn split(&mut self, line: Value) -> Value {
        let width = self.rng.pick(&[2, 3, 4, 8, 10, 16, 24, 64, 100]);
        let columns = self.uniform(self.b.ty(line), width);
        let (row, column) = (self.b.binary(SDiv, line, columns), self.b.binary(SRem, line, columns));
        let (row_stride, column_stride) = self.rng.pick(&[(width, 1), (width + 3, 1), (0, 1), (1, 0), (1, 40)]);
        let (row, column) = (self.with(Mul, row, row_stride), self.with(Mul, column, column_stride));
        self.commuted(Add, row, column)
    }

    /// The strides of a dense layout, perhaps padded or turned, and its outermost axis.
    fn strides(&mut self, shape: Shape, lanes: Lanes) -> (Vec<i64>, usize) {
        let rank = shape.rank();
        let order = if self.rng.percent(20) { self.rng.order(rank) } else { (0..rank).collect() };
        let mut next: i64 = if self.odd() { self.rng.pick(&[2, 2, 3, -1]) } else { 1 };
        let mut strides = vec![0; rank];
        for &axis in order.iter().rev() {
            strides[axis] = match self.odd() {
                true if lanes == Lanes::Free => self.rng.pick(&[0, 1, 2, -next, next]),
                true => self.rng.pick(&[next, -next]),
                false => next,
            };
            next = next.abs() * i64::from(shape.dim(axis)) + self.rng.pick(&[0, 0, 1, 5]);
        }
        (strides, order.first().copied().unwrap_or(0))
    }

    fn widen(&mut self, offsets: Value) -> Value {
        let extend = if self.odd() { self.rng.pick(&[Cast::SExt, Cast::ZExt]) } else { Cast::SExt };
        self.b.cast(extend, offsets, Elem::I64)
    }

    /// Adds to pointers, stretching either side along its axes of size 1.
    pub(super) fn advance(&mut self, pointers: Value, offsets: Value, elem: Elem) -> Value {
        let [a, b] = [pointers, offsets].map(|value| self.b.ty(value).shape.dims());
        let size = |axis: usize| *a.get(axis).max(b.get(axis)).unwrap_or(&1);
        let shape = Shape::new(&(0..a.len().max(b.len())).map(size).collect::<Vec<_>>());
        let (pointers, offsets) = (self.broadcast(pointers, shape), self.broadcast(offsets, shape));
        self.b.add_ptr(pointers, offsets, elem.bytes())
    }

    /// `base + Σ coordinate × stride`.
    pub(super) fn address(&mut self, base: Value, elem: Elem, shape: Shape, lines: &[Value], strides: &[i64]) -> Value {
        let (wide, summed) = (self.rng.percent(20), self.rng.percent(50));
        let (mut pointers, mut sum) = (base, None);
        for axis in self.rng.order(shape.rank()) {
            let line = if wide { self.widen(lines[axis]) } else { lines[axis] };
            let line = self.along(line, axis, shape.rank());
            let term =
                if strides[axis] == 1 && self.rng.percent(70) { line } else { self.with(Mul, line, strides[axis]) };
            if summed {
                let term = self.broadcast(term, shape);
                sum = Some(sum.map_or(term, |sum| self.commuted(Add, sum, term)));
            } else {
                pointers = self.advance(pointers, term, elem);
            }
        }
        match sum {
            Some(sum) if self.odd() => {
                let sum =
                    if self.rng.percent(80) { self.widen(sum) } else { self.b.resize(Cast::SExt, sum, Elem::I16) };
                self.advance(pointers, sum, elem)
            }
            Some(sum) => self.advance(pointers, sum, elem),
            None => pointers,
        }
    }

    pub(super) fn place(&mut self, mut base: Value, elem: Elem, shape: Shape, lanes: Lanes) -> Place {
        if shape.rank() > 0 && self.odd() && self.rng.percent(40) {
            let dims = self.regrouped(shape);
            let Place { pointers, mask } = self.place(base, elem, Shape::new(&dims), lanes);
            return Place { pointers: self.reshape(pointers, &shape.dims()), mask: self.reshape(mask, &shape.dims()) };
        }
        let (strides, outermost) = self.strides(shape, lanes);
        let by_rows = lanes != Lanes::Distinct && (shape.rank() == 0 || self.rng.percent(40));
        if by_rows {
            let extent = strides.get(outermost).map_or(1, |stride| stride.abs() * i64::from(shape.dim(outermost)));
            let (program, padding) = (self.program(), self.rng.pick(&[0, 0, 3]));
            let start = self.with(Mul, program, extent + padding);
            base = self.advance(base, start, elem);
        }
        let (mut coordinates, mut lines) = (vec![], vec![]);
        for axis in 0..shape.rank() {
            let lanes = if lanes == Lanes::Tiled && (by_rows || axis != outermost) { Lanes::Distinct } else { lanes };
            let coordinate = self.coordinate(shape.dim(axis), lanes);
            let bent = self.odd() || self.rng.percent(8);
            lines.push(if bent { self.bend(coordinate.line, lanes) } else { coordinate.line });
            coordinates.push(coordinate);
        }
        let mut pointers = self.address(base, elem, shape, &lines, &strides);
        if self.odd() {
            pointers = self.disguise(pointers, elem, lanes);
        }
        Place { pointers, mask: self.mask(shape, &coordinates) }
    }

    /// This program's tile of a matrix that a grid of two axes covers.
    pub(super) fn grid_place(&mut self, base: Value, elem: Elem, shape: Shape) -> Place {
        let (ids, inner) = (self.rng.order(2), self.rng.pick(&[1, 1, 1, 0]));
        let coordinates = [0, 1].map(|axis| {
            let (id, size) = (self.b.op(TileOp::ProgramId(ids[axis] as u8), &[], Elem::I32), shape.dim(axis));
            let (start, iota) = (self.b.binary_int(Mul, id, size.into()), self.iota(size));
            let start = self.broadcast(start, Shape::new(&[size]));
            Coordinate { line: self.commuted(Add, start, iota), near: (size * (self.grid[ids[axis]] - 1)).into() }
        });
        let width = i64::from(shape.dim(inner) * self.grid[ids[inner]]) + self.rng.pick(&[0, 0, 3]);
        let strides = [0, 1].map(|axis| if axis == inner { 1 } else { width });
        let pointers = self.address(base, elem, shape, &coordinates.map(|coordinate| coordinate.line), &strides);
        Place { pointers, mask: self.mask(shape, &coordinates) }
    }

    /// Hides the structure of a tile of pointers.
    fn disguise(&mut self, pointers: Value, elem: Elem, lanes: Lanes) -> Value {
        let shape = self.b.ty(pointers).shape;
        match self.rng.below(if lanes == Lanes::Free { 5 } else { 1 }) {
            0 => {
                let words = self.b.cast(Cast::Bitcast, pointers, Elem::I64);
                let moved = self.with(Add, words, elem.bytes().into());
                self.b.cast(Cast::Bitcast, moved, Elem::Ptr)
            }
            1 => {
                let index = self.rng.pick(&[Elem::I8, Elem::I32, Elem::I64]);
                let offsets = self.value(Want::small(index, shape));
                self.advance(pointers, offsets, elem)
            }
            kind => {
                let step = self.scalar(Elem::I32, 9);
                let other = self.advance(pointers, step, elem);
                let condition = self.value(Want::any(Elem::I1, if kind == 2 { shape } else { Shape::SCALAR }));
                if kind == 4 {
                    return self.branch(condition, |_, taken| vec![if taken { pointers } else { other }])[0];
                }
                let condition = self.broadcast(condition, shape);
                self.b.select(condition, pointers, other)
            }
        }
    }

    /// The start of this program's own part of a buffer.
    pub(super) fn private(&mut self, base: Value, elem: Elem) -> Value {
        let program = self.program();
        let start = self.b.binary_int(Mul, program, PRIVATE_SPAN);
        self.advance(base, start, elem)
    }

    /// This program's part of the memory that is both read and written.
    pub(super) fn work_base(&mut self, elem: Elem) -> Value {
        if self.work.iter().all(|&(_, known)| known != elem) {
            let shared = self.new_buffer(elem, false);
            for first in [true, false] {
                let buffer = if self.aliased || first { shared } else { self.new_buffer(elem, false) };
                let index = if first { 0 } else { self.rng.pick(&[0, 0, 1, -1, 3, 16, -40, 5000]) };
                let pointer = self.new_param(Elem::Ptr, Argument::Pointer(buffer, index));
                self.work.push((pointer, elem));
            }
        }
        let bases: Vec<Value> = self.work.iter().filter(|work| work.1 == elem).map(|work| work.0).collect();
        let base = bases[usize::from(self.rng.percent(if self.aliased { 50 } else { 15 }))];
        self.private(base, elem)
    }

    /// Layouts in that memory recur, often a few elements apart or through another parameter, so that accesses overlap.
    pub(super) fn work_place(&mut self, elem: Elem, shape: Shape) -> Place {
        let mut base = self.work_base(elem);
        let shift = self.rng.pick(&[0, 0, 0, 0, 1, -1, 2, 8, -17, shape.size().into()]);
        let (shift, early) = (self.scalar(Elem::I32, shift), self.rng.percent(50));
        if early {
            base = self.advance(base, shift, elem);
        }
        let layout = Rng(self.layouts[usize::from(self.rng.percent(20))]);
        let outer = std::mem::replace(&mut self.rng, layout);
        let place = self.place(base, elem, shape, Lanes::Distinct);
        self.rng = outer;
        if early { place } else { Place { pointers: self.advance(place.pointers, shift, elem), ..place } }
    }

    pub(super) fn load_from(&mut self, place: Place, want: Want) -> Value {
        let other = match self.rng.below(10) {
            0..5 => self.b.constant(want.ty, 0),
            5 if want.ty.elem.is_float() && !want.small => self.b.float(want.ty, f64::NEG_INFINITY),
            6 if self.odd() => self.value(want),
            _ => self.literal(want),
        };
        let volatile = self.odd() && self.rng.percent(10);
        self.b.op(TileOp::Load { volatile }, &[place.pointers, place.mask, other], want.ty)
    }

    pub(super) fn load(&mut self, want: Want) -> Value {
        let Type { elem, shape } = want.ty;
        let reworks = self.aliased || self.work.iter().any(|work| work.1 == elem);
        let place = if !want.small && self.rng.percent(if reworks { 60 } else { 15 }) {
            self.work_place(elem, shape)
        } else {
            let base = self.new_pointer(elem, want.small);
            self.place(base, elem, shape, Lanes::Free)
        };
        self.load_from(place, want)
    }
}
