//! Values of a wanted type: leaves, arithmetic, conversions and views.

use oarlock_ir::{
    Binary, Binary::*, Cast, Compare, Control, Elem, MathFn, Pointwise, Shape, TileOp, Type, Unary, Value,
};

use super::addresses::Lanes;
use super::{Generator, Want};
use crate::case::SMALL;

const INT_OPS: &[Binary] = &[
    Add, Add, Add, Sub, Sub, Mul, Mul, SDiv, UDiv, SRem, URem, And, Or, Xor, Xor, Shl, LShr, AShr, SMin, SMax, UMin,
    UMax, UMulHigh,
];

const FLOAT_OPS: &[Binary] = &[FAdd, FAdd, FAdd, FSub, FSub, FMul, FMul, FDiv, FMinNum, FMaxNum, FMinimum, FMaximum];

/// Triton only converts and moves 8-bit floats.
pub fn computes(elem: Elem) -> bool {
    elem.is_int() || elem.bits() > 8
}

impl Generator {
    /// A value that is in scope already.
    pub(super) fn known(&mut self, want: Want) -> Option<Value> {
        let fits = |&(_, known): &(Value, Want)| known.ty == want.ty && (known.small || !want.small);
        let candidates: Vec<Value> = self.pool.iter().filter(|entry| fits(entry)).map(|entry| entry.0).collect();
        self.rng.recent(&candidates)
    }

    pub(super) fn value(&mut self, want: Want) -> Value {
        let reuse = if self.budget > 0 && want.ty.elem != Elem::I1 { 25 } else { 60 };
        if let Some(value) = self.known(want).filter(|_| self.rng.percent(reuse)) {
            return value;
        }
        self.budget -= 1;
        let value = if self.budget < 0 || self.rng.percent(20) { self.leaf(want) } else { self.compound(want) };
        self.pool.push((value, want));
        value
    }

    fn leaf(&mut self, want: Want) -> Value {
        let Type { elem, shape } = want.ty;
        let alike: Vec<_> = self.pool.iter().filter(|entry| entry.1.ty.shape == shape).map(|entry| entry.0).collect();
        match self.rng.below(20) {
            0..4 if !alike.is_empty() => {
                let known = self.rng.pick(&alike);
                self.convert(known, want)
            }
            _ if self.budget < -12 => self.literal(want),
            0..12 if elem == Elem::I1 && shape.rank() > 0 => self.free_mask(shape),
            _ if elem == Elem::I1 => self.comparison(shape),
            4 | 5 => self.literal(want),
            6 | 7 => {
                let index = self.index(shape);
                self.convert(index, want)
            }
            _ => self.load(want),
        }
    }

    fn index(&mut self, shape: Shape) -> Value {
        if shape.rank() == 0 {
            return self.rng.recent(&self.iterations).unwrap_or_else(|| self.program());
        }
        let axis = self.rng.below(shape.rank());
        let mut line = self.coordinate(shape.dim(axis), Lanes::Free).line;
        if self.odd() {
            line = self.mangle(line);
        }
        self.spread(line, axis, shape)
    }

    fn compound(&mut self, want: Want) -> Value {
        let Type { elem, shape } = want.ty;
        match self.rng.below(40) {
            0..7 => self.view(want),
            7..10 => {
                let (condition, a, b) = (self.value(Want::any(Elem::I1, shape)), self.value(want), self.value(want));
                self.b.select(condition, a, b)
            }
            10 if shape.rank() > 0 => self.gather(want),
            11 => self.branches(&[want])[0],
            12..15 => {
                let from = self.elem();
                let source = self.value(want.of(from));
                self.convert(source, Want { small: false, ..want })
            }
            _ if want.small && self.rng.percent(60) => self.leaf(want),
            _ if want.small || !computes(elem) => {
                let from = self.rng.pick(&[Elem::F32, Elem::I32]);
                let source = self.compound(Want::any(from, shape));
                self.convert(source, want)
            }
            15..20 => self.reduction(want.ty),
            20 | 21 if shape.rank() > 0 => self.scan(want.ty),
            22..26 if (2..=3).contains(&shape.rank()) => {
                let product = self.dot(shape);
                self.convert(product, want)
            }
            22 if shape.rank() == 1 => self.histogram(want),
            26 => self.for_each_lane(want),
            27 => self.loop_over(&[want])[0],
            _ if elem == Elem::I1 && self.rng.percent(60) => self.comparison(shape),
            28..32 if elem != Elem::I1 => self.unary(want),
            _ => {
                let a = self.value(want);
                self.combine(a)
            }
        }
    }

    /// `a op b`, for some `b` of the same type.
    pub(super) fn combine(&mut self, a: Value) -> Value {
        let want = Want { ty: self.b.ty(a), small: false };
        let b = self.value(want);
        self.arithmetic(a, b)
    }

