//! Sums tiles of f16 and bf16 in f32, and rounds once.
//!
//! A GPU adds by a tree, whose error grows slowly. A vector loop adds in long chains, where a narrow sum soon stalls.

use oarlock_ir::{Binary, Cast, Elem, Function, Type, rewrite};

use super::reduces_by;

pub fn run(kernel: &Function) -> Function {
    rewrite(kernel, &|rewriter, inst, operands| {
        let result = kernel.ty(*inst.results.first()?);
        if !matches!(result.elem, Elem::F16 | Elem::BF16) || reduces_by(inst) != Some(Binary::FAdd) {
            return None;
        }
        let b = &mut rewriter.b;
        let terms = b.cast(Cast::Float, operands[0], Elem::F32);
        let pair = b.open(&[Type::from(Elem::F32); 2]);
        let total = b.binary(Binary::FAdd, pair[0], pair[1]);
        let combiner = b.close(vec![total]);
        let wide = b.push(inst.op.clone(), &[terms], &[result.with_elem(Elem::F32)], vec![combiner]);
        Some(vec![b.cast(Cast::Float, wide[0], result.elem)])
    })
}
