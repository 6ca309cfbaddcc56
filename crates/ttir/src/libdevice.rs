//! The functions of CUDA's libdevice, which arrive as `tt.extern_elementwise`.

pub mod integer;
pub mod rounding;

use oarlock_ir::{Binary, Builder, Cast, Compare, Elem, MathFn, Pointwise, Type, Unary, Value};

use self::rounding::Mode;

/// `None` if the symbol is unknown. The operands have the result's shape.
pub fn call(b: &mut Builder, symbol: &str, operands: &[Value], result: Type) -> Option<Value> {
    let name = symbol.strip_prefix("__nv_")?;
    let value = match name.rsplit_once('_').and_then(|(stem, mode)| Some((stem, Mode::named(mode)?))) {
        Some((stem, mode)) => with_mode(b, stem, mode, operands, result.elem),
        None if b.ty(*operands.first()?).elem.is_int() && result.elem.is_int() => {
            integer::call(b, name, operands, result.elem)
        }
        None => {
            let name = name.strip_prefix("fast_").unwrap_or(name);
            float(b, name, operands, result).or_else(|| float(b, name.strip_suffix('f')?, operands, result))
        }
    };
    value.filter(|&value| b.ty(value) == result)
}

/// Such as `fadd`, `dsqrt` and `ull2float`.
fn with_mode(b: &mut Builder, stem: &str, mode: Mode, operands: &[Value], result: Elem) -> Option<Value> {
    const TYPES: [&str; 6] = ["float", "double", "int", "uint", "ll", "ull"];
    match (stem.split_once('2'), stem, operands) {
        (Some((from, to)), _, &[x]) if TYPES.contains(&from) && TYPES.contains(&to) => {
            rounding::convert(b, mode, x, result, !from.starts_with('u') && !to.starts_with('u'))
        }
        (_, "frsqrt", &[x]) if mode == Mode::Nearest => {
            let wide = b.cast(Cast::Float, x, Elem::F64);
            let inverse_root = b.op(Pointwise::Math(MathFn::Rsqrt), &[wide], b.ty(wide));
            Some(b.cast(Cast::Float, inverse_root, result))
        }
        (_, "fma" | "fmaf", _) => rounding::arithmetic(b, "fma", mode, operands),
        _ => rounding::arithmetic(b, stem.strip_prefix(['f', 'd'])?, mode, operands),
    }
}

/// A function under the name of its `f64` form.
fn float(b: &mut Builder, name: &str, operands: &[Value], result: Type) -> Option<Value> {
    Some(match (name, operands) {
        ("fabs", &[x]) => b.unary(Unary::FAbs, x),
        ("floor", &[x]) => b.unary(Unary::Floor, x),
        ("ceil", &[x]) => b.unary(Unary::Ceil, x),
        ("trunc", &[x]) => b.unary(Unary::Trunc, x),
        ("rint" | "nearbyint", &[x]) => b.unary(Unary::RoundEven, x),
        ("round", &[x]) => round_half_away(b, x),
        ("llrint", &[x]) => rounding::convert(b, Mode::Nearest, x, result.elem, true)?,
        ("llround", &[x]) => {
            let whole = round_half_away(b, x);
            b.cast(Cast::FloatToSigned, whole, result.elem)
        }
        ("sqrt" | "fma", _) => rounding::arithmetic(b, name, Mode::Nearest, operands)?,
        ("fdivide", &[x, y]) => b.binary(Binary::FDiv, x, y),
        ("saturate", &[x]) => saturate(b, x),
        ("copysign", &[x, y]) => copy_sign(b, x, y),
        ("fdim", &[x, y]) => {
            let (difference, zero) = (b.binary(Binary::FSub, x, y), b.constant(result, 0));
            let not_above = b.compare(Compare::FLe, x, y);
            b.select(not_above, zero, difference)
        }
        ("scalbn", _) => b.op(Pointwise::Math(MathFn::Ldexp), operands, result),
        _ => match MathFn::from_name(name) {
            Some(function) => b.op(Pointwise::Math(function), operands, result),
            None => representation(b, name, operands, result.elem)?,
        },
    })
}

