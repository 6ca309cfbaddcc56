//! Logarithms, and the functions made from them. Each splits its argument as `2^e (1 + f)` with `f` in `[-1/4, 1/2)`.

use std::f64::consts::{LN_2, LOG2_E, LOG10_2, LOG10_E};

use oarlock_ir::Elem::F32;
use oarlock_ir::Native;

use super::coefficients::{ATANH_F64, ATANH_TAIL_F64, LOG};
use super::exponential::LN_2_PARTS_F64;
use crate::expr::{Expr, Operand};
use crate::format::{Format, power_of_two};

/// `(e, f)`. For zero, a negative number, infinity and NaN, `e` is the logarithm or `f` is NaN.
fn split(x: Expr) -> (Expr, Expr) {
    if x.machine().is_avx512() {
        let mantissa = x.native(Native::Mantissa, &[]);
        return (x.native(Native::Exponent, &[]) - mantissa.native(Native::Exponent, &[]), mantissa - 1.0);
    }
    let (elem, format) = (x.elem(), Format::of(x.elem()));
    let subnormal = x.lt(format.least_normal());
    let normal = x.unless(subnormal, x * power_of_two(format.mantissa));
    // Half a unit in the exponent makes it step at 1.5 instead of at 2.
    let moved = normal.bits() + (1_i64 << (format.mantissa - 1));
    let mantissa = (moved & ((1_i64 << format.mantissa) - 1)) + 0.75.like(x).bits();
    let integer_base = power_of_two(format.mantissa);
    let biased = ((moved >> format.mantissa) | integer_base.like(x).bits()).bits_as(elem);
    let bias = integer_base + format.bias as f64;
    let e = biased - bias.like(x).unless(subnormal, bias + format.mantissa as f64);
    let e = x.unless(x.lt(f64::INFINITY), e).unless(x.eq(0.0), f64::NEG_INFINITY).unless(x.lt(0.0), f64::NAN);
    (e, mantissa.bits_as(elem) - 1.0)
}

/// `log1p(f) / f - 1`.
fn excess(f: Expr) -> Expr {
    if f.elem() == F32 {
        return f * f.polynomial(LOG);
    }
    // log1p(f) = 2 atanh(s), where s = f / (2 + f) and 2s = f - f s.
    let inverse = 1.0.like(f) / (f + 2.0);
    let s = f * inverse;
    let z = s * s;
    (z * (inverse * 2.0)).mul_add(z.polynomial(ATANH_F64), -s)
}

pub fn log(x: Expr) -> Expr {
    let (e, f) = split(x);
    e.mul_add(LN_2, f.mul_add(excess(f), f))
}

/// The logarithm of an `f64` as a sum of two, to about 63 bits. The second is NaN unless the first is finite.
pub fn long_log(x: Expr<'_>) -> [Expr<'_>; 2] {
    const TWO_THIRDS: [f64; 2] = [2.0 / 3.0, 3.700743415417188e-17];
    let (e, f) = split(x);
    // As in `excess`, with the low parts of `s` and of its cube.
    let [divisor, divisor_low] = 2.0.like(f).exact_sum(f);
    let inverse = 1.0.like(f) / divisor;
    let [s, _] = f.exact_product(inverse);
    let s_low = (-s).fma(divisor_low, (-s).fma(divisor, f)) * inverse;
    let [z, z_low] = s.exact_product(s);
    let [cube, cube_low] = z.exact_product(s);
    let [second, second_low] = cube.exact_product(TWO_THIRDS[0]);
    let second_low = z_low.fma(s, cube_low).fma(TWO_THIRDS[0], cube.fma(TWO_THIRDS[1], second_low));
    let half_rest = (cube * z).fma(z.polynomial(ATANH_TAIL_F64), s_low.fma(z.fma(z, z), s_low));

    let [series, series_low] = (s + s).exact_sum(second);
    let [high, high_low] = e.fma(LN_2_PARTS_F64[0], 0.0).exact_sum(series);
    let low = half_rest.fma(2.0, e.fma(LN_2_PARTS_F64[1], second_low + series_low + high_low));
    let [sum, low] = high.exact_sum(low);
    [sum.unless(low.is_nan(), high), low]
}

/// To another base, whose logarithms of 2 and of Euler's number are given.
fn rebased(x: Expr, of_two: f64, of_e: f64) -> Expr {
    let (e, f) = split(x);
    let lost = if x.elem() == F32 { of_e - f64::from(of_e as f32) } else { 0.0 };
    let rest = excess(f).mul_add(of_e, lost);
    // The two large terms may cancel, so they meet first, and the one with `e` is kept exact.
    let short = (of_two * 65536.0).floor() / 65536.0;
    let large = f.mul_add(of_e, e * short);
    if short == of_two { f.mul_add(rest, large) } else { large + f.mul_add(rest, e * (of_two - short)) }
}

pub fn log2(x: Expr) -> Expr {
    rebased(x, 1.0, LOG2_E)
}

pub fn log10(x: Expr) -> Expr {
    rebased(x, LOG10_2, LOG10_E)
}

pub fn log1p(x: Expr) -> Expr {
    let sum = x + 1.0;
    let (e, f) = split(sum);
    // What the sum lost, times the logarithm's slope. It is NaN only where `e` decides the result.
    let correction = (x - (sum - 1.0)) / sum;
    let correction = correction.unless(correction.is_nan(), 0.0);
    e.mul_add(LN_2, f + f.mul_add(excess(f), correction)).unless(x.eq(0.0), x)
}

/// `log1p(near)`, or `log(2a)` where `a` is so large that `near` might overflow.
fn inverse_hyperbolic<'a>(a: Expr<'a>, near: Expr<'a>) -> Expr<'a> {
    let large = a.gt(power_of_two(a.by_width(24, 53)));
    log1p(near.unless(large, a)) + 0.0.like(a).unless(large, LN_2)
}

pub fn asinh(x: Expr) -> Expr {
    let a = x.abs();
    inverse_hyperbolic(a, a + a * a / (a.mul_add(a, 1.0).sqrt() + 1.0)).times_sign_of(x)
}

pub fn acosh(x: Expr) -> Expr {
    let t = x - 1.0;
    inverse_hyperbolic(x, t + t.mul_add(t, t + t).sqrt()).unless(x.lt(1.0), f64::NAN)
}

pub fn atanh(x: Expr) -> Expr {
    let a = x.abs();
    (log1p((a + a) / (1.0.like(a) - a)) * 0.5).times_sign_of(x)
}
