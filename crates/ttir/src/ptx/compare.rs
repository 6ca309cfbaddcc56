//! `setp`, which compares two values into a predicate.

use oarlock_ir::{Binary, Builder, Compare, Elem, Value};

use super::float::flush;
use super::registers::{Format, Read};

pub fn setp(
    b: &mut Builder,
    modifiers: &[&str],
    format: Format,
    sources: usize,
    read: &mut impl Read,
) -> Option<Value> {
    let flushes = modifiers.last() == Some(&"ftz") && format.elem.is_float();
    let (name, rest) =
        modifiers[..modifiers.len() - usize::from(flushes)].split_first().filter(|_| format.lanes == 1)?;
    let [x, y] = [read(b, 0, format.elem)?, read(b, 1, format.elem)?].map(|x| if flushes { flush(b, x) } else { x });
    let holds = if format.elem.is_float() { floats(b, name, x, y) } else { integers(b, name, format.signed, x, y) }?;
    let op = match (rest, sources) {
        ([], 2) => return Some(holds),
        (["and"], 3) => Binary::And,
        (["or"], 3) => Binary::Or,
        (["xor"], 3) => Binary::Xor,
        _ => return None,
    };
    let other = read(b, 2, Elem::I1)?;
    Some(b.binary(op, holds, other))
}

fn integers(b: &mut Builder, name: &str, signed: bool, x: Value, y: Value) -> Option<Value> {
    let less = if signed { Compare::SLt } else { Compare::ULt };
    let holds = match name {
        "eq" | "ne" => b.compare(Compare::Eq, x, y),
        "lt" | "lo" | "ge" | "hs" => b.compare(less, x, y),
        "gt" | "hi" | "le" | "ls" => b.compare(less, y, x),
        _ => return None,
    };
    Some(if matches!(name, "ne" | "ge" | "hs" | "le" | "ls") { b.not(holds) } else { holds })
}

/// A name that ends in `u` also holds for a NaN, and so negates the opposite comparison.
fn floats(b: &mut Builder, name: &str, x: Value, y: Value) -> Option<Value> {
    let holds = match name {
        "eq" | "neu" => b.compare(Compare::FEq, x, y),
        "lt" | "geu" => b.compare(Compare::FLt, x, y),
        "le" | "gtu" => b.compare(Compare::FLe, x, y),
        "gt" | "leu" => b.compare(Compare::FLt, y, x),
        "ge" | "ltu" => b.compare(Compare::FLe, y, x),
        "ne" | "equ" => {
            let (below, above) = (b.compare(Compare::FLt, x, y), b.compare(Compare::FLt, y, x));
            b.binary(Binary::Or, below, above)
        }
        "nan" | "num" => b.compare(Compare::FUnordered, x, y),
        _ => return None,
    };
    Some(if name.ends_with('u') || name == "num" { b.not(holds) } else { holds })
}
