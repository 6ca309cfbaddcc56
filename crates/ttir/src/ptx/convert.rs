//! `cvt`, between integers and floats of each width.

use oarlock_ir::{Binary, Builder, Cast, Compare, Elem, Unary, Value};

use super::float::flush;
use super::registers::{Format, Read, join_bits};
use crate::libdevice::rounding::{self, Mode};
use crate::libdevice::saturate;

pub fn cvt(
    b: &mut Builder,
    modifiers: &[&str],
    to: Format,
    from: Format,
    sources: usize,
    read: &mut impl Read,
) -> Option<Value> {
    if sources as u32 * from.lanes != to.lanes || to.elem == Elem::I1 || from.elem == Elem::I1 {
        return None;
    }
    // Of two sources, the first goes into the upper half.
    let lanes: Vec<Vec<Value>> = (0..sources).rev().map(|at| from.lanes_of(b, at, read)).collect::<Option<_>>()?;
    let lanes = lanes.concat().into_iter().map(|x| convert(b, modifiers, x, to, from.signed));
    let lanes: Vec<Value> = lanes.collect::<Option<_>>()?;
    join_bits(b, &lanes)
}

fn convert(b: &mut Builder, modifiers: &[&str], mut x: Value, to: Format, signed: bool) -> Option<Value> {
    let from = b.ty(x).elem;
    let (mut mode, mut to_whole, mut flushes, mut saturates) = (Mode::Nearest, false, false, false);
    for &modifier in modifiers {
        match modifier {
            "ftz" => flushes = true,
            "sat" if from.is_float() || to.elem.is_float() => saturates = true,
            "satfinite" if from.is_float() => {
                let limit = greatest_finite(to.elem)?;
                for (op, bound) in [(Binary::FMinimum, limit), (Binary::FMaximum, -limit)] {
                    let bound = b.float(b.ty(x), bound);
                    x = b.binary(op, x, bound);
                }
            }
            _ => {
                (mode, to_whole) =
                    (Mode::named(modifier.strip_suffix('i').unwrap_or(modifier))?, modifier.ends_with('i'))
            }
        }
    }
    let x = if flushes && from == Elem::F32 { flush(b, x) } else { x };
    let value = match (from.is_float(), to.elem.is_float()) {
        (false, false) => b.resize(if signed { Cast::SExt } else { Cast::ZExt }, x, to.elem),
        // A NaN gives 0 only in the narrower types.
        (true, false) if from == Elem::F64 || to.elem == Elem::I64 => {
            let whole = rounding::convert(b, mode, x, to.elem, to.signed)?;
            let is_nan = b.compare(Compare::FUnordered, x, x);
            let top_bit = b.constant(b.ty(whole), 1 << (to.elem.bits() - 1));
            b.select(is_nan, top_bit, whole)
        }
        (true, false) => rounding::convert(b, mode, x, to.elem, to.signed)?,
        (true, true) if to_whole && from == to.elem => {
            b.unary([Unary::RoundEven, Unary::Trunc, Unary::Floor, Unary::Ceil][mode as usize], x)
        }
        (_, true) if to_whole || (to.elem.bits() == 8 && mode != Mode::Nearest) => return None,
        // The way back, which finds the direction of the error, would not be exact.
        (false, true) if to.elem.bits() < 32 && mode != Mode::Nearest => return None,
        (_, true) => rounding::convert(b, mode, x, to.elem, signed)?,
    };
    let value = if flushes && to.elem == Elem::F32 { flush(b, value) } else { value };
    Some(if saturates && to.elem.is_float() { saturate(b, value) } else { value })
}

fn greatest_finite(elem: Elem) -> Option<f64> {
    Some(match elem {
        Elem::F8E4M3 => 448.0,
        Elem::F8E5M2 => 57344.0,
        Elem::F16 => 65504.0,
        Elem::BF16 => f32::from_bits(0x7f7f_0000).into(),
        _ => return None,
    })
}
