//! Arithmetic on integers, and logic on bits and predicates.

use oarlock_ir::Binary::*;
use oarlock_ir::{Builder, Cast, Compare, Elem, Unary, Value};

use super::integer_of;
use super::registers::{Format, Read};
use crate::libdevice::integer;

/// `name` is the mnemonic without its type.
pub fn apply(b: &mut Builder, name: &[&str], format: Format, sources: usize, read: &mut impl Read) -> Option<Value> {
    let Format { elem, signed, .. } = format;
    let by_sign = |if_signed, otherwise| if signed { if_signed } else { otherwise };
    let extend = if signed { Cast::SExt } else { Cast::ZExt };
    let x = read(b, 0, elem)?;
    let binary = match (name, sources) {
        (["add"], 2) => Some(Add),
        (["sub"], 2) => Some(Sub),
        (["div"], 2) => Some(by_sign(SDiv, UDiv)),
        (["rem"], 2) => Some(by_sign(SRem, URem)),
        (["min"], 2) => Some(by_sign(SMin, UMin)),
        (["max"], 2) => Some(by_sign(SMax, UMax)),
        (["and"], 2) => Some(And),
        (["or"], 2) => Some(Or),
        (["xor"], 2) => Some(Xor),
        _ => None,
    };
    if let Some(op) = binary {
        let y = read(b, 1, elem)?;
        return Some(b.binary(op, x, y));
    }
    Some(match (name, sources) {
        (["not"], 1) => b.not(x),
        (["neg"], 1) => b.binary_int(Mul, x, -1),
        (["abs"], 1) => b.unary(Unary::Abs, x),
        (["brev"], 1) => b.unary(Unary::ReverseBits, x),
        ([name @ ("popc" | "clz")], 1) => integer::call(b, name, &[x], Elem::I32)?,
        ([name @ ("shl" | "shr")], 2) => {
            let distance = read(b, 1, Elem::I32)?;
            let distance = b.binary_int(UMin, distance, 64);
            let distance = b.resize(Cast::ZExt, distance, elem);
            b.binary(if *name == "shl" { Shl } else { by_sign(AShr, LShr) }, x, distance)
        }
        (["mul", part], 2) | (["mad", part], 3) => {
            let y = read(b, 1, elem)?;
            let product = match *part {
                "lo" => b.binary(Mul, x, y),
                "hi" => integer::call(b, if signed { "mulhi" } else { "umulhi" }, &[x, y], elem)?,
                "wide" => {
                    let wide = integer_of(elem.bits() * 2)?;
                    let [x, y] = [x, y].map(|factor| b.cast(extend, factor, wide));
                    b.binary(Mul, x, y)
                }
                _ => return None,
            };
            let addend = if sources == 3 { read(b, 2, b.ty(product).elem)? } else { b.int(b.ty(product), 0) };
            b.binary(Add, product, addend)
        }
        (["lop3"], 4) => {
            let inputs = [x, read(b, 1, elem)?, read(b, 2, elem)?];
            let table = read(b, 3, Elem::I32)?;
            look_up(b, &inputs, b.bits_of(table)?)
        }
        (["prmt"], 3) if elem == Elem::I32 => {
            let (y, selectors) = (read(b, 1, elem)?, read(b, 2, elem)?);
            let picked = integer::call(b, "byte_perm", &[x, y, selectors], elem)?;
            spread_signs(b, picked, selectors)
        }
        (["bfe"], 3) => {
            let [start, length] = field(b, 1, elem, read)?;
            let (shifted, mask) = (b.binary(by_sign(AShr, LShr), x, start), low_bits(b, length));
            let (kept, half) = (b.binary(And, shifted, mask), b.binary_int(LShr, mask, 1));
            let sign = if signed { b.binary(Xor, mask, half) } else { b.int(b.ty(x), 0) };
            let flipped = b.binary(Xor, kept, sign);
            b.binary(Sub, flipped, sign)
        }
        (["bfi"], 4) => {
            let (base, [start, length]) = (read(b, 1, elem)?, field(b, 2, elem, read)?);
            let mask = low_bits(b, length);
            let [mask, inserted] = [mask, x].map(|value| b.binary(Shl, value, start));
            choose_bits(b, mask, inserted, base)
        }
        _ => return None,
    })
}

/// A bit field's start and length, from the low bytes of two sources.
fn field(b: &mut Builder, first: usize, elem: Elem, read: &mut impl Read) -> Option<[Value; 2]> {
    let words = [read(b, first, Elem::I32)?, read(b, first + 1, Elem::I32)?];
    Some(words.map(|word| {
        let byte = b.binary_int(And, word, 0xff);
        b.resize(Cast::ZExt, byte, elem)
    }))
}

fn low_bits(b: &mut Builder, count: Value) -> Value {
    let ones = b.int(b.ty(count), -1);
    let high = b.binary(Shl, ones, count);
    b.not(high)
}

fn choose_bits(b: &mut Builder, mask: Value, if_set: Value, otherwise: Value) -> Value {
    let differing = b.binary(Xor, if_set, otherwise);
    let flips = b.binary(And, differing, mask);
    b.binary(Xor, otherwise, flips)
}

/// The first input picks the upper or the lower half of the truth table.
fn look_up(b: &mut Builder, inputs: &[Value], table: u64) -> Value {
    let half = |b: &mut Builder, table: u64| match &inputs[1..] {
        [] => b.int(b.ty(inputs[0]), -((table & 1) as i64)),
        rest => look_up(b, rest, table),
    };
    let (upper, lower) = (half(b, table >> (1 << (inputs.len() - 1))), half(b, table));
    choose_bits(b, inputs[0], upper, lower)
}

/// Where the fourth bit of a selector is set, `prmt` fills the byte with its sign.
fn spread_signs(b: &mut Builder, picked: Value, selectors: Value) -> Value {
    (0..4).fold(picked, |word, index| {
        let flag = b.binary_int(And, selectors, 8 << (4 * index));
        let is_plain = b.compare_int(Compare::Eq, flag, 0);
        let raised = b.binary_int(Shl, word, 24 - 8 * index);
        let (sign, byte) = (b.binary_int(AShr, raised, 31), b.int(b.ty(word), 0xff << (8 * index)));
        let filled = choose_bits(b, byte, sign, word);
        b.select(is_plain, word, filled)
    })
}
