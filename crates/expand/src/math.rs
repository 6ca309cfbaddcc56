//! Math functions on `f32` and `f64`. A lane's result never depends on the other lanes, or on how many there are.

mod coefficients;
mod exponential;
mod logarithm;
mod power;
mod trigonometry;

use oarlock_abi::Helper;
use oarlock_ir::{Cast, Control, Elem, LoopOp, MathFn, Type, Value};
use oarlock_scalar::{Kind, Width};

use crate::expr::Expr;

/// `context` is the entry point's first parameter.
pub fn apply<'a>(function: MathFn, operands: &[Expr<'a>], context: Value) -> Expr<'a> {
    let by_library = || call_library(function, operands, context);
    inline(function, operands, by_library).unwrap_or_else(by_library)
}

/// `None` if only the library has the function. Others may leave it their rare cases.
pub fn inline<'a>(function: MathFn, operands: &[Expr<'a>], by_library: impl Fn() -> Expr<'a>) -> Option<Expr<'a>> {
    use MathFn::*;
    Some(match (function, operands) {
        (Exp, &[x]) => exponential::exp(x),
        (Exp2, &[x]) => exponential::exp2(x),
        (Log, &[x]) => logarithm::log(x),
        (Log2, &[x]) => logarithm::log2(x),
        (Log10, &[x]) => logarithm::log10(x),
        (Log1p, &[x]) => logarithm::log1p(x),
        (Rsqrt, &[x]) => power::rsqrt(x),
        (Expm1, &[x]) => exponential::expm1(x),
        (Sinh, &[x]) => exponential::sinh(x),
        (Cosh, &[x]) => exponential::cosh(x),
        (Tanh, &[x]) => exponential::tanh(x),
        (Asinh, &[x]) => logarithm::asinh(x),
        (Acosh, &[x]) => logarithm::acosh(x),
        (Atanh, &[x]) => logarithm::atanh(x),
        (Sin, &[x]) => trigonometry::periodic(x, trigonometry::sin, by_library),
        (Cos, &[x]) => trigonometry::periodic(x, trigonometry::cos, by_library),
        (Tan, &[x]) => trigonometry::periodic(x, trigonometry::tan, by_library),
        (Asin, &[x]) => trigonometry::asin(x),
        (Acos, &[x]) => trigonometry::acos(x),
        (Atan, &[x]) => trigonometry::atan(x),
        (Atan2, &[y, x]) => trigonometry::atan2(y, x),
        (Erf, &[x]) => exponential::erf(x),
        // In `f64` these need exact products.
        _ if operands[0].elem() != Elem::F32 && !operands[0].machine().has_fma() => return None,
        (Pow, &[x, y]) => power::pow(x, y),
        (Powi, &[x, n]) => power::powi(x, n),
        _ if operands[0].elem() != Elem::F32 => return None,
        (Exp10, &[x]) => exponential::exp10(x),
        (Erfc, &[x]) => exponential::erfc(x),
        (Ldexp, &[x, n]) => power::ldexp(x, n),
        (Hypot, &[x, y]) => power::hypot(x, y),
        (Fmod, &[x, y]) => power::fmod(x, y, by_library),
        _ => return None,
    })
}

/// A loop that calls the library on lane 0, and rotates operands and results down by a lane.
fn call_library<'a>(function: MathFn, operands: &[Expr<'a>], context: Value) -> Expr<'a> {
    let is_double = operands.iter().any(|operand| operand.elem() == Elem::F64);
    let (float, width) = if is_double { (Elem::F64, Width::F64) } else { (Elem::F32, Width::F32) };
    let result = if function.signature().result == Kind::Int { Elem::I32 } else { float };
    let lanes = operands[0].ty().lanes();
    operands[0].build(|b| {
        let mut carried = vec![b.constant(Type::vector(result, lanes), 0)];
        carried.extend(operands.iter().map(|operand| operand.value));
        let bounds = [0, lanes.into(), 1].map(|bound| b.int(Elem::I32, bound));
        b.repeat(bounds, &carried, |b, _, carried| {
            let mut words = vec![context, b.constant(Elem::I64, function.code(width))];
            for &operand in &carried[1..] {
                let lane = b.shuffle(operand, operand, [0]);
                let bits = b.cast(Cast::Bitcast, lane, b.ty(lane).elem.as_int());
                words.push(b.cast(Cast::ZExt, bits, Elem::I64));
            }
            let word = b.op(LoopOp::Call(Helper::Math), &words, Elem::I64);
            let bits = b.cast(Cast::Trunc, word, result.as_int());
            let lane = b.cast(Cast::Bitcast, bits, result);
            let newest = b.splat(lane, lanes);
            let mut next = vec![b.shuffle(carried[0], newest, 1..=lanes)];
            next.extend(carried[1..].iter().map(|&operand| b.shuffle(operand, operand, 1..=lanes)));
            next
        })[0]
    })
}
