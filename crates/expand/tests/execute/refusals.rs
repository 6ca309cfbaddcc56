//! What was not expanded is an error, and never a crash or an object that cannot load.

use oarlock_abi::Level;
use oarlock_ir::Elem::{self, *};
use oarlock_ir::{Binary, Cast, LoopOp, MathFn, Native, Op, Pointwise, Unary};

use crate::harness::function;

fn refusal(op: impl Into<Op>, operands: &[Elem], result: Elem, machine: Level) -> String {
    let function = function(&[&[Ptr], operands].concat(), |b, arguments| {
        let value = b.op(op, &arguments[1..], result);
        b.store(arguments[0], value);
    });
    oarlock_llvm::emit(&function, &oarlock_llvm::Options { machine, contract: false }).unwrap_err().message
}

#[test]
fn emission_names_what_it_cannot_do() {
    assert!(refusal(Pointwise::Unary(Unary::Floor), &[F32], F32, Level::Baseline).ends_with("would import floorf"));
    assert!(refusal(Pointwise::Math(MathFn::Exp), &[F32], F32, Level::Avx2).contains("Exp"));
    assert!(refusal(Pointwise::Binary(Binary::FAdd), &[BF16; 2], BF16, Level::Neon).contains("bf16"));
    assert!(refusal(LoopOp::Native(Native::Scale), &[F32; 2], F32, Level::Avx2).contains("Scale"));
    assert!(refusal(Pointwise::Cast(Cast::Trunc), &[I8], I32, Level::Avx2).contains("invalid cast"));
}