/// The functions that classify a float, or take its bits apart.
fn representation(b: &mut Builder, name: &str, operands: &[Value], result: Elem) -> Option<Value> {
    let &x = operands.first()?;
    let flag = match (name, operands) {
        ("isnan" | "isnand", [_]) => b.compare(Compare::FUnordered, x, x),
        ("isinf" | "isinfd", [_]) => compare_magnitude(b, Compare::FEq, x, f64::INFINITY),
        ("finite" | "isfinited", [_]) => compare_magnitude(b, Compare::FLt, x, f64::INFINITY),
        ("signbit" | "signbitd", [_]) => {
            let bits = bits(b, x);
            b.compare_int(Compare::SLt, bits, 0)
        }
        ("int_as_float" | "uint_as_float" | "float_as_int" | "float_as_uint", [_])
        | ("longlong_as_double" | "double_as_longlong", [_]) => return Some(b.cast(Cast::Bitcast, x, result)),
        ("double2loint" | "double2hiint", [_]) => {
            let bits = bits(b, x);
            let word = b.binary_int(Binary::LShr, bits, if name == "double2hiint" { 32 } else { 0 });
            return Some(b.cast(Cast::Trunc, word, result));
        }
        ("hiloint2double", &[high, low]) => {
            let bits = integer::join_words(b, high, low);
            return Some(b.cast(Cast::Bitcast, bits, result));
        }
        ("rcp64h", [_]) => {
            let inverse = rounding::arithmetic(b, "rcp", Mode::Nearest, operands)?;
            let bits = bits(b, inverse);
            let high = b.binary_int(Binary::And, bits, -1 << 32);
            return Some(b.cast(Cast::Bitcast, high, result));
        }
        _ => return None,
    };
    Some(b.cast(Cast::ZExt, flag, result))
}

pub fn bits(b: &mut Builder, x: Value) -> Value {
    b.cast(Cast::Bitcast, x, b.ty(x).elem.as_int())
}

pub fn compare_magnitude(b: &mut Builder, op: Compare, x: Value, limit: f64) -> Value {
    let (magnitude, limit) = (b.unary(Unary::FAbs, x), b.float(b.ty(x), limit));
    b.compare(op, magnitude, limit)
}

pub fn copy_sign(b: &mut Builder, magnitude: Value, sign: Value) -> Value {
    let elem = b.ty(magnitude).elem;
    let below_sign = (elem.ones() >> 1) as i64;
    let [magnitude, sign] = [(magnitude, below_sign), (sign, !below_sign)].map(|(value, mask)| {
        let bits = bits(b, value);
        b.binary_int(Binary::And, bits, mask)
    });
    let joined = b.binary(Binary::Or, magnitude, sign);
    b.cast(Cast::Bitcast, joined, elem)
}

/// Into `[0, 1]`, with 0 for a NaN.
pub fn saturate(b: &mut Builder, x: Value) -> Value {
    let [zero, one] = [0.0, 1.0].map(|limit| b.float(b.ty(x), limit));
    let positive = b.compare(Compare::FLt, zero, x);
    let capped = b.binary(Binary::FMinNum, x, one);
    b.select(positive, capped, zero)
}

/// Adds just under a half, since adding a half would round the float below 0.5 up.
fn round_half_away(b: &mut Builder, x: Value) -> Value {
    let ty = b.ty(x);
    let nearly_half = b.float(ty, if ty.elem == Elem::F64 { 0.5_f64.next_down() } else { 0.5_f32.next_down().into() });
    let (step, one) = (copy_sign(b, nearly_half, x), b.float(ty, 1.0));
    let moved = b.op(Pointwise::Fma, &[x, one, step], ty);
    b.unary(Unary::Trunc, moved)
}
