//! Exactly rounded conversions. Narrow floats pass through `f32`, and no step computes on a subnormal needlessly.

use oarlock_abi::Level;
use oarlock_ir::Elem::{self, *};
use oarlock_ir::{Binary, Cast, LoopOp, Native};

use crate::expr::{Expr, Operand};
use crate::format::{Format, is_narrow, power_of_two};

const F32_INFINITY: i64 = 0x7f80_0000;
const F32_QUIET: i64 = 0x0040_0000;
const BF16_BITS: i64 = 0xffff_0000;

/// `None` for a conversion that is already primitive.
pub fn cast<'a>(op: Cast, x: Expr<'a>, to: Elem) -> Option<Expr<'a>> {
    let from = x.elem();
    let narrows = is_narrow(to);
    Some(match op {
        Cast::Float | Cast::FloatTowardZero if from == to => x,
        Cast::Float if narrows => narrow(odd_single(widen(x)), to),
        Cast::FloatTowardZero if narrows => truncate(odd_single(widen(x)), to),
        Cast::FloatTowardZero if from == F64 => single_toward_zero(x),
        Cast::Float | Cast::FloatTowardZero => widen(x).to(to),
        Cast::FloatToSigned | Cast::FloatToUnsigned if is_narrow(from) => widen(x).cast(op, to),
        // Only bf16 reaches the integers that `f32` would round.
        Cast::SignedToFloat | Cast::UnsignedToFloat if to == BF16 && from.bits() > 16 => {
            narrow(odd_single(odd_double(op, x)), to)
        }
        // A byte fits a bf16 exactly.
        Cast::SignedToFloat | Cast::UnsignedToFloat if to == BF16 && from.bits() <= 8 => match x.cast(op, F32) {
            exact if has_bf16_instruction(exact) => exact.apply(LoopOp::Native(Native::FlushToBf16), &[], BF16),
            exact => bf16_of(exact),
        },
        Cast::SignedToFloat | Cast::UnsignedToFloat if to == BF16 => bf16_of(round_number_to_bf16(x.cast(op, F32))),
        Cast::SignedToFloat | Cast::UnsignedToFloat if narrows => narrow(x.cast(op, F32), to),
        _ => return None,
    })
}

/// A narrow float as an `f32`; any other value as it is.
pub fn widen(x: Expr) -> Expr {
    let has_f16 = x.machine() != Level::Baseline;
    match x.elem() {
        BF16 => (x.bits().cast(Cast::ZExt, I32) << 16).bits_as(F32),
        F16 if has_f16 => x.to(F32),
        F8E5M2 if has_f16 => (x.bits().cast(Cast::ZExt, I16) << 8).bits_as(F16).to(F32),
        F8E4M3 if has_f16 => {
            // The same fields in an f16, whose bias is greater by 8.
            let half = (x.bits().cast(Cast::SExt, I16) << 7) & !0x4000;
            half.unless((half & 0x7fff).eq(0x3f80), 0x7e00).bits_as(F16).to(F32) * 256.0
        }
        elem if is_narrow(elem) => decode(x),
        _ => x,
    }
}

fn decode(x: Expr) -> Expr {
    let format = Format::of(x.elem());
    let bits = x.bits().cast(Cast::ZExt, I32);
    let magnitude = bits & (format.sign - 1);
    let aligned = magnitude << (23 - format.mantissa);
    let subnormal = magnitude.cast(Cast::SignedToFloat, F32) * format.least_subnormal();
    let value = (aligned + ((127 - format.bias) << 23)).unless(magnitude.lt(1 << format.mantissa), subnormal.bits());
    let value = match format {
        Format { has_infinity: true, .. } => value.unless(magnitude.gt(format.largest), aligned | F32_INFINITY),
        Format { unsigned_zero: true, .. } => value.unless(bits.eq(format.sign), 0x7fc0_0000),
        _ => value.unless(magnitude.gt(format.largest), 0x7fc0_0000),
    };
    (value | ((bits & format.sign) << i64::from(32 - x.elem().bits()))).bits_as(F32)
}

