//! Operations and their meaning. No operation has an undefined result, and only memory accesses can trap.

use oarlock_abi::{Helper, SiteKind};

use crate::MathFn;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// Every element has these bits, zero-extended.
    Const(u64),
    /// Applied lane by lane; operands and result have one shape.
    Map(Pointwise),
    /// `(condition)`, with a then and an else region that yield the results.
    If,
    /// `(start, end, step, initial…)`, with a body `(index, carried…)` that yields `carried…`.
    /// Runs while `index < end` as signed integers; the step wraps.
    For,
    /// `(initial…)`, with a head `(carried…)` that yields `(go on, passed…)` and a body `(passed…)` that yields
    /// `carried…`. The results are the last `passed…`.
    While,
    Tile(TileOp),
    Loop(LoopOp),
}

/// Floats narrower than `f32` compute in `f32` and round once, to nearest even.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pointwise {
    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    /// To the result's element type.
    Cast(Cast),
    Math(MathFn),
    /// `(condition, if true, if false)`.
    Select,
    /// `a * b + c`, rounded once.
    Fma,
    /// `a * b + c`, rounded once or twice, whichever is faster.
    MulAdd,
    /// `(pointer, offset)`: adds the sign-extended offset times this many bytes, wrapping.
    AddPtr(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Abs,
    LeadingZeros,
    TrailingZeros,
    CountOnes,
    ReverseBits,
    FNeg,
    FAbs,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    RoundEven,
}

/// Integers wrap. A zero divisor counts as 1. A shift by the width or more, read unsigned, shifts all bits out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    SDiv,
    UDiv,
    SRem,
    URem,
    And,
    Or,
    Xor,
    Shl,
    LShr,
    AShr,
    SMin,
    SMax,
    UMin,
    UMax,
    UMulHigh,
    FAdd,
    FSub,
    FMul,
    FDiv,
    /// These two ignore a NaN operand, quiet or signalling; of two zeros they return either.
    FMinNum,
    FMaxNum,
    /// These two pass a NaN on, and order -0 below +0.
    FMinimum,
    FMaximum,
}

/// The other comparisons are these with swapped operands or a negated result. Integer ones also take pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Eq,
    SLt,
    ULt,
    /// These three are false if an operand is NaN.
    FEq,
    FLt,
    FLe,
    FUnordered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cast {
    Trunc,
    SExt,
    ZExt,
    /// Between element types of one width, `Ptr` included.
    Bitcast,
    /// Rounds once, to nearest even. Overflow into an 8-bit float saturates, as on a GPU.
    Float,
    /// Rounds once, toward zero.
    FloatTowardZero,
    /// These two round toward zero and saturate; NaN gives 0.
    FloatToSigned,
    FloatToUnsigned,
    SignedToFloat,
    UnsignedToFloat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ordering {
    Relaxed,
    Acquire,
    Release,
    AcquireRelease,
}

/// The operands are the pointer, then [`Atomic::values`] values. The result is what memory held before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atomic {
    Load,
    /// Has no result.
    Store,
    Exchange,
    /// `(pointer, expected, new)`, comparing bits.
    CompareExchange,
    /// One of `Add`, `And`, `Or`, `Xor`, `FAdd` and the integer minima and maxima.
    Update(Binary),
}

impl Atomic {
    pub fn values(self) -> usize {
        match self {
            Atomic::Load => 0,
            Atomic::CompareExchange => 2,
            _ => 1,
        }
    }
}

/// Each tile op ends before the next begins. Memory never holds `I1`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TileOp {
    ProgramId(u8),
    NumPrograms(u8),
    /// `0, 1, 2…` as a one-dimensional `I32` tile.
    Iota,
    /// From a scalar, or from a tile of the same rank along its dimensions of size 1.
    Broadcast,
    /// Keeps the row-major order. Either side may be a scalar.
    Reshape,
    /// Axis `i` of the result is axis `order[i]` of the operand.
    Permute(Vec<u8>),
    /// Stacks two values along a new last axis.
    Join,
    /// Undoes `Join`.
    Split,
    /// `(pointers, mask, other)`, all of one shape.
    Load {
        volatile: bool,
    },
    /// `(pointers, values, mask)`. Of two lanes with one address, either may win.
    Store,
    /// The operands of [`Atomic`], then a mask; lane by lane in row-major order. Masked-off lanes give 0.
    /// Updates whose results are unused may be reordered, and combined with each other first.
    Atomic(Atomic, Ordering),
    /// `(tiles…)`, with a scalar combiner `(left…, right…)` that is associative and commutative.
    Reduce {
        axis: u8,
    },
    /// `(tiles…)`, with an associative scalar combiner `(so far…, next…)`. Inclusive.
    Scan {
        axis: u8,
        reverse: bool,
    },
    /// `(a, b, c)`: `a × b + c` over the last two axes, of rank 2 or 3. Products are summed in any order, in
    /// `c`'s type or a wider one. Integers are sign-extended.
    Dot,
    /// `(source, indices)`, shaped as `indices`, which are taken modulo the source's size along the axis.
    Gather {
        axis: u8,
    },
    /// `(values, mask)`: counts each of `0..bins` into a one-dimensional tile; other values count nowhere.
    Histogram,
    /// `(tiles…)`, with a scalar region that is run for each lane and yields that lane of each result.
    ForEachLane,
    /// `(mask, values…)`, all of one shape: tells the runtime of each active lane, which may stop the launch.
    Report(SiteKind),
    /// A monotonic time in nanoseconds, as an `I64`.
    Clock,
}

