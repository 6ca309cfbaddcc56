//! Exponentials, and the functions made from them. Each splits its argument as `n ln 2 + r` with a small `r`.

use std::f64::consts::{LN_2, LN_10, LOG2_E};

use oarlock_ir::Elem::{F32, F64};
use oarlock_ir::Native;

use super::coefficients::{ERF, ERF_F64, ERF_TAIL_F64, ERFC_F64, EXP, EXP_F64, EXP2, EXP2_FRACTION, EXPM1, EXPM1_F64};
use crate::expr::{Expr, Operand};
use crate::format::{Format, power_of_two};

/// `ln 2` in two parts. The first is short enough that its product with any `n` is exact.
const LN_2_PARTS: [f64; 2] = [0.693145751953125, 1.4286068203094173e-6];
pub const LN_2_PARTS_F64: [f64; 2] = [0.6931471803691238, 1.9082149292705877e-10];

/// A result near the ends of the range is made `2^HEADROOM` nearer to 1, and scaled by a last multiplication.
const HEADROOM: i64 = 64;

/// An integer `n`, held also as the bits of `2^n`, which are right only while that is a normal number.
#[derive(Clone, Copy)]
struct Exponent<'a> {
    n: Expr<'a>,
    /// The bits of `2^(n + offset)`.
    power: Expr<'a>,
}

impl<'a> Exponent<'a> {
    /// The integer nearest to `x * factor`.
    fn nearest(x: Expr<'a>, factor: f64, offset: i64) -> Exponent<'a> {
        let format = Format::of(x.elem());
        let rounder = format.rounder() + (format.bias + offset) as f64;
        let sum = if factor == 1.0 { x + rounder } else { x.mul_add(factor, rounder) };
        Exponent { n: sum - rounder, power: sum.bits() << format.mantissa }
    }

    /// `x - n ln 2`.
    fn remainder(self, x: Expr<'a>) -> Expr<'a> {
        let parts = x.by_width(LN_2_PARTS, LN_2_PARTS_F64);
        parts.into_iter().fold(x, |rest, part| self.n.mul_add(-part, rest))
    }
}

/// `2^(x * log2_base)`, given what that is once `2^n` is divided out.
fn exponential<'a>(x: Expr<'a>, log2_base: f64, reduced: impl Fn(Expr<'a>, Exponent<'a>) -> Expr<'a>) -> Expr<'a> {
    let (elem, format) = (x.elem(), Format::of(x.elem()));
    let x = x.at_most((format.bias + 2) as f64 / log2_base);
    if x.machine().is_avx512() {
        let exponent = Exponent::nearest(x, log2_base, 0);
        let vanishes = x.lt(-(format.bias + format.mantissa + 1) as f64 / log2_base);
        return reduced(x, exponent).native(Native::Scale, &[exponent.n]).unless(vanishes, 0.0);
    }
    // At this limit the first factor is 0, so that -inf never underflows, which is slow on some machines.
    let last = power_of_two(HEADROOM).like(x).unless(x.bits().lt(0), power_of_two(-HEADROOM));
    let x = x.at_least(-(format.bias + HEADROOM) as f64 / log2_base);
    let exponent = Exponent::nearest(x, log2_base, format.bias);
    reduced(x, exponent) * (exponent.power - last.bits()).bits_as(elem) * last
}

fn exp_near_zero(r: Expr) -> Expr {
    r.polynomial(r.by_width(EXP, EXP_F64)).mul_add(r, 1.0)
}

pub fn exp(x: Expr) -> Expr {
    exponential(x, LOG2_E, |x, exponent| exp_near_zero(exponent.remainder(x)))
}

/// `exp(x + low)`, where `low` is tiny beside `x`.
pub fn long_exp<'a>([x, low]: [Expr<'a>; 2]) -> Expr<'a> {
    exponential(x, LOG2_E, |x, exponent| exp_near_zero(exponent.remainder(x) + low))
}

pub fn exp2(x: Expr) -> Expr {
    if x.elem() == F64 {
        return exponential(x, 1.0, |x, exponent| exp_near_zero((x - exponent.n) * LN_2));
    }
    if x.machine().is_avx512() {
        let r = x.native(Native::Fraction, &[]);
        return r.polynomial(EXP2_FRACTION).mul_add(r, 1.0).native(Native::Scale, &[x]);
    }
    exponential(x, 1.0, |x, exponent| {
        let r = x - exponent.n;
        r.polynomial(EXP2).mul_add(r, 1.0)
    })
}

pub fn exp10(x: Expr) -> Expr {
    exp(x.to(F64) * LN_10).to(F32)
}

/// `2^scale * expm1(x)`, for an `x` where `2^scale * exp(x)` is normal or overflows only just.
fn scaled_expm1(x: Expr, scale: i64) -> Expr {
    let exponent = Exponent::nearest(x, LOG2_E, scale);
    let (r, power) = (exponent.remainder(x), exponent.power.bits_as(x.elem()));
    (r * r).mul_add(r.polynomial(x.by_width(EXPM1, EXPM1_F64)), r).mul_add(power, power - power_of_two(scale))
}

/// Takes `x` itself where the function is that close to it, which keeps -0 and the last bits of a subnormal.
fn or_identity<'a>(result: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    result.unless(x.abs().lt(power_of_two(x.by_width(-25, -54))), x)
}

pub fn expm1(x: Expr) -> Expr {
    or_identity(scaled_expm1(x.at_least(x.by_width(-20.0, -40.0)).at_most(x.by_width(89.0, 710.0)), -1) * 2.0, x)
}

/// A quarter of `expm1(|x|)` is finite wherever the hyperbolic functions are.
fn quarter_expm1(x: Expr) -> Expr {
    scaled_expm1(x.abs().at_most(x.by_width(89.5, 710.6)), -2)
}

pub fn sinh(x: Expr) -> Expr {
    let quarter = quarter_expm1(x);
    or_identity(((quarter + quarter / quarter.mul_add(4.0, 1.0)) * 2.0).times_sign_of(x), x)
}

pub fn cosh(x: Expr) -> Expr {
    let half_exp = quarter_expm1(x).mul_add(2.0, 0.5);
    half_exp + 0.25.like(x) / half_exp
}

pub fn tanh(x: Expr) -> Expr {
    let grown = scaled_expm1(x.abs().at_most(x.by_width(10.0, 20.0)) * 2.0, 0);
    (grown / (grown + 2.0)).times_sign_of(x)
}

pub fn erf(x: Expr) -> Expr {
    if x.elem() == F64 {
        let a = x.abs().at_most(6.0);
        let tail = exp(-(a * a)) * ((a - 3.0) / (a + 3.0)).polynomial(ERF_TAIL_F64);
        return (1.0.like(a) - tail).unless(a.lt(1.0), a.mul_add((a * a).polynomial(ERF_F64), a)).times_sign_of(x);
    }
    let a = x.abs().at_most(4.0);
    scaled_expm1(-a.mul_add(a.polynomial(ERF), a), 0).abs().times_sign_of(x)
}

pub fn erfc(x: Expr) -> Expr {
    let a = x.abs().at_most(10.5).to(F64);
    let t = 1.0.like(a) / (a + 2.0);
    let tail = exp(-(a * a)) * t * t.polynomial(ERFC_F64);
    tail.unless(x.lt(0.0), 2.0.like(a) - tail).to(F32)
}
