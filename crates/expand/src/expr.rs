//! Lets formulas be written as formulas: a value that knows its builder, with Rust's operators.

use std::cell::{RefCell, RefMut};
use std::ops;

use oarlock_abi::Level;
use oarlock_ir::{Binary, Builder, Cast, Compare, Elem, LoopOp, Native, Op, Pointwise, Type, Unary, Value};

/// Where expressions are built.
pub struct Site {
    pub builder: RefCell<Builder>,
    pub machine: Level,
}

/// Operators pick the float or the integer operation by the element type. `>>` fills with zeros.
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    pub site: &'a Site,
    pub value: Value,
}

/// An expression, or a number that takes the type of the expression beside it. An integer gives bits.
pub trait Operand<'a>: Copy {
    fn like(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Operand<'a> for Expr<'a> {
    fn like(self, _: Expr<'a>) -> Expr<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn like(self, other: Expr<'a>) -> Expr<'a> {
        let ty = other.ty();
        debug_assert!(matches!(ty.elem, Elem::F32 | Elem::F64));
        other.build(|b| b.float(ty, self))
    }
}

impl<'a> Operand<'a> for i64 {
    fn like(self, other: Expr<'a>) -> Expr<'a> {
        let ty = other.ty();
        other.build(|b| b.int(ty, self))
    }
}

impl<'a> Expr<'a> {
    pub fn builder(self) -> RefMut<'a, Builder> {
        self.site.builder.borrow_mut()
    }

