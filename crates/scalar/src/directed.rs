//! Arithmetic that rounds in a given direction: the nearest result, moved one step if it lies on the wrong side.

use std::cmp::Ordering;

use crate::Width;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Down,
    Up,
    TowardZero,
}

pub fn nearest_fma(width: Width, x: f64, y: f64, z: f64) -> f64 {
    match width {
        Width::F32 => libm::fmaf(x as f32, y as f32, z as f32).into(),
        Width::F64 => libm::fma(x, y, z),
    }
}

pub fn fma(width: Width, direction: Direction, x: f64, y: f64, z: f64) -> f64 {
    // A sum that cancels exactly is -0 only when rounding down.
    let nearest = match direction {
        Direction::Down => -nearest_fma(width, -x, y, -z),
        _ => nearest_fma(width, x, y, z),
    };
    if ![x, y, z].iter().all(|operand| operand.is_finite()) {
        return nearest;
    }
    settle(width, direction, nearest, || sign_of_sum(&[(x, y), (z, 1.0), (nearest, -1.0)]))
}

pub fn div(width: Width, direction: Direction, x: f64, y: f64) -> f64 {
    let nearest = width.round(x / y);
    if !x.is_finite() || !y.is_finite() || y == 0.0 {
        return nearest;
    }
    settle(width, direction, nearest, || sign_of_sum(&[(x, y.signum()), (nearest, -y.abs())]))
}

pub fn sqrt(width: Width, direction: Direction, x: f64) -> f64 {
    let nearest = width.round(x.sqrt());
    if !nearest.is_finite() {
        return nearest;
    }
    settle(width, direction, nearest, || sign_of_sum(&[(x, 1.0), (nearest, -nearest)]))
}

/// `side` compares the exact result, which is finite, with `nearest`.
fn settle(width: Width, direction: Direction, nearest: f64, side: impl Fn() -> Ordering) -> f64 {
    let inward = if nearest.is_sign_negative() { Ordering::Greater } else { Ordering::Less };
    let side = if nearest.is_infinite() { inward } else { side() };
    let wrong = match direction {
        Direction::Down => Ordering::Less,
        Direction::Up => Ordering::Greater,
        Direction::TowardZero => inward,
    };
    match (side, width) {
        _ if side != wrong => nearest,
        (Ordering::Less, Width::F32) => (nearest as f32).next_down().into(),
        (Ordering::Less, Width::F64) => nearest.next_down(),
        (_, Width::F32) => (nearest as f32).next_up().into(),
        (_, Width::F64) => nearest.next_up(),
    }
}

/// The sign of a sum of products, added up in fixed point that spans every product of two `f64`s.
fn sign_of_sum(products: &[(f64, f64)]) -> Ordering {
    const DIGIT_BITS: usize = 32;
    let split = |value: f64| {
        let (exponent, fraction) = (value.to_bits() >> 52 & 0x7ff, value.to_bits() & ((1 << 52) - 1));
        (u128::from(fraction | u64::from(exponent > 0) << 52), exponent.max(1) as usize)
    };
    let mut digits = [0_i128; 2 * 2048 / DIGIT_BITS + 4];
    for &(x, y) in products {
        let ((a, a_exponent), (b, b_exponent)) = (split(x), split(y));
        let (position, sign) = (a_exponent + b_exponent, (x.signum() * y.signum()) as i128);
        for index in 0..4 {
            let digit = i128::from(((a * b) >> (index * DIGIT_BITS)) as u32);
            digits[position / DIGIT_BITS + index] += sign * (digit << (position % DIGIT_BITS));
        }
    }
    let (carry, any) = digits
        .iter()
        .fold((0, false), |(carry, any), digit| ((carry + digit) >> DIGIT_BITS, any || (carry + digit) as u32 != 0));
    carry.cmp(&0).then(any.cmp(&false))
}
