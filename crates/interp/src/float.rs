//! Every float format as a subset of `f64`.

use oarlock_ir::Elem;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    NearestEven,
    TowardZero,
}

struct Format {
    fraction_bits: i32,
    bias: i32,
    /// The bits of the largest finite value.
    largest: u64,
    infinity: Option<u64>,
    /// In formats with no negative zero, this is the sign bit alone.
    nan: u64,
}

fn format(elem: Elem) -> Format {
    let (fraction_bits, bias, largest, infinity, nan) = match elem {
        Elem::F8E4M3 => (3, 7, 0x7e, None, 0x7f),
        Elem::F8E5M2 => (2, 15, 0x7b, Some(0x7c), 0x7f),
        Elem::F8E4M3Fnuz => (3, 8, 0x7f, None, 0x80),
        Elem::F8E5M2Fnuz => (2, 16, 0x7f, None, 0x80),
        Elem::F16 => (10, 15, 0x7bff, Some(0x7c00), 0x7e00),
        Elem::BF16 => (7, 127, 0x7f7f, Some(0x7f80), 0x7fc0),
        Elem::F32 => (23, 127, 0x7f7f_ffff, Some(0x7f80_0000), 0x7fc0_0000),
        _ => panic!("{elem} is not a float narrower than f64"),
    };
    Format { fraction_bits, bias, largest, infinity, nan }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// Exact, but for the sign and payload of a NaN.
pub fn decode(elem: Elem, bits: u64) -> f64 {
    if elem == Elem::F64 {
        return f64::from_bits(bits);
    }
    let (format, sign) = (format(elem), 1 << (elem.bits() - 1));
    let magnitude = bits & !sign;
    let value = if Some(magnitude) == format.infinity {
        f64::INFINITY
    } else if bits == format.nan || magnitude > format.largest {
        return f64::NAN;
    } else {
        // Subnormals are spaced as the lowest normal numbers are.
        let field = (magnitude >> format.fraction_bits).max(1);
        let significand = magnitude - ((field - 1) << format.fraction_bits);
        significand as f64 * power_of_two(field as i32 - format.bias - format.fraction_bits)
    };
    if bits & sign == 0 { value } else { -value }
}

/// Rounds once. An 8-bit format saturates, even for an infinity.
pub fn encode(elem: Elem, value: f64, rounding: Rounding) -> u64 {
    if elem == Elem::F64 {
        return value.to_bits();
    }
    let (format, sign) = (format(elem), 1 << (elem.bits() - 1));
    if value.is_nan() {
        return format.nan;
    }
    let size = value.abs().min(power_of_two(200));
    let exponent = ((size.to_bits() >> 52) as i32 - 1023).max(1 - format.bias);
    let steps = size * power_of_two(format.fraction_bits - exponent);
    let steps = if rounding == Rounding::NearestEven { steps.round_ties_even() } else { steps.trunc() };
    let unbounded = (((exponent + format.bias - 1) as u64) << format.fraction_bits) + steps as u64;
    let overflows = elem.bits() > 8 && (rounding == Rounding::NearestEven || value.is_infinite());
    let magnitude = unbounded.min(format.infinity.filter(|_| overflows).unwrap_or(format.largest));
    let negative = value.is_sign_negative() && (magnitude != 0 || format.nan != sign);
    if negative { sign | magnitude } else { magnitude }
}

/// Rounds to nearest even.
pub fn round(elem: Elem, value: f64) -> u64 {
    encode(elem, value, Rounding::NearestEven)
}

/// Rounds once, to nearest even.
pub fn from_int(elem: Elem, value: i128) -> u64 {
    // Bits that `f64` would drop are folded into a lowest bit that is set, which decides ties as they would.
    let size = value.unsigned_abs();
    let sticky = if elem != Elem::F64 && size >> 53 != 0 { (size | ((size & 0x7ff) + 0x7ff)) & !0x7ff } else { size };
    round(elem, if value < 0 { -(sticky as f64) } else { sticky as f64 })
}
