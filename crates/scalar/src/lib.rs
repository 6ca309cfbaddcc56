//! Scalar math functions that kernels may call.

mod directed;
mod eval;
mod function;
mod special;

pub use function::{Kind, MathFn, Signature, Width};

/// The body of the math helper. `function` comes from [`MathFn::code`]; an unknown one gives a NaN of either width.
pub fn call(function: u64, a: u64, b: u64, c: u64, d: u64) -> u64 {
    let width = if function & 1 == 0 { Width::F32 } else { Width::F64 };
    match usize::try_from(function >> 1).ok().and_then(|id| MathFn::ALL.get(id)) {
        Some(function) => function.eval(width, &[a, b, c, d]),
        None => u64::MAX,
    }
}
