//! The functions of CUDA's math library that C's lacks.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI, TAU};

/// `sin(π (a + half_turns / 2))` for `a >= 0`. The reduction is exact, and a zero result is +0.
fn sine_of_turns(a: f64, half_turns: f64) -> f64 {
    let a = libm::fmod(a, 2.0);
    let halves = libm::round(2.0 * a);
    let angle = PI * (a - halves / 2.0);
    match (halves + half_turns) as u32 % 4 {
        0 => libm::sin(angle),
        1 => libm::cos(angle),
        2 => 0.0 - libm::sin(angle),
        _ => -libm::cos(angle),
    }
}

pub fn sinpi(x: f64) -> f64 {
    sine_of_turns(x.abs(), 0.0) * x.signum()
}

pub fn cospi(x: f64) -> f64 {
    sine_of_turns(x.abs(), 1.0)
}

pub fn norm(sides: &[f64]) -> f64 {
    sides.iter().fold(0.0, |length, &side| libm::hypot(length, side))
}

pub fn inverse_norm(sides: &[f64]) -> f64 {
    match norm(sides) {
        // The length may overflow where its inverse is still a number.
        f64::INFINITY => 0.25 / sides.iter().fold(0.0, |length, side| libm::hypot(length, side / 4.0)),
        length => 1.0 / length,
    }
}

/// `1 + r(1) (1 + r(2) (1 + …))`, from the inside out.
fn series(terms: u32, ratio: impl Fn(f64) -> f64) -> f64 {
    (1..=terms).rev().fold(1.0, |sum, k| 1.0 + sum * ratio(k.into()))
}

/// The modified Bessel function of order 0 or 1, for `a >= 0`: its power series, then its asymptotic one.
pub fn bessel_i(order: f64, a: f64) -> f64 {
    if a < 19.0 {
        let half = a / 2.0;
        return series(40, |k| half * (half / (k * (k + order)))) * if order == 0.0 { 1.0 } else { half };
    }
    if a == f64::INFINITY {
        return a;
    }
    let sum = series(36, |k| ((2.0 * k - 1.0).powi(2) - 4.0 * order) / (8.0 * k * a));
    let root_of_exp = libm::exp(a / 2.0);
    root_of_exp * (sum / (TAU.sqrt() * a.sqrt())) * root_of_exp
}

pub fn erfcx(x: f64) -> f64 {
    if x > 10.0 {
        return series(20, |k| (0.5 - k) / (x * x)) * (FRAC_2_SQRT_PI / 2.0) / x;
    }
    if x < -27.0 {
        return f64::INFINITY;
    }
    let square = x * x;
    libm::erfc(x) * libm::exp(square) * (1.0 + libm::fma(x, x, -square))
}

pub fn normcdf(x: f64) -> f64 {
    /// What `FRAC_1_SQRT_2` lacks.
    const LOST: f64 = -4.833646656726457e-17;
    let t = -x * FRAC_1_SQRT_2;
    // In the lower tail, the rounding of `t` is magnified by about 2t².
    let slope = if (1.0..30.0).contains(&t) { -FRAC_2_SQRT_PI / erfcx(t) } else { return libm::erfc(t) / 2.0 };
    libm::erfc(t) / 2.0 * (1.0 + slope * (libm::fma(-x, FRAC_1_SQRT_2, -t) - x * LOST))
}

/// Newton's method, with enough steps for the starting points below.
fn solve(start: f64, step: impl Fn(f64) -> f64) -> f64 {
    (0..5).fold(start, |x, _| x + step(x))
}

pub fn erfinv(y: f64) -> f64 {
    if y.abs() > 0.5 {
        return erfcinv(1.0 - y.abs()).copysign(y);
    }
    solve(y / FRAC_2_SQRT_PI, |x| (y - libm::erf(x)) * libm::exp(x * x) / FRAC_2_SQRT_PI).copysign(y)
}

pub fn erfcinv(y: f64) -> f64 {
    match y {
        0.0 => f64::INFINITY,
        0.5..=1.5 => erfinv(1.0 - y),
        1.5.. => -erfcinv(2.0 - y),
        // Solves log erfc(x) = log y, which is nearly a parabola and cannot underflow.
        _ => {
            let log = libm::log(y);
            solve((-log - 0.5).sqrt(), |x| {
                let scaled = erfcx(x);
                let excess =
                    if x < 2.0 { libm::log(libm::erfc(x) / y) } else { libm::log(scaled) - libm::fma(x, x, log) };
                excess * scaled / FRAC_2_SQRT_PI
            })
        }
    }
}