    pub fn with(self, value: Value) -> Expr<'a> {
        Expr { value, ..self }
    }

    pub fn build(self, build: impl FnOnce(&mut Builder) -> Value) -> Expr<'a> {
        self.with(build(&mut self.builder()))
    }

    pub fn machine(self) -> Level {
        self.site.machine
    }

    pub fn ty(self) -> Type {
        self.builder().ty(self.value)
    }

    pub fn elem(self) -> Elem {
        self.ty().elem
    }

    pub fn constant_bits(self) -> Option<u64> {
        self.builder().bits_of(self.value)
    }

    /// An op on this and further operands, with as many lanes as this.
    pub fn apply(self, op: impl Into<Op>, others: &[Expr<'a>], result: Elem) -> Expr<'a> {
        let operands: Vec<Value> = [self].iter().chain(others).map(|operand| operand.value).collect();
        let ty = self.ty().with_elem(result);
        self.build(|b| b.op(op, &operands, ty))
    }

    pub fn native(self, op: Native, others: &[Expr<'a>]) -> Expr<'a> {
        self.apply(LoopOp::Native(op), others, self.elem())
    }

    pub fn unary(self, op: Unary) -> Expr<'a> {
        self.apply(Pointwise::Unary(op), &[], self.elem())
    }

    pub fn binary(self, op: Binary, other: impl Operand<'a>) -> Expr<'a> {
        self.apply(Pointwise::Binary(op), &[other.like(self)], self.elem())
    }

    fn compare(self, int: Compare, float: Compare, other: impl Operand<'a>) -> Expr<'a> {
        self.apply(Pointwise::Compare(if self.elem().is_float() { float } else { int }), &[other.like(self)], Elem::I1)
    }

    pub fn eq(self, other: impl Operand<'a>) -> Expr<'a> {
        self.compare(Compare::Eq, Compare::FEq, other)
    }

    /// Integers compare as signed.
    pub fn lt(self, other: impl Operand<'a>) -> Expr<'a> {
        self.compare(Compare::SLt, Compare::FLt, other)
    }

    pub fn gt(self, other: impl Operand<'a>) -> Expr<'a> {
        other.like(self).lt(self)
    }

    pub fn is_nan(self) -> Expr<'a> {
        self.apply(Pointwise::Compare(Compare::FUnordered), &[self], Elem::I1)
    }

    /// `replacement` where `condition` holds, and this elsewhere.
    pub fn unless(self, condition: Expr<'a>, replacement: impl Operand<'a>) -> Expr<'a> {
        condition.apply(Pointwise::Select, &[replacement.like(self), self], self.elem())
    }

    /// These two keep a NaN, in one instruction.
    pub fn at_most(self, limit: impl Operand<'a>) -> Expr<'a> {
        if self.machine() == Level::Neon {
            self.binary(Binary::FMinimum, limit)
        } else {
            self.unless(self.gt(limit), limit)
        }
    }

    pub fn at_least(self, limit: impl Operand<'a>) -> Expr<'a> {
        if self.machine() == Level::Neon {
            self.binary(Binary::FMaximum, limit)
        } else {
            self.unless(self.lt(limit), limit)
        }
    }

    pub fn cast(self, op: Cast, to: Elem) -> Expr<'a> {
        self.apply(Pointwise::Cast(op), &[], to)
    }

    pub fn bits(self) -> Expr<'a> {
        self.cast(Cast::Bitcast, self.elem().as_int())
    }

    pub fn bits_as(self, to: Elem) -> Expr<'a> {
        self.cast(Cast::Bitcast, to)
    }

    /// Between `f32` and `f64`.
    pub fn to(self, to: Elem) -> Expr<'a> {
        self.cast(Cast::Float, to)
    }

    pub fn abs(self) -> Expr<'a> {
        self.unary(Unary::FAbs)
    }

    pub fn sqrt(self) -> Expr<'a> {
        self.unary(Unary::Sqrt)
    }

    /// The sign bit alone, as an integer.
    pub fn sign(self) -> Expr<'a> {
        self.bits() & (1_i64 << (self.elem().bits() - 1))
    }

    /// Negates this where `other` has its sign bit set.
    pub fn times_sign_of(self, other: Expr<'a>) -> Expr<'a> {
        (self.bits() ^ other.sign()).bits_as(self.elem())
    }

    /// `self * factor + term`, fused where the machine can.
    pub fn mul_add(self, factor: impl Operand<'a>, term: impl Operand<'a>) -> Expr<'a> {
        self.apply(Pointwise::MulAdd, &[factor.like(self), term.like(self)], self.elem())
    }

    /// `self * factor + term`, rounded once.
    pub fn fma(self, factor: impl Operand<'a>, term: impl Operand<'a>) -> Expr<'a> {
        self.apply(Pointwise::Fma, &[factor.like(self), term.like(self)], self.elem())
    }

    /// The rounded product, and what the rounding lost. As an `fma`, it cannot fuse with a later addition.
    pub fn exact_product(self, factor: impl Operand<'a>) -> [Expr<'a>; 2] {
        let product = self.fma(factor, 0.0);
        [product, self.fma(factor, -product)]
    }

    /// The same for a sum with a term of no larger exponent.
    pub fn exact_sum(self, smaller: Expr<'a>) -> [Expr<'a>; 2] {
        let sum = self + smaller;
        [sum, (self - sum) + smaller]
    }

    /// Whichever of two constants is meant for this type.
    pub fn by_width<T>(self, single: T, double: T) -> T {
        if self.elem() == Elem::F32 { single } else { double }
    }

    /// By Horner's rule, lowest coefficient first.
    pub fn polynomial(self, coefficients: &[f64]) -> Expr<'a> {
        let terms = coefficients.iter().rev().map(|coefficient| coefficient.like(self));
        terms.reduce(|sum, term| sum.mul_add(self, term)).expect("a polynomial has a term")
    }

    /// Builds `rare` for when any lane of this condition is set, and `usual` otherwise.
    pub fn if_any(self, rare: impl Fn() -> Expr<'a>, usual: impl Fn() -> Expr<'a>) -> Expr<'a> {
        let any = self.build(|b| b.op(LoopOp::Any, &[self.value], Elem::I1)).native(Native::Rarely, &[]);
        let regions = [&rare as &dyn Fn() -> Expr<'a>, &usual].map(|arm| {
            self.builder().open(&[]);
            let result = arm();
            self.builder().close(vec![result.value])
        });
        self.build(|b| b.push(Op::If, &[any.value], &b.types(&regions[0].yields), regions.into())[0])
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $int:ident $float:ident;)+) => {$(
        impl<'a, T: Operand<'a>> ops::$name<T> for Expr<'a> {
            type Output = Expr<'a>;

            fn $method(self, other: T) -> Expr<'a> {
                self.binary(if self.elem().is_float() { Binary::$float } else { Binary::$int }, other)
            }
        }
    )+};
}

operators! {
    Add add Add FAdd;
    Sub sub Sub FSub;
    Mul mul Mul FMul;
    Div div SDiv FDiv;
    BitAnd bitand And And;
    BitOr bitor Or Or;
    BitXor bitxor Xor Xor;
    Shl shl Shl Shl;
    Shr shr LShr LShr;
}

impl<'a> ops::Neg for Expr<'a> {
    type Output = Expr<'a>;

    fn neg(self) -> Expr<'a> {
        if self.elem().is_float() { self.unary(Unary::FNeg) } else { 0.like(self) - self }
    }
}

impl<'a> ops::Not for Expr<'a> {
    type Output = Expr<'a>;

    fn not(self) -> Expr<'a> {
        self ^ -1
    }
}
