//! Powers, roots and remainders. Most compute an `f32` in `f64`, where it can neither overflow nor lose bits.

use oarlock_ir::Elem::{F32, F64, I64};
use oarlock_ir::{Binary, Cast, Native, Unary};

use super::exponential::{exp, long_exp};
use super::logarithm::{log, long_log};
use crate::arithmetic::round;
use crate::expr::{Expr, Operand};
use crate::format::{Format, power_of_two};

pub fn rsqrt(x: Expr) -> Expr {
    if x.elem() == F64 || !x.machine().is_avx512() {
        return 1.0.like(x) / x.sqrt();
    }
    // One step of Newton's method. It gives NaN at 0 and infinity, where the estimate is exact.
    let estimate = x.native(Native::RsqrtEstimate, &[]);
    let shortfall = (-(x * estimate)).mul_add(estimate, 1.0);
    (estimate * 0.5).mul_add(shortfall, estimate).unless(shortfall.is_nan(), estimate)
}

pub fn pow<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    match y.constant_bits().map(|bits| y.by_width(f32::from_bits(bits as u32).into(), f64::from_bits(bits))) {
        Some(small @ (2.0 | 3.0)) => repeated_product(x, small as u64),
        _ => general(x, y.to(F64)),
    }
}

pub fn powi<'a>(x: Expr<'a>, n: Expr<'a>) -> Expr<'a> {
    match n.constant_bits() {
        Some(small @ (2 | 3)) => repeated_product(x, small),
        _ => general(x, n.cast(Cast::SignedToFloat, F64)),
    }
}

fn repeated_product(x: Expr, count: u64) -> Expr {
    (1..count).fold(x, |product, _| product * x)
}

/// Rounds to an integer on any machine.
fn whole(op: Unary, x: Expr) -> Expr {
    round(op, x).unwrap_or_else(|| x.unary(op))
}

fn is_integer(x: Expr) -> Expr {
    whole(Unary::RoundEven, x).eq(x)
}

/// `y` is an `f64`.
fn general<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let magnitude = if x.elem() == F32 {
        exp(log(x.abs().to(F64)) * y).to(F32)
    } else {
        let [log, log_low] = long_log(x.abs());
        let [high, low] = log.exact_product(y);
        // Beyond the range of `exp` the low part may be large, or NaN.
        long_exp([high, 0.0.like(x).unless(high.abs().lt(750.0), log_low.fma(y, low))])
    };
    let magnitude = magnitude.unless(y.eq(0.0) | x.eq(1.0) | (x.eq(-1.0) & is_integer(y)), 1.0);
    let is_odd = is_integer(y) & !is_integer(y * 0.5);
    let is_complex = x.lt(0.0) & x.gt(f64::NEG_INFINITY) & !is_integer(y);
    magnitude.unless(is_odd, magnitude.times_sign_of(x)).unless(is_complex, f64::NAN)
}

pub fn ldexp<'a>(x: Expr<'a>, n: Expr<'a>) -> Expr<'a> {
    let format = Format::of(F64);
    let n = n.binary(Binary::SMax, -400).binary(Binary::SMin, 400).cast(Cast::SExt, I64);
    (x.to(F64) * ((n + format.bias) << format.mantissa).bits_as(F64)).to(F32)
}

pub fn hypot<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let (a, b) = (x.to(F64), y.to(F64));
    a.mul_add(a, b * b).sqrt().to(F32).unless(x.abs().eq(f64::INFINITY) | y.abs().eq(f64::INFINITY), f64::INFINITY)
}

/// Exact while the quotient and `y` together have no more bits than an `f64`. The rest is left to the library.
pub fn fmod<'a>(x: Expr<'a>, y: Expr<'a>, by_library: impl Fn() -> Expr<'a>) -> Expr<'a> {
    let (a, b) = (x.abs().to(F64), y.abs().to(F64));
    let quotient = a / b;
    let result = (a - whole(Unary::Trunc, quotient) * b).to(F32).times_sign_of(x);
    let is_rare = !(quotient.lt(power_of_two(28)) & b.lt(f64::INFINITY));
    is_rare.if_any(|| result.unless(is_rare, by_library()), || result)
}
