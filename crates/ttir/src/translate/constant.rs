//! Translates `arith.constant`.

use oarlock_ir::{Builder, Compare, Elem, TileOp, Type, Value};

use super::{Instance, Result};
use crate::syntax::Attribute;

/// The bits of each element, or of one that stands for all.
pub fn elements(instance: &Instance) -> Result<Vec<u64>> {
    let ty = instance.ty()?;
    let items = match instance.op.attribute("value") {
        Some(Attribute::List(items)) => &items[..],
        Some(item) => std::slice::from_ref(item),
        None => &[],
    };
    let literal = |item: &Attribute| if let Attribute::Literal(text) = item { literal(ty.elem, text) } else { None };
    let elements = match items {
        [Attribute::Text(dump)] => hex_dump(ty.elem, dump),
        _ => items.iter().map(literal).collect(),
    };
    let fits = |elements: &Vec<u64>| elements.len() == 1 || elements.len() == ty.lanes() as usize;
    elements.filter(fits).ok_or_else(|| format!("its value is not a constant of type {ty}").into())
}

pub fn build(b: &mut Builder, ty: Type, elements: &[u64]) -> Value {
    let mut tile = b.constant(ty, elements[0]);
    for (lane, &bits) in elements.iter().enumerate().filter(|&(_, &bits)| bits != elements[0]) {
        let lanes = b.op(TileOp::Iota, &[], Type::tile(Elem::I32, &[ty.lanes()]));
        let lanes = b.op(TileOp::Reshape, &[lanes], ty.with_elem(Elem::I32));
        let (here, value) = (b.compare_int(Compare::Eq, lanes, lane as i64), b.constant(ty, bits));
        tile = b.select(here, value, tile);
    }
    tile
}

/// Long constants are printed as their little-endian bytes.
fn hex_dump(elem: Elem, dump: &str) -> Option<Vec<u64>> {
    let digits = dump.strip_prefix("0x")?.as_bytes();
    let width = 2 * elem.bytes() as usize;
    let element = |digits: &[u8]| {
        let big_endian = u64::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()?;
        (digits.len() == width && elem != Elem::I1).then(|| big_endian.swap_bytes() >> (64 - elem.bits()))
    };
    digits.chunks(width).map(element).collect()
}

fn literal(elem: Elem, text: &str) -> Option<u64> {
    if let Some(digits) = text.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok().filter(|&bits| bits <= elem.ones());
    }
    match (elem, text) {
        (Elem::I1, "true" | "false") => Some((text == "true").into()),
        _ if elem.is_int() => {
            let range = -(1 << (elem.bits() - 1))..=i128::from(elem.ones());
            text.parse::<i128>().ok().filter(|value| range.contains(value)).map(|value| value as u64 & elem.ones())
        }
        (Elem::F64, _) => text.parse().ok().map(f64::to_bits),
        (Elem::F32, _) => text.parse::<f32>().ok().map(|value| value.to_bits().into()),
        _ => narrow_float(elem, text.parse().ok()?),
    }
}

/// A decimal is printed with enough digits to single out a finite value of its type, so this only finds the nearest.
fn narrow_float(elem: Elem, value: f64) -> Option<u64> {
    let (fraction_bits, bias) = match elem {
        Elem::F8E4M3 => (3, 7),
        Elem::F8E5M2 => (2, 15),
        Elem::F8E4M3Fnuz => (3, 8),
        Elem::F8E5M2Fnuz => (2, 16),
        Elem::F16 => (10, 15),
        Elem::BF16 => (7, 127),
        _ => return None,
    };
    let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(1 - bias);
    let significand = (value.abs() * 2f64.powi(fraction_bits - exponent)).round_ties_even() as u32;
    let magnitude = (((exponent + bias - 1) as u64) << fraction_bits) + u64::from(significand);
    let sign = 1 << (elem.bits() - 1);
    let has_sign = magnitude != 0 || !matches!(elem, Elem::F8E4M3Fnuz | Elem::F8E5M2Fnuz);
    (magnitude < sign).then_some(if value.is_sign_negative() && has_sign { sign | magnitude } else { magnitude })
}
