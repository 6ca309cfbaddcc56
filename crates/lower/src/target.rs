//! What a schedule may choose from: the CPU level, its costs and the fast paths.

use oarlock_abi::Level;
use oarlock_ir::Elem;

use crate::cost::Costs;

macro_rules! fast_paths {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// An optimisation that the lowering is right without. Each has a file test, which also switches it off.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum FastPath {
            $($(#[$doc])* $name,)*
        }

        impl FastPath {
            pub const ALL: &[FastPath] = &[$(FastPath::$name,)*];
        }
    };
}

fast_paths! {
    /// Neighbouring programs that each go down a narrow strip of a matrix run as one.
    MergedPrograms,
    /// Sinks over one index space share a nest.
    Fusion,
    /// So do stores into each other's gaps.
    DisjointStores,
    /// A costly expression is computed once, into scratch.
    Materialisation,
    /// A materialised tile that is uniform outside a mask stores only the inside.
    UniformPadding,
    /// A store over the very elements that it reads needs no copy.
    InPlaceStore,
    /// What every later mask hides is not computed.
    Demand,
    /// An axis that is too narrow for a vector shares it with the next.
    NarrowAxes,
    /// Rows of one vector go several to a step.
    StackedRows,
    /// Padded rows of a few vectors are cut into bands of columns.
    Bands,
    /// A load that is contiguous across the row is transposed in registers.
    Transposition,
    /// A small stride is a shuffle.
    Shuffles,
    /// A stride that is known only at run time is tested for 1.
    StrideGuard,
    /// A row is split where a bounds mask changes.
    MaskSplitting,
    /// A remainder is affine until it starts over.
    AffineDivision,
    /// So are an absolute value and a clamp, until they fold.
    AffineFolds,
    /// A remainder that is split further is divided once for each period.
    Periods,
    /// The partitions of a whole period are found once for all periods.
    FixedPeriods,
    /// The few elements beyond a fold go one at a time, and need no gather.
    ScalarBorders,
    /// The borders of a stencil do not split its short rows.
    MaskedStencil,
    /// Their masks are computed once for all rows.
    TabulatedBorders,
    /// A short row that needs no splitting takes a loop of fixed length.
    WholeRow,
    /// A short row is taken whole under its masks.
    MaskedRow,
    Unrolling,
    /// The copies of an unrolled body go as one wide vector.
    Lockstep,
    /// Scratch that every row reads alike is loaded once.
    HoistedReads,
    /// A partition whose masks are all off does next to nothing.
    SkippedPadding,
    /// The last vector of a partition overlaps the one before, and needs no mask.
    OverlappingTail,
    /// A load that is masked off reads a block of zeros, and needs no mask.
    RedirectedLoads,
    /// Stores may bypass the caches.
    Streaming,
    /// A maximum or minimum tests one vector of a step for NaNs, and takes a single instruction for each.
    ChainedExtremes,
    /// A loop that accumulates each row's reduction does many iterations at once.
    BatchedReduction,
    /// Several rows of a batch are read together.
    InterleavedRows,
    /// A reduction across rows takes several of them in one pass (unroll and jam).
    JammedRows,
    /// A small tile that a loop carries stays in registers.
    RegisterPromotion,
    TilePrefetch,
    /// A later looked-up row of the same tile is fetched.
    RowPrefetch,
    /// A looked-up tile of a later iteration or program is fetched.
    IndirectPrefetch,
    /// A cursor finds small ones further ahead, also in later programs.
    PrefetchAcrossPrograms,
    /// Atomic updates of contiguous rows, whose results are unused, are vector arithmetic under a lock.
    LockedUpdates,
    /// Scattered ones are combined in a cache of the thread's own.
    CombinedUpdates,
    /// Neighbouring atomic float additions share a compare-and-swap.
    WideAtomics,
    /// Narrow operands are multiplied in pairs or fours.
    PackedArithmetic,
    /// A dot updates its loop's accumulator in place.
    InPlaceAccumulator,
    /// A loop that only accumulates a dot packs several iterations, and multiplies them at once.
    BatchedDot,
    /// `a` gives the vectors, and the sums are transposed.
    SwappedOperands,
    /// An operand that the loop does not change is packed once.
    InvariantOperand,
    /// An operand that lies in scratch as a panel would is not packed.
    OperandInPlace,
    /// Packed panels are cached for a thread's later programs.
    PanelCache,
    /// The microkernel fetches what later iterations will pack.
    PanelPrefetch,
    /// Cheap arithmetic on the accumulator is done as the microkernel loads it.
    FoldedAccumulator,
    /// Depth at which both operands are masked to zero is skipped.
    ZeroDepth,
    /// Blocks outside a causal or other diagonal mask are skipped.
    DiagonalMasks,
    /// One or two rows are multiplied without packing.
    UnpackedRows,
    /// A few rows times a `b` that runs along the depth read it in long streams.
    LongRows,
}

#[derive(Clone, Copy)]
pub struct Target {
    pub level: Level,
    pub costs: Costs,
    disabled: Option<FastPath>,
}

impl Target {
    pub fn new(level: Level, disabled: Option<FastPath>) -> Target {
        Target { level, costs: Costs::of(level), disabled }
    }

    pub fn allows(&self, path: FastPath) -> bool {
        self.disabled != Some(path)
    }

    pub fn has_free_masks(&self) -> bool {
        self.level.has_free_masks()
    }

    pub fn lanes_of(&self, elem: Elem) -> u32 {
        self.level.vector_bytes() / elem.bytes()
    }
}
