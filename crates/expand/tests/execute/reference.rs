//! Float formats by their definitions: a code's value is a sum, and rounding is a search among the values.

use oarlock_ir::Elem::{self, *};

pub const NARROW: [Elem; 6] = [F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F16, BF16];

/// The value that a code without its sign would have if no code were special.
fn magnitude(elem: Elem, code: u64) -> f64 {
    let (mantissa_bits, bias) = match elem {
        F8E4M3 => (3, 7),
        F8E5M2 => (2, 15),
        F8E4M3Fnuz => (3, 8),
        F8E5M2Fnuz => (2, 16),
        F16 => (10, 15),
        _ => (7, 127),
    };
    let (exponent, fraction) =
        (code >> mantissa_bits, (code % (1 << mantissa_bits)) as f64 / f64::from(1 << mantissa_bits));
    let scale = f64::from_bits((exponent.max(1) + 1023 - bias) << 52);
    (fraction + if exponent == 0 { 0.0 } else { 1.0 }) * scale
}

fn largest(elem: Elem) -> u64 {
    match elem {
        F8E4M3 => 0x7e,
        F8E5M2 => 0x7b,
        F16 => 0x7bff,
        BF16 => 0x7f7f,
        _ => 0x7f,
    }
}

fn sign(elem: Elem) -> u64 {
    1 << (elem.bits() - 1)
}

pub fn decode(elem: Elem, bits: u64) -> f64 {
    let code = bits & !sign(elem);
    let value = match elem {
        F64 => return f64::from_bits(bits),
        F32 => return f32::from_bits(bits as u32).into(),
        F8E4M3Fnuz | F8E5M2Fnuz if bits == 0x80 => f64::NAN,
        _ if code <= largest(elem) => magnitude(elem, code),
        F8E5M2 | F16 | BF16 if code == largest(elem) + 1 => f64::INFINITY,
        _ => f64::NAN,
    };
    if code == bits { value } else { -value }
}

pub fn nearest(elem: Elem, value: f64) -> u64 {
    match elem {
        F64 => value.to_bits(),
        F32 => (value as f32).to_bits().into(),
        _ => search(elem, value, false, |other| value.abs().total_cmp(&other)),
    }
}

pub fn toward_zero(elem: Elem, value: f64) -> u64 {
    match elem {
        F32 | F64 => nearest(elem, value) - u64::from(decode(elem, nearest(elem, value)).abs() > value.abs()),
        _ => search(elem, value, true, |other| value.abs().total_cmp(&other)),
    }
}

pub fn nearest_to_integer(elem: Elem, value: i128) -> u64 {
    match elem {
        F64 => (value as f64).to_bits(),
        F32 => (value as f32).to_bits().into(),
        _ => search(elem, value as f64, false, |other| {
            value.abs().cmp(&(other as i128)).then(0.0_f64.total_cmp(&other.fract()))
        }),
    }
}

/// `compare` orders the exact magnitude against another; `value` is at least near it.
fn search(elem: Elem, value: f64, toward_zero: bool, compare: impl Fn(f64) -> std::cmp::Ordering) -> u64 {
    let unsigned_zero = matches!(elem, F8E4M3Fnuz | F8E5M2Fnuz);
    if value.is_nan() {
        return sign(elem) - u64::from(!unsigned_zero);
    }
    let below = (0..elem.bits() - 1).rev().fold(0, |code, bit| {
        let next = code | 1 << bit;
        if next <= largest(elem) && compare(magnitude(elem, next)).is_ge() { next } else { code }
    });
    let against_middle = compare((magnitude(elem, below) + magnitude(elem, below + 1)) / 2.0);
    let up = if toward_zero { value.is_infinite() } else { against_middle.then((below % 2 * 2).cmp(&1)).is_gt() };
    let code = (below + u64::from(up)).min(largest(elem) + u64::from(elem.bits() == 16));
    if value.is_sign_negative() && !(unsigned_zero && code == 0) { code | sign(elem) } else { code }
}

/// Zeros, infinities, a quiet NaN, the ends of the ranges, and values where functions change course.
pub fn special_values(elem: Elem) -> Vec<u64> {
    let magnitudes = [
        0.0,
        5e-324,
        2.3e-308,
        1.5e-45,
        1e-40,
        1.2e-38,
        1e-20,
        6e-8,
        0.3,
        0.49999997,
        0.5,
        0.99999994,
        1.0,
        1.0000001,
        1.5,
        2.0,
        2.5,
        3.0,
        10.0,
        88.7,
        89.4,
        103.9,
        127.9,
        128.0,
        149.0,
        709.7,
        745.0,
        8388607.5,
        8388609.0,
        1e9,
        4503599627370497.0,
        1e20,
        f32::MAX.into(),
        f64::MAX,
        f64::INFINITY,
        f64::NAN,
    ];
    magnitudes.into_iter().flat_map(|value| [value, -value]).map(|value| nearest(elem, value)).collect()
}
