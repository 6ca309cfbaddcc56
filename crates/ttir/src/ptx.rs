//! The one-instruction forms of inline PTX that have a meaning on any machine.

use oarlock_ir::{Builder, MathFn, Pointwise, Type, Value};

/// `None` if the text is not understood. Operands and results have one shape, and the text handles `pack` lanes
/// at a time.
pub fn inline_asm(b: &mut Builder, text: &str, pack: u32, operands: &[Value], results: &[Type]) -> Option<Vec<Value>> {
    let words: Vec<&str> = text.split([' ', '\t', '\n', ',', ';']).filter(|word| !word.is_empty()).collect();
    let (&[instruction, "$0", "$1"], 1, &[result]) = (&words[..], pack, results) else { return None };
    let function = match instruction {
        "tanh.approx.f32" => MathFn::Tanh,
        "ex2.approx.f32" => MathFn::Exp2,
        _ => return None,
    };
    Some(vec![b.op(Pointwise::Math(function), operands, result)])
}
