//! Arithmetic and conversions that name their rounding mode.

use oarlock_ir::{Binary, Builder, Cast, Compare, Elem, MathFn, Pointwise, Unary, Value};

use super::bits;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Nearest,
    TowardZero,
    Down,
    Up,
}

impl Mode {
    /// Rounding down is `rd` in libdevice and `rm` in PTX; rounding up is `ru` and `rp`.
    pub fn named(suffix: &str) -> Option<Mode> {
        Some(match suffix {
            "rn" => Mode::Nearest,
            "rz" => Mode::TowardZero,
            "rd" | "rm" => Mode::Down,
            "ru" | "rp" => Mode::Up,
            _ => return None,
        })
    }
}

/// A sum or product is spelt as a fused multiply-add, which keeps it from fusing with its neighbours.
pub fn arithmetic(b: &mut Builder, name: &str, mode: Mode, operands: &[Value]) -> Option<Value> {
    use Pointwise::Math;
    let ty = b.ty(*operands.first()?);
    let by_mode = |choices: [Pointwise; 4]| choices[mode as usize];
    let fma = by_mode([Pointwise::Fma, Math(MathFn::FmaTowardZero), Math(MathFn::FmaDown), Math(MathFn::FmaUp)]);
    let div =
        [Pointwise::Binary(Binary::FDiv), Math(MathFn::DivTowardZero), Math(MathFn::DivDown), Math(MathFn::DivUp)];
    let sqrt = [Pointwise::Unary(Unary::Sqrt), Math(MathFn::SqrtDown), Math(MathFn::SqrtDown), Math(MathFn::SqrtUp)];
    let (op, operands) = match (name, operands) {
        ("add", &[x, y]) => (fma, vec![x, b.float(ty, 1.0), y]),
        ("sub", &[x, y]) => (fma, vec![x, b.float(ty, 1.0), b.unary(Unary::FNeg, y)]),
        // The zero that leaves a zero product's sign alone depends on the mode.
        ("mul", &[x, y]) => (fma, vec![x, y, b.float(ty, if mode == Mode::Down { 0.0 } else { -0.0 })]),
        ("fma", &[x, y, z]) => (fma, vec![x, y, z]),
        ("div", &[x, y]) => (by_mode(div), vec![x, y]),
        ("rcp", &[x]) => (by_mode(div), vec![b.float(ty, 1.0), x]),
        ("sqrt", &[x]) => (by_mode(sqrt), vec![x]),
        _ => return None,
    };
    Some(b.op(op, &operands, ty))
}

/// `signed` describes the integer side, if there is one.
pub fn convert(b: &mut Builder, mode: Mode, x: Value, to: Elem, signed: bool) -> Option<Value> {
    let from = b.ty(x).elem;
    let (to_integer, to_float, less) = match signed {
        true => (Cast::FloatToSigned, Cast::SignedToFloat, Compare::SLt),
        false => (Cast::FloatToUnsigned, Cast::UnsignedToFloat, Compare::ULt),
    };
    Some(match (from.is_float(), to.is_float()) {
        (true, false) => {
            let whole = b.unary([Unary::RoundEven, Unary::Trunc, Unary::Floor, Unary::Ceil][mode as usize], x);
            b.cast(to_integer, whole, to)
        }
        (true, true) => {
            let nearest = b.cast(Cast::Float, x, to);
            let back = b.cast(Cast::Float, nearest, from);
            let sides = [(x, back), (back, x)].map(|(low, high)| b.compare(Compare::FLt, low, high));
            settle(b, mode, nearest, sides)
        }
        (false, true) => {
            let nearest = b.cast(to_float, x, to);
            let back = b.cast(to_integer, nearest, from);
            let [above, below] = [(x, back), (back, x)].map(|(low, high)| b.compare(less, low, high));
            // The way back saturates, which hides that the greatest integer was rounded up.
            let limit = b.float(b.ty(nearest), (1_u128 << (from.bits() - u32::from(signed))) as f64);
            let beyond = b.compare(Compare::FLe, limit, nearest);
            let above = b.binary(Binary::Or, above, beyond);
            settle(b, mode, nearest, [above, below])
        }
        (false, false) => return None,
    })
}

/// Moves the nearest float one step where it lies on the wrong side of the exact value.
fn settle(b: &mut Builder, mode: Mode, nearest: Value, [above, below]: [Value; 2]) -> Value {
    let bits = bits(b, nearest);
    let negative = b.compare_int(Compare::SLt, bits, 0);
    let too_large = b.select(negative, below, above);
    let wrong = match mode {
        Mode::Nearest => return nearest,
        Mode::TowardZero => too_large,
        Mode::Down => above,
        Mode::Up => below,
    };
    let [smaller, larger] = [-1, 1].map(|step| b.binary_int(Binary::Add, bits, step));
    let moved = b.select(too_large, smaller, larger);
    let settled = b.select(wrong, moved, bits);
    b.cast(Cast::Bitcast, settled, b.ty(nearest).elem)
}
