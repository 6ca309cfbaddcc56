//! Scalar math functions that kernels may call.

/// A math function beyond plain arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MathFn {
    Exp,
    Exp2,
    Log,
    Log2,
    Sin,
    Cos,
    Erf,
    Rsqrt,
    Fmod,
}
