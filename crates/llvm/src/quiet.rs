//! Finds the floats that cannot be signalling NaNs, so that a reduction quietens each input once, and no partial result.

use oarlock_ir::{Binary, Elem, Function, LoopOp, Op, Pointwise, Value};

/// Indexed by value. Arithmetic does not count, since LLVM may find that it is an identity and drop it.
pub fn quiet_values(function: &Function) -> Vec<bool> {
    let mut quiet = vec![false; function.types.len()];
    // Pairs of a value and one that it may be a copy of.
    let mut copies: Vec<(Value, Value)> = vec![];
    let mut link = |to: &[Value], from: &[Value]| copies.extend(to.iter().copied().zip(from.iter().copied()));
    function.body.walk(&mut |inst| match (&inst.op, &inst.regions[..], &inst.results[..]) {
        (&Op::Const(bits), _, &[result]) => quiet[result.index()] = !is_signalling(function.ty(result).elem, bits),
        (Op::Map(Pointwise::Binary(Binary::FMinNum | Binary::FMaxNum)), _, &[result]) => quiet[result.index()] = true,
        (Op::Map(Pointwise::Select), _, &[result]) => link(&[result; 2], &inst.operands[1..]),
        (Op::Loop(LoopOp::Splat | LoopOp::Shuffle(_)), _, &[result]) => link(&[result; 2], &inst.operands),
        (Op::If, regions, results) => regions.iter().for_each(|region| link(results, &region.yields)),
        (Op::For, [body], results) => {
            for from in [&inst.operands[3..], &body.yields] {
                link(results, from);
                link(&body.args[1..], from);
            }
        }
        _ => {}
    });
    copies.iter().for_each(|(to, _)| quiet[to.index()] = true);
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (to, from) in &copies {
            if quiet[to.index()] && !quiet[from.index()] {
                (quiet[to.index()], has_changed) = (false, true);
            }
        }
    }
    quiet
}

fn is_signalling(elem: Elem, bits: u64) -> bool {
    match elem {
        Elem::F32 => f32::from_bits(bits as u32).is_nan() && bits & 1 << 22 == 0,
        Elem::F64 => f64::from_bits(bits).is_nan() && bits & 1 << 51 == 0,
        _ => false,
    }
}