/// Accesses need no alignment, and a masked-off lane touches no memory. Memory never holds `I1`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LoopOp {
    /// A constant with these bits in its lanes.
    Lanes(Vec<u64>),
    Splat,
    /// `(a, b)`, of one type: picks lanes from their concatenation. Operands and result may be scalars.
    Shuffle(Vec<u32>),
    /// The same bytes as another type, whose lane count may differ. Neither holds `I1` or `Ptr`.
    Reinterpret,
    /// Whether any lane of an `I1` vector is set.
    Any,
    /// `(arena)`: the address of this scratch buffer. Gone once buffers have their places.
    Buffer(u32),
    /// `(pointer)`.
    Load {
        volatile: bool,
    },
    /// `(pointer, mask, other)`; also for scalars.
    MaskedLoad,
    /// `(pointers, mask, other)`.
    Gather,
    /// `(pointer, value)`.
    Store,
    /// `(pointer, value)`: a store that bypasses the caches. The pointer is aligned to the value's size, or to 64
    /// bytes if that is less. The runtime orders such stores at the end of a launch.
    StreamingStore,
    /// `(pointer, value, mask)`; also for scalars.
    MaskedStore,
    /// `(pointers, values, mask)`.
    Scatter,
    /// `(pointer)`: a hint to fetch a line into this cache level, 1 or 2. Never traps.
    Prefetch {
        level: u8,
        write: bool,
    },
    /// On scalars. An addition of floats may also take a vector of 16 bytes, at an address that is a multiple of 16.
    Atomic(Atomic, Ordering),
    /// `(context, words…)`: up to five `I64`s, giving an `I64`.
    Call(Helper),
    /// `(condition)`: returns 1 from the entry point if it holds.
    StopIf,
    /// An instruction of some targets. Where the machine lacks it, it is emitted as plain arithmetic.
    Native(Native),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Native {
    /// `(sum, a, b)`: each `I32` lane of `a` and `b` is a pair of `BF16`s; adds both products to the `F32` lane.
    DotPairsBf16,
    /// `(sum, a, b)`: each `I32` lane of `a` and `b` is a pair of signed `I16`s; adds both products, wrapping.
    DotPairsI16,
    /// `(sum, a, b)`: each `I32` lane of `a` is four unsigned bytes, and of `b` four signed ones; adds the products.
    DotQuadsI8,
    /// `(condition)`: the same scalar, with a hint that it seldom holds.
    Rarely,
    /// `(x, n)`: `x * 2^floor(n)`, where an infinite `n` overrides a NaN `x`. This one and those below exist only on
    /// AVX-512, so only the expansion for such a machine makes them.
    Scale,
    /// `x - floor(x)`, rounded down; 0 for an infinity.
    Fraction,
    /// `floor(log2 |x|)` as a float.
    Exponent,
    /// `x` scaled by a power of two into `[0.75, 1.5)`; NaN if `x < 0`, and ±1 for ±0 and +∞.
    Mantissa,
    /// `1 / sqrt(x)` to 14 bits.
    RsqrtEstimate,
    /// Whether each `F32` lane is subnormal.
    IsSubnormal,
    /// `F32` to `BF16`, to nearest even, but with subnormals taken as zeros. Needs the BF16 extension.
    FlushToBf16,
}

impl Op {
    /// Whether the results depend on the operands alone, so that the op can be moved, shared or dropped.
    pub fn is_pure(&self) -> bool {
        use {LoopOp as L, TileOp as T};
        match self {
            Op::Const(_) | Op::Map(_) => true,
            Op::If | Op::For | Op::While => false,
            Op::Tile(op) => {
                op.is_view()
                    || matches!(op, T::ProgramId(_) | T::NumPrograms(_) | T::Iota)
                    || matches!(op, T::Dot | T::Gather { .. } | T::Histogram)
            }
            Op::Loop(op) => {
                matches!(
                    op,
                    L::Lanes(_) | L::Splat | L::Shuffle(_) | L::Reinterpret | L::Any | L::Buffer(_) | L::Native(_)
                )
            }
        }
    }

    /// Whether the op must run even if nothing uses its results. What its regions do is not counted.
    pub fn has_effect(&self) -> bool {
        use {LoopOp as L, TileOp as T};
        match self {
            Op::Tile(op) => matches!(op, T::Load { volatile: true } | T::Store | T::Atomic(..) | T::Report(_)),
            Op::Loop(L::Load { volatile: false } | L::MaskedLoad | L::Gather | L::Call(Helper::Math)) => false,
            Op::Loop(_) => !self.is_pure(),
            _ => false,
        }
    }
}

impl TileOp {
    /// Whether the op only rearranges its operands' elements.
    pub fn is_view(&self) -> bool {
        matches!(self, TileOp::Broadcast | TileOp::Reshape | TileOp::Permute(_) | TileOp::Join | TileOp::Split)
    }
}

impl From<Pointwise> for Op {
    fn from(op: Pointwise) -> Op {
        Op::Map(op)
    }
}

impl From<TileOp> for Op {
    fn from(op: TileOp) -> Op {
        Op::Tile(op)
    }
}

impl From<LoopOp> for Op {
    fn from(op: LoopOp) -> Op {
        Op::Loop(op)
    }
}
