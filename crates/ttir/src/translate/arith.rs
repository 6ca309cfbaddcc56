//! Translates the operations that work lane by lane and have one result.

use oarlock_ir::{Binary, Builder, Cast, Compare, Elem, MathFn, Pointwise, Unary, Value};

use super::tiles::broadcast;
use super::{Instance, Result};
use crate::syntax::SourceType;

fn unary(name: &str) -> Option<Unary> {
    Some(match name {
        "arith.negf" => Unary::FNeg,
        "math.absf" => Unary::FAbs,
        "math.absi" => Unary::Abs,
        "math.sqrt" | "tt.precise_sqrt" => Unary::Sqrt,
        "math.floor" => Unary::Floor,
        "math.ceil" => Unary::Ceil,
        _ => return None,
    })
}

fn binary(name: &str) -> Option<Binary> {
    Some(match name {
        "arith.addi" => Binary::Add,
        "arith.subi" => Binary::Sub,
        "arith.muli" => Binary::Mul,
        "arith.divsi" => Binary::SDiv,
        "arith.divui" => Binary::UDiv,
        "arith.remsi" => Binary::SRem,
        "arith.remui" => Binary::URem,
        "arith.andi" => Binary::And,
        "arith.ori" => Binary::Or,
        "arith.xori" => Binary::Xor,
        "arith.shli" => Binary::Shl,
        "arith.shrui" => Binary::LShr,
        "arith.shrsi" => Binary::AShr,
        "arith.minsi" => Binary::SMin,
        "arith.maxsi" => Binary::SMax,
        "arith.minui" => Binary::UMin,
        "arith.maxui" => Binary::UMax,
        "tt.mulhiui" => Binary::UMulHigh,
        "arith.addf" => Binary::FAdd,
        "arith.subf" => Binary::FSub,
        "arith.mulf" => Binary::FMul,
        "arith.divf" | "tt.precise_divf" | "tt.approx_divf" => Binary::FDiv,
        "arith.minnumf" => Binary::FMinNum,
        "arith.maxnumf" => Binary::FMaxNum,
        "arith.minimumf" => Binary::FMinimum,
        "arith.maximumf" => Binary::FMaximum,
        _ => return None,
    })
}

fn cast(instance: &Instance) -> Result<Option<Cast>> {
    let op = instance.op;
    Ok(Some(match op.name.as_str() {
        "arith.trunci" => Cast::Trunc,
        "arith.extsi" => Cast::SExt,
        "arith.extui" => Cast::ZExt,
        "arith.bitcast" | "tt.bitcast" | "tt.int_to_ptr" | "tt.ptr_to_int" => Cast::Bitcast,
        "arith.truncf" if op.attribute("roundingmode").is_some() => return Err("it has a rounding mode".into()),
        "arith.extf" | "arith.truncf" => Cast::Float,
        "tt.fp_to_fp" => match op.int_or("rounding", 1)? {
            0 => Cast::FloatTowardZero,
            1 => Cast::Float,
            mode => return Err(format!("rounding mode {mode} is not supported").into()),
        },
        "arith.fptosi" => Cast::FloatToSigned,
        "arith.fptoui" => Cast::FloatToUnsigned,
        "arith.sitofp" => Cast::SignedToFloat,
        "arith.uitofp" => Cast::UnsignedToFloat,
        _ => return Ok(None),
    }))
}

/// `None` if the operation is of another kind.
pub fn translate(b: &mut Builder, instance: &Instance) -> Result<Option<Value>> {
    let (op, name) = (instance.op, instance.op.name.as_str());
    if let Some(op) = unary(name) {
        return Ok(Some(b.op(Pointwise::Unary(op), &instance.operands::<1>()?, instance.ty()?)));
    }
    if let Some(op) = binary(name) {
        return Ok(Some(b.op(Pointwise::Binary(op), &instance.operands::<2>()?, instance.ty()?)));
    }
    if let Some(op) = cast(instance)? {
        let [x] = instance.operands()?;
        let converted = b.op(Pointwise::Cast(op), &[x], instance.ty()?);
        let narrows_f16 = (op, b.ty(x).elem, b.ty(converted).elem) == (Cast::Float, Elem::F16, Elem::F8E5M2);
        return Ok(Some(if narrows_f16 { overflow_to_infinity(b, x, converted) } else { converted }));
    }
    Ok(Some(match name {
        "ub.poison" => b.constant(instance.ty()?, 0),
        "math.fma" => b.op(Pointwise::Fma, &instance.operands::<3>()?, instance.ty()?),
        _ if let Some(function) = name.strip_prefix("math.").and_then(MathFn::from_name) => {
            b.op(Pointwise::Math(function), &instance.operands, instance.ty()?)
        }
        "arith.remf" => b.op(Pointwise::Math(MathFn::Fmod), &instance.operands::<2>()?, instance.ty()?),
        "arith.cmpi" => compare_ints(b, op.int("predicate")?, instance.operands()?)?,
        "arith.cmpf" => compare_floats(b, op.int("predicate")?, instance.operands()?)?,
        "arith.ceildivui" => rounded_quotient(b, instance.operands()?, false, 1),
        "arith.ceildivsi" => rounded_quotient(b, instance.operands()?, true, 1),
        "arith.floordivsi" => rounded_quotient(b, instance.operands()?, true, -1),
        "arith.select" => {
            let [condition, x, y] = instance.operands()?;
            let condition = broadcast(b, condition, instance.ty()?.shape);
            b.select(condition, x, y)
        }
        "tt.clampf" => {
            let [x, low, high] = instance.operands()?;
            let (max, min) = match op.int_or("propagateNan", 0)? {
                0 => (Binary::FMaxNum, Binary::FMinNum),
                _ => (Binary::FMaximum, Binary::FMinimum),
            };
            let raised = b.binary(max, x, low);
            b.binary(min, raised, high)
        }
        "tt.addptr" => {
            let [pointer, offset] = instance.operands()?;
            let [SourceType::Known { pointee: Some(pointee), .. }] = op.result_types[..] else {
                return Err("its result is not a pointer".into());
            };
            b.add_ptr(pointer, offset, pointee.bytes())
        }
        _ => return Ok(None),
    }))
}

