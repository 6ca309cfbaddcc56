//! The pointwise ops, on one lane.

use oarlock_ir::{Binary, Cast, Compare, Elem, MathFn, Pointwise, Unary};
use oarlock_scalar::{Kind, Width};

use crate::float::{Rounding, decode, encode, from_int, round};

/// `elems` are the types of `operands`.
pub fn apply(op: Pointwise, elems: &[Elem], operands: &[u64], result: Elem) -> u64 {
    let bits = match (op, operands) {
        (Pointwise::Unary(op), &[a]) => unary(op, result, a),
        (Pointwise::Binary(op), &[a, b]) => binary(op, result, a, b),
        (Pointwise::Compare(op), &[a, b]) => compare(op, elems[0], a, b).into(),
        (Pointwise::Cast(op), &[a]) => cast(op, elems[0], result, a),
        (Pointwise::Math(function), _) => math(function, elems, operands, result),
        (Pointwise::Select, &[condition, a, b]) => [b, a][condition as usize],
        (Pointwise::Fma | Pointwise::MulAdd, &[a, b, c]) => {
            let [a, b, c] = [a, b, c].map(|bits| decode(result, bits));
            let sum = if result == Elem::F64 { a.mul_add(b, c) } else { (a as f32).mul_add(b as f32, c as f32).into() };
            round(result, sum)
        }
        (Pointwise::AddPtr(scale), &[pointer, offset]) => {
            pointer.wrapping_add_signed(elems[1].signed(offset).wrapping_mul(scale.into()))
        }
        _ => unreachable!("the verifier counts operands"),
    };
    bits & result.ones()
}

/// `f64` is wide enough that a sum, product, quotient or root rounded from it is the correctly rounded `f32`.
fn computed(elem: Elem, value: f64) -> u64 {
    round(elem, if elem == Elem::F64 { value } else { (value as f32).into() })
}

fn unary(op: Unary, elem: Elem, a: u64) -> u64 {
    let unused = 64 - elem.bits();
    let float = |function: fn(f64) -> f64| computed(elem, function(decode(elem, a)));
    match op {
        Unary::Abs => elem.signed(a).unsigned_abs(),
        Unary::LeadingZeros => (a.leading_zeros() - unused).into(),
        Unary::TrailingZeros => a.trailing_zeros().min(elem.bits()).into(),
        Unary::CountOnes => a.count_ones().into(),
        Unary::ReverseBits => a.reverse_bits() >> unused,
        Unary::FNeg => float(|x| -x),
        Unary::FAbs => float(f64::abs),
        Unary::Sqrt => float(f64::sqrt),
        Unary::Floor => float(f64::floor),
        Unary::Ceil => float(f64::ceil),
        Unary::Trunc => float(f64::trunc),
        Unary::RoundEven => float(f64::round_ties_even),
    }
}

pub fn binary(op: Binary, elem: Elem, a: u64, b: u64) -> u64 {
    let (x, y) = (i128::from(elem.signed(a)), i128::from(elem.signed(b)));
    let (signed_divisor, divisor, shift) = (if y == 0 { 1 } else { y }, b.max(1), b.min(64));
    let float = |function: fn(f64, f64) -> f64| computed(elem, function(decode(elem, a), decode(elem, b)));
    let bits = match op {
        Binary::Add => (x + y) as u64,
        Binary::Sub => (x - y) as u64,
        Binary::Mul => (x * y) as u64,
        Binary::SDiv => (x / signed_divisor) as u64,
        Binary::SRem => (x % signed_divisor) as u64,
        Binary::UDiv => a / divisor,
        Binary::URem => a % divisor,
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl => (u128::from(a) << shift) as u64,
        Binary::LShr => (u128::from(a) >> shift) as u64,
        Binary::AShr => (x >> shift) as u64,
        Binary::SMin => x.min(y) as u64,
        Binary::SMax => x.max(y) as u64,
        Binary::UMin => a.min(b),
        Binary::UMax => a.max(b),
        Binary::UMulHigh => ((u128::from(a) * u128::from(b)) >> elem.bits()) as u64,
        Binary::FAdd => float(|x, y| x + y),
        Binary::FSub => float(|x, y| x - y),
        Binary::FMul => float(|x, y| x * y),
        Binary::FDiv => float(|x, y| x / y),
        Binary::FMinNum => float(|x, y| if x.is_nan() || y < x { y } else { x }),
        Binary::FMaxNum => float(|x, y| if x.is_nan() || y > x { y } else { x }),
        Binary::FMinimum => float(minimum),
        Binary::FMaximum => float(|x, y| -minimum(-x, -y)),
    };
    bits & elem.ones()
}

fn minimum(x: f64, y: f64) -> f64 {
    if x.is_nan() || y.is_nan() { f64::NAN } else { std::cmp::min_by(x, y, f64::total_cmp) }
}

fn compare(op: Compare, elem: Elem, a: u64, b: u64) -> bool {
    match op {
        Compare::Eq => a == b,
        Compare::SLt => elem.signed(a) < elem.signed(b),
        Compare::ULt => a < b,
        Compare::FEq => decode(elem, a) == decode(elem, b),
        Compare::FLt => decode(elem, a) < decode(elem, b),
        Compare::FLe => decode(elem, a) <= decode(elem, b),
        Compare::FUnordered => decode(elem, a).is_nan() || decode(elem, b).is_nan(),
    }
}

fn cast(op: Cast, from: Elem, to: Elem, a: u64) -> u64 {
    let largest = i128::from(to.ones());
    match op {
        Cast::Trunc | Cast::ZExt | Cast::Bitcast => a,
        Cast::SExt => from.signed(a) as u64,
        Cast::Float | Cast::FloatTowardZero if from == to => a,
        Cast::Float => round(to, decode(from, a)),
        Cast::FloatTowardZero => encode(to, decode(from, a), Rounding::TowardZero),
        Cast::FloatToSigned => (decode(from, a) as i128).clamp(!(largest / 2), largest / 2) as u64,
        Cast::FloatToUnsigned => (decode(from, a) as i128).clamp(0, largest) as u64,
        Cast::SignedToFloat => from_int(to, from.signed(a).into()),
        Cast::UnsignedToFloat => from_int(to, a.into()),
    }
}

fn math(function: MathFn, elems: &[Elem], operands: &[u64], result: Elem) -> u64 {
    let (width, wide) = if elems.contains(&Elem::F64) { (Width::F64, Elem::F64) } else { (Width::F32, Elem::F32) };
    let widen =
        |(&elem, &bits): (&Elem, &u64)| if elem.is_float() { cast(Cast::Float, elem, wide, bits) } else { bits };
    let bits = function.eval(width, &elems.iter().zip(operands).map(widen).collect::<Vec<_>>());
    if function.signature().result == Kind::Float { cast(Cast::Float, wide, result, bits) } else { bits }
}
