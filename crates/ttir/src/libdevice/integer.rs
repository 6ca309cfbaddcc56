//! The functions from integers to integers.

use oarlock_ir::Binary::*;
use oarlock_ir::{Builder, Cast, Compare, Elem, Unary, Value};

pub fn call(b: &mut Builder, name: &str, operands: &[Value], result: Elem) -> Option<Value> {
    let (name, signed) = match name {
        "umulhi" | "umul64hi" | "umul24" | "uhadd" | "urhadd" | "usad" => (&name[1..], false),
        _ => (name, true),
    };
    let shift_right = if signed { AShr } else { LShr };
    let value = match (name, operands) {
        ("abs" | "llabs", &[x]) => b.unary(Unary::Abs, x),
        ("clz" | "clzll", &[x]) => b.unary(Unary::LeadingZeros, x),
        ("popc" | "popcll", &[x]) => b.unary(Unary::CountOnes, x),
        ("brev" | "brevll", &[x]) => b.unary(Unary::ReverseBits, x),
        ("ffs" | "ffsll", &[x]) => {
            let (zeros, is_zero) = (b.unary(Unary::TrailingZeros, x), b.compare_int(Compare::Eq, x, 0));
            let position = b.binary_int(Add, zeros, 1);
            b.select(is_zero, x, position)
        }
        ("mulhi" | "mul64hi", &[x, y]) if signed => signed_multiply_high(b, x, y),
        ("mulhi" | "mul64hi", &[x, y]) => b.binary(UMulHigh, x, y),
        ("mul24", &[x, y]) => {
            let [x, y] = [x, y].map(|factor| {
                let raised = b.binary_int(Shl, factor, 8);
                b.binary_int(shift_right, raised, 8)
            });
            b.binary(Mul, x, y)
        }
        // x + y = 2 (x & y) + (x ^ y) = 2 (x | y) - (x ^ y)
        ("hadd" | "rhadd", &[x, y]) => {
            let (common, combine) = if name == "hadd" { (And, Add) } else { (Or, Sub) };
            let (common, differing) = (b.binary(common, x, y), b.binary(Xor, x, y));
            let half = b.binary_int(shift_right, differing, 1);
            b.binary(combine, common, half)
        }
        ("sad", &[x, y, sum]) => {
            let [high, low] = if signed { [SMax, SMin] } else { [UMax, UMin] }.map(|op| b.binary(op, x, y));
            let distance = b.binary(Sub, high, low);
            b.binary(Add, distance, sum)
        }
        ("byte_perm", &[low, high, selectors]) => permute_bytes(b, low, high, selectors),
        _ => return None,
    };
    Some(b.resize(Cast::ZExt, value, result))
}

/// Read as unsigned, a negative factor adds the other one to the high half.
fn signed_multiply_high(b: &mut Builder, x: Value, y: Value) -> Value {
    let unsigned = b.binary(UMulHigh, x, y);
    [(x, y), (y, x)].into_iter().fold(unsigned, |high, (factor, other)| {
        let if_negative = b.binary_int(AShr, factor, 63);
        let excess = b.binary(And, if_negative, other);
        b.binary(Sub, high, excess)
    })
}

pub fn join_words(b: &mut Builder, high: Value, low: Value) -> Value {
    let [high, low] = [high, low].map(|word| b.cast(Cast::ZExt, word, Elem::I64));
    let raised = b.binary_int(Shl, high, 32);
    b.binary(Or, raised, low)
}

/// Three bits of each nibble of `selectors` pick one of eight bytes.
fn permute_bytes(b: &mut Builder, low: Value, high: Value, selectors: Value) -> Value {
    let (bytes, selectors) = (join_words(b, high, low), b.cast(Cast::ZExt, selectors, Elem::I64));
    let nothing = b.constant(b.ty(bytes), 0);
    (0..4).fold(nothing, |picked, index| {
        let steps = [(LShr, 4 * index), (And, 7), (Shl, 3)];
        let position = steps.into_iter().fold(selectors, |value, (op, operand)| b.binary_int(op, value, operand));
        let shifted = b.binary(LShr, bytes, position);
        let byte = b.binary_int(And, shifted, 0xff);
        let placed = b.binary_int(Shl, byte, 8 * index);
        b.binary(Or, picked, placed)
    })
}