/// An fp8e5 is the upper byte of an f16, infinities included, so this one conversion does not saturate.
fn overflow_to_infinity(b: &mut Builder, half: Value, saturated: Value) -> Value {
    let (size, limit) = (b.unary(Unary::FAbs, half), b.float(b.ty(half), 61440.0));
    let (overflows, bits) = (b.compare(Compare::FLe, limit, size), b.cast(Cast::Bitcast, saturated, Elem::I8));
    // The infinity comes just after the largest finite value.
    let step = b.cast(Cast::ZExt, overflows, Elem::I8);
    let bits = b.binary(Binary::Add, bits, step);
    b.cast(Cast::Bitcast, bits, Elem::F8E5M2)
}

fn unknown_predicate(predicate: u8) -> Result<Value> {
    Err(format!("predicate {predicate} is not supported").into())
}

fn compare_ints(b: &mut Builder, predicate: u8, [x, y]: [Value; 2]) -> Result<Value> {
    let less = if predicate < 6 { Compare::SLt } else { Compare::ULt };
    let (result, negated) = match predicate {
        0 | 1 => (b.compare(Compare::Eq, x, y), predicate == 1),
        // `<` and `>=`, signed and then unsigned.
        2 | 5 | 6 | 9 => (b.compare(less, x, y), predicate % 2 == 1),
        // `<=` and `>`.
        3 | 4 | 7 | 8 => (b.compare(less, y, x), predicate % 2 == 1),
        _ => return unknown_predicate(predicate),
    };
    Ok(if negated { b.not(result) } else { result })
}

/// Predicates 0 to 7 are false if an operand is NaN: never, `==`, `>`, `>=`, `<`, `<=`, `!=`, ordered. The next
/// eight are their negations in another order.
fn compare_floats(b: &mut Builder, predicate: u8, [x, y]: [Value; 2]) -> Result<Value> {
    Ok(match predicate {
        0 => b.constant(b.ty(x).with_elem(Elem::I1), 0),
        1 => b.compare(Compare::FEq, x, y),
        2 => b.compare(Compare::FLt, y, x),
        3 => b.compare(Compare::FLe, y, x),
        4 => b.compare(Compare::FLt, x, y),
        5 => b.compare(Compare::FLe, x, y),
        6 => {
            let (less, greater) = (b.compare(Compare::FLt, x, y), b.compare(Compare::FLt, y, x));
            b.binary(Binary::Or, less, greater)
        }
        14 => b.compare(Compare::FUnordered, x, y),
        7..=13 | 15 => {
            let opposite = if predicate == 7 { 14 } else { 14u8.saturating_sub(predicate) };
            let opposite = compare_floats(b, opposite, [x, y])?;
            b.not(opposite)
        }
        _ => return unknown_predicate(predicate),
    })
}

/// Division that rounds up (`direction` 1) or down (-1), where plain division rounds toward zero.
fn rounded_quotient(b: &mut Builder, [x, y]: [Value; 2], signed: bool, direction: i64) -> Value {
    let quotient = b.binary(if signed { Binary::SDiv } else { Binary::UDiv }, x, y);
    let remainder = b.binary(if signed { Binary::SRem } else { Binary::URem }, x, y);
    let mut stays = b.compare_int(Compare::Eq, remainder, 0);
    if signed {
        let signs = b.binary(Binary::Xor, x, y);
        let negative = b.compare_int(Compare::SLt, signs, 0);
        let already_rounded = if direction == 1 { negative } else { b.not(negative) };
        stays = b.binary(Binary::Or, stays, already_rounded);
    }
    let moved = b.binary_int(Binary::Add, quotient, direction);
    b.select(stays, quotient, moved)
}