    pub(super) fn arithmetic(&mut self, a: Value, b: Value) -> Value {
        let ty = self.b.ty(a);
        let op = match ty.elem {
            Elem::I1 => self.rng.pick(&[And, Or, Xor]),
            elem if elem.is_int() => self.rng.pick(INT_OPS),
            elem if computes(elem) => self.rng.pick(FLOAT_OPS),
            _ => return self.rng.pick(&[a, b]),
        };
        let (a, b) = match op {
            // An exact product gives one answer whether or not it is fused with a sum.
            FMul if self.contract => {
                (self.convert(a, Want { ty, small: true }), self.convert(b, Want { ty, small: true }))
            }
            // Adding zero hides the sign of a zero.
            FDiv => (a, self.b.binary_int(FAdd, b, 0)),
            Shl | LShr | AShr if self.rng.percent(70) => (a, self.b.binary_int(And, b, 7)),
            _ => (a, b),
        };
        self.b.binary(op, a, b)
    }

    fn unary(&mut self, want: Want) -> Value {
        use Unary::*;
        let ty = want.ty;
        match self.rng.below(10) {
            0 | 1 => self.bitcast(ty),
            2 if ty.elem.is_float() => {
                let operands = [self.value(want), self.value(want), self.value(want)];
                self.b.op(Pointwise::Fma, &operands, ty)
            }
            3..6 if ty.elem.is_float() => {
                // No such function of a small integer lies near a half, so rounding hides the error of its method.
                let function =
                    self.rng.pick(&[MathFn::Exp, MathFn::Exp, MathFn::Sin, MathFn::Tanh, MathFn::Erf, MathFn::Cosh]);
                let small = self.value(Want::small(if ty.elem == Elem::F64 { ty.elem } else { Elem::F32 }, ty.shape));
                let close = self.b.op(Pointwise::Math(function), &[small], self.b.ty(small));
                let exact = self.b.unary(RoundEven, close);
                self.convert(exact, want)
            }
            _ => {
                let floats = [FNeg, FAbs, Sqrt, Floor, Ceil, Trunc, RoundEven];
                let ints = [Abs, LeadingZeros, TrailingZeros, CountOnes, ReverseBits];
                let (op, a) = (self.rng.pick(if ty.elem.is_float() { &floats[..] } else { &ints }), self.value(want));
                self.b.unary(op, a)
            }
        }
    }

    /// Between integers and floats, with zeros and NaNs replaced on the float side.
    fn bitcast(&mut self, ty: Type) -> Value {
        let floats = [Elem::F8E5M2, Elem::F16, Elem::F32, Elem::F64];
        let float = floats.into_iter().find(|float| float.bits() == ty.elem.bits()).unwrap_or(ty.elem);
        let float = if ty.elem.is_float() { ty.elem } else { float };
        let source = self.value(Want::any(if ty.elem.is_float() { float.as_int() } else { float }, ty.shape));
        let floats = self.b.cast(Cast::Bitcast, source, float);
        let wide = if computes(float) { floats } else { self.b.cast(Cast::Float, floats, Elem::F32) };
        let (size, zero) = (self.b.unary(Unary::FAbs, wide), self.b.int(self.b.ty(wide), 0));
        let (plain, zero) = (self.b.compare(Compare::FLt, zero, size), self.b.int(self.b.ty(floats), 0));
        let floats = self.b.select(plain, floats, zero);
        self.b.cast(Cast::Bitcast, floats, ty.elem)
    }

    fn comparison(&mut self, shape: Shape) -> Value {
        let elem = Some(self.elem()).filter(|&elem| computes(elem)).unwrap_or(Elem::I32);
        let want = Want { small: self.rng.percent(50), ..Want::any(elem, shape) };
        let a = self.value(want);
        let b = if self.rng.percent(50) { self.literal(want) } else { self.value(want) };
        self.compared(a, b)
    }

    pub(super) fn compared(&mut self, a: Value, b: Value) -> Value {
        use Compare::*;
        let ops = if self.b.ty(a).elem.is_float() {
            [FLt, FLt, FLe, FLe, FEq, FUnordered]
        } else {
            [SLt, SLt, SLt, SLt, ULt, Eq]
        };
        self.b.compare(self.rng.pick(&ops), a, b)
    }

