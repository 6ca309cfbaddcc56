//! Trigonometric functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, PI};

use oarlock_ir::Elem::{F32, F64};

use super::coefficients::{ASIN, ASIN_F64, ATAN, ATAN_F64, COS, COS_F64, SIN, SIN_F64};
use crate::expr::{Expr, Operand};
use crate::format::Format;

/// Beyond this, the parts of `π / 2` below are too few.
const LARGEST_INLINE: f64 = 131072.0;

/// `π / 2` as a sum of `f32`s, and of `f64`s of which the first has only 33 bits.
const QUARTER_TURN: [f64; 3] = [1.5707963705062866, -4.371138828673793e-8, -1.7151245100058819e-15];
const QUARTER_TURN_F64: [f64; 2] = [1.5707963267341256, 6.077100506506192e-11];
/// For an `f64` result. All but the last have 33 bits, so that their products are exact.
const LONG_QUARTER_TURN: [f64; 4] =
    [1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32];

/// Uses `inline`, but for the lanes that are too large for it.
pub fn periodic<'a>(x: Expr<'a>, inline: fn(Expr) -> Expr, by_library: impl Fn() -> Expr<'a>) -> Expr<'a> {
    let (result, huge) = (inline(x), x.abs().gt(LARGEST_INLINE));
    huge.if_any(|| result.unless(huge, by_library()), || result)
}

/// `t + t³ P(t²)`.
fn odd_series<'a>(t: Expr<'a>, square: Expr<'a>, coefficients: &[f64]) -> Expr<'a> {
    (t * square).mul_add(square.polynomial(coefficients), t)
}

/// `|x|` as a number of quarter turns and a rest.
struct Angle<'a> {
    /// In the low bits.
    quarters: Expr<'a>,
    sin: Expr<'a>,
    cos: Expr<'a>,
}

impl<'a> Angle<'a> {
    fn of(x: Expr<'a>) -> Angle<'a> {
        let (a, rounder) = (x.abs(), Format::of(x.elem()).rounder());
        let sum = a.mul_add(FRAC_2_PI, rounder);
        let (elem, parts) = match x.elem() {
            F64 => (F64, &LONG_QUARTER_TURN[..]),
            _ if x.machine().has_fma() => (F32, &QUARTER_TURN[..]),
            _ => (F64, &QUARTER_TURN_F64[..]),
        };
        let n = (sum - rounder).to(elem);
        let rest = parts.iter().fold(a.to(elem), |rest, &part| n.mul_add(-part, rest)).to(x.elem());
        let square = rest * rest;
        Angle {
            quarters: sum.bits(),
            sin: odd_series(rest, square, x.by_width(SIN, SIN_F64)),
            cos: square.polynomial(x.by_width(COS, COS_F64)).mul_add(square, 1.0),
        }
    }

    /// The sine of the angle that is `more` quarter turns further.
    fn sine(&self, more: i64) -> Expr<'a> {
        let quarters = self.quarters + more;
        self.cos.unless((quarters & 1).eq(0), self.sin).times_sign_of(quarters << self.sin.by_width(30, 62))
    }
}

pub fn sin(x: Expr) -> Expr {
    Angle::of(x).sine(0).times_sign_of(x)
}

pub fn cos(x: Expr) -> Expr {
    Angle::of(x).sine(1)
}

pub fn tan(x: Expr) -> Expr {
    let angle = Angle::of(x);
    (angle.sine(0) / angle.sine(1)).times_sign_of(x)
}

/// Whether `|x| > 1/2`; then `acos |x| / 2`, and otherwise `asin |x|`.
fn arc(x: Expr) -> (Expr, Expr) {
    let a = x.abs();
    let far = a.gt(0.5);
    let square = (a * a).unless(far, a.mul_add(-0.5, 0.5));
    (far, odd_series(a.unless(far, square.sqrt()), square, x.by_width(ASIN, ASIN_F64)))
}

pub fn asin(x: Expr) -> Expr {
    let (far, arc) = arc(x);
    arc.unless(far, arc.mul_add(-2.0, FRAC_PI_2)).times_sign_of(x)
}

pub fn acos(x: Expr) -> Expr {
    let (far, arc) = arc(x);
    let signed = arc.times_sign_of(x);
    (FRAC_PI_2.like(x) - signed).unless(far, signed.mul_add(2.0, 0.0.like(x).unless(x.lt(0.0), PI)))
}

/// The angle of a slope `ratio` in `[0, 1]`, or of its inverse where `steep`.
fn first_quadrant<'a>(ratio: Expr<'a>, steep: Expr<'a>) -> Expr<'a> {
    let angle = if ratio.elem() == F32 {
        odd_series(ratio, ratio * ratio, ATAN)
    } else {
        // One series would be too long, so the upper half is measured from the diagonal.
        let is_upper = ratio.gt(0.5);
        let t = ratio.unless(is_upper, (ratio - 1.0) / (ratio + 1.0));
        odd_series(t, t * t, ATAN_F64) + 0.0.like(t).unless(is_upper, FRAC_PI_4)
    };
    angle.unless(steep, FRAC_PI_2.like(ratio) - angle)
}

pub fn atan(x: Expr) -> Expr {
    let a = x.abs();
    let steep = a.gt(1.0);
    first_quadrant(a.unless(steep, 1.0.like(a) / a), steep).times_sign_of(x)
}

pub fn atan2<'a>(y: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    let (rise, run) = (y.abs(), x.abs());
    let steep = rise.gt(run);
    let ratio = rise.unless(steep, run) / run.unless(steep, rise);
    // Two zeros lie on the axis, and two infinities on the diagonal.
    let angle = first_quadrant(ratio.unless(rise.eq(run), 1.0.like(x).unless(rise.eq(0.0), 0.0)), steep);
    angle.unless(x.bits().lt(0), PI.like(x) - angle).times_sign_of(y)
}