/// Rounds an `f32` to nearest even.
pub fn narrow(x: Expr, to: Elem) -> Expr {
    match to {
        BF16 if has_bf16_instruction(x) => {
            let subnormal = x.apply(LoopOp::Native(Native::IsSubnormal), &[], I1);
            subnormal.if_any(|| bf16_of(round_to_bf16(x)), || x.apply(LoopOp::Native(Native::FlushToBf16), &[], BF16))
        }
        BF16 => bf16_of(round_to_bf16(x)),
        F16 if x.machine() != Level::Baseline => x.to(F16),
        _ => {
            let format = Format::of(to);
            let normal = round_off(rebias(x, format), 23 - format.mantissa) >> (23 - format.mantissa);
            // The last bit of this sum is worth the least subnormal.
            let base = (format.least_subnormal() * power_of_two(23)).like(x);
            let code = normal.unless(x.abs().lt(format.least_normal()), (x.abs() + base).bits() - base.bits());
            encode(x, code.binary(Binary::SMin, format.largest + i64::from(to == F16)), to)
        }
    }
}

pub fn has_bf16_instruction(x: Expr) -> bool {
    x.machine() == Level::Avx512Bf16 && x.ty().lanes() >= 8 && x.constant_bits().is_none()
}

/// Rounds an `f32` toward zero.
fn truncate(x: Expr, to: Elem) -> Expr {
    if to == BF16 {
        return bf16_of(x.unless(x.is_nan(), f64::NAN));
    }
    let format = Format::of(to);
    let subnormal = (x.abs() * (1.0 / format.least_subnormal())).cast(Cast::FloatToSigned, I32);
    let code = (rebias(x, format) >> (23 - format.mantissa)).unless(x.abs().lt(format.least_normal()), subnormal);
    let code = code.binary(Binary::SMin, format.largest);
    encode(x, if to == F16 { code.unless(x.abs().eq(f64::INFINITY), format.largest + 1) } else { code }, to)
}

/// The bits of `|x|` with the exponent's bias of `format`.
fn rebias(x: Expr, format: Format) -> Expr {
    x.abs().bits() - ((127 - format.bias) << 23)
}

/// Adds what makes dropping the low `count` bits round to nearest even.
fn round_off(bits: Expr, count: i64) -> Expr {
    let half = 1_i64 << (count - 1);
    if bits.machine().is_avx512() {
        let sum = bits + (half - 1);
        return (bits + half).unless((bits & (2 * half)).eq(0), sum);
    }
    bits + (half - 1) + ((bits >> count) & 1)
}

/// Gives the code of `|x|` the sign of `x`, or makes it a NaN.
fn encode<'a>(x: Expr<'a>, code: Expr<'a>, to: Elem) -> Expr<'a> {
    let format = Format::of(to);
    let signed = code | (x.sign() >> i64::from(32 - to.bits()));
    let signed = if format.unsigned_zero { signed.unless(code.eq(0), 0) } else { signed };
    signed.unless(x.is_nan(), format.nan()).cast(Cast::Trunc, to.as_int()).bits_as(to)
}

/// The nearest bf16, still as an `f32`.
pub fn round_to_bf16(x: Expr) -> Expr {
    // A constant NaN would make LLVM select among the packed halves, and pack the condition too.
    (round_off(x.bits(), 16).unless(x.is_nan(), x.bits() | F32_QUIET) & BF16_BITS).bits_as(F32)
}

/// The same where a NaN cannot have any of its low 16 bits set.
pub fn round_number_to_bf16(x: Expr) -> Expr {
    (round_off(x.bits(), 16) & BF16_BITS).bits_as(F32)
}

/// The high half of an `f32`.
pub fn bf16_of(x: Expr) -> Expr {
    (x.bits() >> 16).cast(Cast::Trunc, I16).bits_as(BF16)
}

fn single_toward_zero(x: Expr) -> Expr {
    let nearest = x.to(F32);
    (nearest.bits() + nearest.to(F64).abs().gt(x.abs()).cast(Cast::SExt, I32)).bits_as(F32)
}

/// Rounds to an `f32` whose last bit is set if anything was lost, so that rounding it again is as good as once.
fn odd_single(x: Expr) -> Expr {
    if x.elem() == F32 {
        return x;
    }
    let inexact = !x.to(F32).to(F64).eq(x);
    (single_toward_zero(x).bits() | inexact.cast(Cast::ZExt, I32)).bits_as(F32)
}

/// The same from an integer to an `f64`.
fn odd_double(op: Cast, x: Expr) -> Expr {
    if x.elem() != I64 {
        return x.cast(op, F64);
    }
    let high = if op == Cast::SignedToFloat { (x + (1 << 53)) >> 54 } else { x >> 53 };
    let sticky = (x | ((x & 0x7ff) + 0x7ff)) & !0x7ff;
    sticky.unless(high.eq(0), x).cast(op, F64)
}
