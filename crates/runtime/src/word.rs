//! Turns a number into a kernel's argument word.

use half::{bf16, f16};
use oarlock_abi::Elem;

/// Rounds to nearest. There are no fp8 scalars.
pub fn float_word(value: f64, elem: Elem) -> Option<u64> {
    match elem {
        Elem::F16 => Some(f16::from_f32(round_to_odd(value)).to_bits().into()),
        Elem::BF16 => Some(bf16::from_f32(round_to_odd(value)).to_bits().into()),
        Elem::F32 => Some((value as f32).to_bits().into()),
        Elem::F64 => Some(value.to_bits()),
        _ => None,
    }
}

/// `None` if it does not fit. The type carries no sign, so either reading will do.
pub fn integer_word(bits: u64, elem: Elem) -> Option<u64> {
    (bits <= elem.ones() || elem.signed(bits) as u64 == bits).then_some(bits & elem.ones())
}

/// Narrows so that rounding the result again gives what rounding `value` once would.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || !nearest.is_finite() {
        return nearest;
    }
    f32::from_bits((nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs())) | 1)
}
