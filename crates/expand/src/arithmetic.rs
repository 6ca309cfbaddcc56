//! Arithmetic that a machine lacks, or that LLVM would do lane by lane.

use oarlock_abi::Level;
use oarlock_ir::Elem::{F32, F64};
use oarlock_ir::{Binary, Cast, Unary};

use crate::expr::{Expr, Operand};
use crate::format::{Format, power_of_two};

/// Rounds to an integer without SSE4.1. `None` for any other op or machine.
pub fn round(op: Unary, x: Expr) -> Option<Expr> {
    if x.machine() != Level::Baseline {
        return None;
    }
    let nearest = || {
        let no_fraction = power_of_two(Format::of(x.elem()).mantissa);
        x.abs().unless(x.abs().lt(no_fraction), x.abs() + no_fraction - no_fraction)
    };
    let down = || nearest().unless(nearest().gt(x.abs()), nearest() - 1.0);
    let up = || nearest().unless(nearest().lt(x.abs()), nearest() + 1.0);
    let magnitude = match op {
        Unary::RoundEven => nearest(),
        Unary::Trunc => down(),
        Unary::Floor => down().unless(x.lt(0.0), up()),
        Unary::Ceil => up().unless(x.lt(0.0), down()),
        _ => return None,
    };
    Some(magnitude.times_sign_of(x))
}

/// No machine divides vectors of integers, but a quotient in a float with more bits truncates to the right one.
/// `None` where LLVM does better.
pub fn divide<'a>(op: Binary, a: Expr<'a>, b: Expr<'a>) -> Option<Expr<'a>> {
    let to_float = match op {
        Binary::SDiv | Binary::SRem => Cast::SignedToFloat,
        Binary::UDiv | Binary::URem => Cast::UnsignedToFloat,
        _ => return None,
    };
    let elem = a.elem();
    let is_worthwhile = a.ty().lanes() >= 4 && a.machine() != Level::Baseline && b.constant_bits().is_none();
    if !is_worthwhile || !(8..=32).contains(&elem.bits()) {
        return None;
    }
    let float = if elem.bits() == 32 { F64 } else { F32 };
    let b = b.unless(b.eq(0), 1);
    let whole = (a.cast(to_float, float) / b.cast(to_float, float)).unary(Unary::Trunc);
    // Unlike a conversion, this wraps when the least integer is divided by -1.
    let quotient = (whole + Format::of(float).rounder()).bits().cast(Cast::Trunc, elem);
    Some(if matches!(op, Binary::SDiv | Binary::UDiv) { quotient } else { a - quotient * b })
}

/// A fused multiply-add that is only a sum or only a product, which is how an operation that must not fuse is spelt.
pub fn single_step<'a>(operands: &[Expr<'a>]) -> Option<Expr<'a>> {
    let &[a, b, c] = operands else { return None };
    let is = |x: Expr, value: f64| x.constant_bits() == value.like(x).constant_bits();
    if is(b, 1.0) { Some(a + c) } else { is(c, -0.0).then(|| a * b) }
}