    /// Gives a value another element type. One that is small stays so, and any is made small if that is wanted.
    pub(super) fn convert(&mut self, value: Value, want: Want) -> Value {
        let (from, to) = (self.b.ty(value).elem, want.ty.elem);
        if want.small {
            let whole = self.convert(value, Want::any(Elem::I32, want.ty.shape));
            let small = self.b.binary_int(SRem, whole, SMALL + 1);
            return self.convert(small, Want { small: false, ..want });
        }
        match (from.is_float(), to.is_float()) {
            _ if from == to => value,
            (true, true) => self.b.cast(Cast::Float, value, to),
            (true, false) if !computes(from) || to == Elem::I1 => {
                let single = self.b.cast(Cast::Float, value, Elem::F32);
                let whole = self.b.cast(Cast::FloatToSigned, single, Elem::I32);
                self.convert(whole, want)
            }
            (true, false) => self.b.cast(Cast::FloatToSigned, value, to),
            (false, true) if !computes(to) => {
                let single = self.b.cast(Cast::SignedToFloat, value, Elem::F32);
                self.b.cast(Cast::Float, single, to)
            }
            (false, true) => {
                self.b.cast(if from == Elem::I1 { Cast::UnsignedToFloat } else { Cast::SignedToFloat }, value, to)
            }
            (false, false) => self.b.resize(if from == Elem::I1 { Cast::ZExt } else { Cast::SExt }, value, to),
        }
    }

    /// Other dimensions with the same number of elements.
    pub(super) fn regrouped(&mut self, shape: Shape) -> Vec<u32> {
        let mut dims = vec![1; self.rng.between(1, 4) as usize];
        for _ in 0..shape.index_bits() {
            let axis = self.rng.below(dims.len());
            dims[axis] *= 2;
        }
        dims
    }

    fn view(&mut self, want: Want) -> Value {
        let (shape, mut dims) = (want.ty.shape, want.ty.shape.dims());
        match self.rng.below(10) {
            0..4 if shape.rank() > 0 => {
                // A row, a column or a scalar, as it comes back from a reduction.
                let axis = self.rng.below(shape.rank());
                let source = self.value(want.shaped(&shape.without(axis).dims()));
                dims[axis] = 1;
                let laid = self.reshape(source, &dims);
                self.broadcast(laid, shape)
            }
            4..6 if shape.rank() > 1 => {
                let order = self.rng.order(shape.rank());
                order.iter().enumerate().for_each(|(axis, &from)| dims[from] = shape.dim(axis));
                let source = self.value(want.shaped(&dims));
                self.permute(source, &order)
            }
            6 if shape.size() > 1 => {
                let mut half =
                    if dims.last() == Some(&2) { dims[..dims.len() - 1].to_vec() } else { vec![shape.size() / 2] };
                let halves = [self.value(want.shaped(&half)), self.value(want.shaped(&half))];
                half.push(2);
                let joined = self.b.op(TileOp::Join, &halves, want.shaped(&half).ty);
                self.reshape(joined, &dims)
            }
            7 if shape.size() <= 4096 => {
                let pairs = self.value(want.shaped(&[&dims[..], &[2]].concat()));
                let halves = self.b.push(TileOp::Split.into(), &[pairs], &[want.ty; 2], vec![]);
                self.pool.extend(halves.iter().map(|&half| (half, want)));
                self.rng.pick(&halves)
            }
            _ => {
                let other = self.regrouped(shape);
                let source = self.value(want.shaped(&other));
                self.reshape(source, &dims)
            }
        }
    }

    fn gather(&mut self, want: Want) -> Value {
        let (shape, mut dims) = (want.ty.shape, want.ty.shape.dims());
        let axis = self.rng.below(shape.rank());
        if self.rng.percent(50) {
            dims[axis] = self.extra_dim(shape.without(axis));
        }
        let index = self.rng.pick(&[Elem::I32, Elem::I32, Elem::I64, Elem::I16]);
        let operands = [self.value(want.shaped(&dims)), self.value(Want::any(index, shape))];
        self.b.op(TileOp::Gather { axis: axis as u8 }, &operands, want.ty)
    }

    fn histogram(&mut self, want: Want) -> Value {
        let shape = Shape::new(&[self.extra_dim(Shape::SCALAR)]);
        let small = self.rng.percent(50);
        let operands = [self.value(Want { small, ..Want::any(Elem::I32, shape) }), self.free_mask(shape)];
        let counts = self.b.op(TileOp::Histogram, &operands, want.ty.with_elem(Elem::I32));
        self.convert(counts, want)
    }

    fn for_each_lane(&mut self, want: Want) -> Value {
        let tiles = [self.value(want), self.value(want), self.value(want.of(Elem::I1))];
        let lane = self.b.open(&[want.ty.elem.into(), want.ty.elem.into(), Elem::I1.into()]);
        let result =
            self.branch(lane[2], |this, taken| vec![if taken { this.arithmetic(lane[0], lane[1]) } else { lane[1] }]);
        let region = self.b.close(vec![result[0], lane[0]]);
        self.b.push(TileOp::ForEachLane.into(), &tiles, &[want.ty; 2], vec![region])[0]
    }
}
