//! Every tuning threshold of the lowering. A *cost* is roughly the instructions that one vector takes.

use oarlock_abi::Level;

pub const LINE_BYTES: u32 = 64;

// Canonicalisation and analysis do not know the level.

/// A reduction over up to this many elements is unrolled into the expression.
pub const SHORT_AXIS: u32 = 4;
/// Partitions shorter than this cost more to set up than dividing lane by lane does.
pub const SHORTEST_PARTITION: i64 = 8;
/// The hardware prefetcher follows fewer rows than this from iteration to iteration, so they need no batching.
pub const FEWEST_BATCHED_ROWS: u32 = 4;
/// Folding the lanes of a shorter row in every iteration would cost more than it saves…
pub const SHORTEST_EARLY_REDUCTION: u32 = 128;
/// …unless the iterations are batched, and so fold seldom.
pub const SHORTEST_BATCHED_REDUCTION: u32 = 32;
/// A reduction down the columns of a smaller tile would spend too much on its results in every iteration.
pub const SMALLEST_EARLY_COLUMNS: [u32; 2] = [16, 32];
/// Both arms of a flattened branch are computed, so together they must be this short.
pub const MOST_FLATTENED_OPS: usize = 24;
/// A loop over the taps of a stencil is unrolled if that makes up to this many loads…
pub const MOST_UNROLLED_LOADS: u64 = 32;
/// …and this many ops.
pub const MOST_UNROLLED_OPS: u64 = 1536;

macro_rules! table {
    ($level:ident; $($(#[$doc:meta])* $name:ident: $ty:ty = $value:expr,)*) => {
        #[derive(Clone, Copy)]
        pub struct Costs {
            $($(#[$doc])* pub $name: $ty,)*
        }

        impl Costs {
            pub fn of($level: Level) -> Costs {
                Costs { $($name: $value,)* }
            }
        }
    };
}

table! {
    level;

    // Merged programs

    /// Narrower blocks would share vectors with their neighbours.
    narrowest_merged_block: u32 = 16,
    /// Programs are merged until they read this much of each row…
    merged_row_bytes: u32 = 8 << 10,
    /// …or until a tile has this many elements.
    largest_merged_tile: u32 = 1 << 18,
    /// The programs of an element-wise kernel are merged up to this many elements.
    merged_block: u32 = 1024,

    // Materialisation and fusion

    /// From this cost on, an expression is materialised rather than evaluated by several sinks…
    materialise_shared: u32 = 8,
    /// …or again for each copy of a broadcast…
    materialise_broadcast: u32 = 3,
    /// …or for both halves of a split, where each stage of a butterfly would double it…
    materialise_split: u32 = 16,
    /// …or for each position of an unrolled reduction…
    materialise_unrolled: u32 = 3,
    /// …or one lane at a time.
    materialise_serial: u32 = 4,
    /// The cost of a load that is irregular along every axis.
    gather: u32 = 16,
    /// Expressions are evaluated by recursion…
    deepest_expr: u32 = 256,
    /// …and their code is repeated in each version of a loop. Views of one tile can double the parts at every step.
    most_expr_parts: usize = 1024,
    /// A nest with more stores and reductions than this runs out of registers.
    most_fused: usize = 6,
    /// A tile that flows into more places than this is taken to be needed whole.
    most_demand_flows: usize = 1000,
    /// About what a core's second-level cache holds. A larger buffer is reported.
    big_buffer_bytes: u64 = 1 << 20,
    /// How many registers a loop's carried tiles may take.
    promoted_vectors: u32 = level.vector_registers() / 2,

    // Axes

    /// What an access costs a vector if it is contiguous or uniform…
    access_contiguous: u32 = 2,
    /// …if its stride is small…
    access_shuffled: u32 = 6,
    /// …if its stride may iteration out to be 1…
    access_guarded: u32 = 8,
    /// …if it is a load that can be transposed…
    access_transposed: u32 = 10,
    /// …and otherwise.
    access_scattered: u32 = 64,
    /// The largest stride that is small, and so the most vectors that one shuffled access spans.
    small_stride: i64 = 4,
    /// Contiguous pieces of this many lanes are accessed one by one, and not shuffled.
    whole_piece: usize = 8,
    /// A row of one vector is all overhead and latency, so a step takes this many.
    stacked_rows: u32 = 4,
    /// An axis that may end early gets a loop of its own if the other axes have this many positions.
    shortest_bounded_row: u32 = 16,
    /// Narrower axes are left to shuffles and gathers.
    smallest_transpose: u32 = 4,
    /// A larger block would not fit the registers.
    largest_transpose: u32 = 16,
    /// In vectors: wider rows are not cut into bands…
    widest_banded_row: u32 = 4,
    /// …nor are fewer rows than this.
    fewest_banded_rows: u32 = 16,
    /// Up to this many columns that are left over get a narrower band.
    narrow_band: u32 = 2,

    // Rows

    /// In vectors.
    tiny_tile: u32 = 4,
    /// Where masks are cheap, a row of up to this many elements is never split at them.
    tiny_row: u32 = 16,
    /// Rows of up to this many vectors get a loop of fixed length, since finding their partitions would show.
    short_row: u32 = 16,
    /// A whole row that costs up to this needs no loop.
    unrolled_row: u32 = 48,
    /// Where masks are free, a row of up to this many vectors is quicker masked than split…
    masked_row: u32 = 8,
    /// …if it costs up to this, since its padding is computed too.
    masked_row_cost: u32 = 200,
    /// A row whose loads have this many bounds of their own is that of a stencil.
    stencil_bounds: usize = 2,
    /// Where addresses fold, a partition of up to this many elements takes a scalar loop.
    scalar_partition: i64 = 4,
    /// In a longer period, finding the partitions does not show.
    longest_fixed_period: i64 = 512,
    fixed_partitions: u32 = 4,
    /// A shorter block holds too few whole periods.
    shortest_flat_block: u32 = 128,
    /// Whether a masked load of 32 bits or more is cheap, even if other masked accesses are not.
    masks_loads_well: bool = level == Level::Avx2,
    /// A body that costs more than this is worth skipping in padding, and its copies go in lockstep.
    heavy_body: u32 = 12,
    /// A body that costs more than this is not copied, neither to unroll it nor for an unmasked tail.
    copied_body: u32 = 48,
    unroll: u32 = 4,
    /// This many reductions hide each other's latency, so that each can add its steps one after another.
    enough_chains: usize = 4,
    /// From this many vectors in a step, a maximum repays a branch. NEON has no instruction that keeps one side at a NaN.
    shortest_extreme_chain: usize = if level == Level::Neon { usize::MAX } else { 4 },
    /// Shorter rows have too few whole cache lines to stream.
    shortest_streamed_row_bytes: u32 = 4 * LINE_BYTES,
    /// A shorter partition streams only if it is whole lines, since its ends would go through the caches.
    shortest_ragged_stream_bytes: u32 = 16 * LINE_BYTES,

    // Iteration batching

    /// Each iteration of a batch has a place for its scalars.
    largest_batch: u32 = 128,
    /// How much of each row a batch of reductions adds up to.
    batched_row_bytes: u32 = 16 << 10,
    /// Rows of up to this cost wait for memory, which delivers several streams at once much faster than one.
    memory_bound: u32 = 12,
    interleaved_rows: u32 = 4,
    /// With fewer rows, too many passes of a jammed reduction would be partly padding.
    fewest_jammed_rows: u32 = 16,
    /// Shorter rows are no streams.
    shortest_jammed_row: u32 = 512,
    /// How many passes ahead a jammed reduction fetches. Merged programs may fill only a little of its rows.
    jammed_lead: u32 = 2,

    // Prefetching

    /// Small tiles are fetched several at a time, to stay about this far ahead…
    tile_lead_bytes: u32 = 8 << 10,
    /// …but no more than this many.
    most_tiles_ahead: u32 = 8,
    /// The same for looked-up tiles in a loop. Each misses every cache and the page tables, with no help from hardware.
    indirect_lead_bytes: u32 = if level.is_avx512() { 8 << 10 } else { 4 << 10 },
    most_iterations_ahead: u32 = 32,
    /// This many such tiles are touched in a row, so that their misses in the TLB overlap.
    page_walks: u32 = 8,
    /// The cache level that such a touch fetches into.
    page_walk_level: u8 = if level.is_avx512() { 1 } else { 2 },
    /// How far ahead the rows of one tile are fetched…
    row_lead_bytes: u32 = 4 << 10,
    /// …but no more than this many.
    most_rows_ahead: u32 = 16,
    /// Larger tiles would push what is in use out of the first-level cache…
    first_level_tile_bytes: u32 = 8 << 10,
    /// …or out of the second.
    largest_prefetched_bytes: u32 = 128 << 10,
    /// More loads of one array than this are mostly neighbours, as in a convolution.
    most_prefetches_per_array: usize = 4,
    /// From this size on, a row that is not aligned has its first line fetched apart.
    first_line_row_bytes: u32 = 4 * LINE_BYTES,
    /// An address that takes more values than this is not worth computing twice, for an indirect prefetch.
    most_lookahead_values: usize = 128,

    // Atomics

    /// Rows of fewer elements gain too little from one lock.
    shortest_locked_row: u32 = 4,
    /// How many cache lines of updates a thread combines, for each atomic of the kernel…
    combined_lines: u32 = 4096,
    /// …up to this many atomics.
    most_combining_caches: usize = 16,
    /// An update that misses its cache fetches for the one this many lanes on.
    scattered_lead: i64 = 16,
    /// Whether there is a compare-and-swap of 16 bytes.
    has_wide_swap: bool = !matches!(level, Level::Baseline | Level::Neon),
    /// Smaller tiles are added lane by lane.
    smallest_wide_swap_bytes: u32 = 64,
    /// A locked instruction waits for its line, and nothing after it starts meanwhile, so this far ahead is fetched.
    atomic_lead_bytes: i64 = 512,

    // Dots

    /// More rows in the microkernel only add code.
    microkernel_rows: u32 = 16,
    /// This many independent sums keep two multipliers busy through their latency.
    microkernel_chains: u32 = 8,
    /// The words of depth in one iteration of the microkernel: enough that its counting and prefetching do not show.
    microkernel_unroll: u32 = if level == Level::Avx2 { 8 } else { 4 },
    /// More prefetches in one iteration would slow the microkernel down.
    microkernel_prefetches: u32 = 8,
    /// An accumulator's expression of up to this cost is evaluated as the microkernel loads it.
    folded_initial: u32 = 4,
    /// About how many words of depth a batch adds up to. The microkernel's columns, at that depth, should stay in the
    /// first-level cache. They are widest on AVX-512, whose early CPUs have only 32 KiB.
    batched_depth: u32 = if level == Level::Avx512 { 64 } else { 128 },
    /// The most that the panels of a batch may take, so as to stay in a core's second-level cache.
    batched_panel_bytes: u32 = 256 << 10,
    /// Lines of a panel are this much further apart than they need be, so that they fall into all sets of the cache.
    panel_skew_bytes: u32 = 64,
    /// Up to this many rows are multiplied without packing, whatever the layout of `b`…
    unpacked_rows: u32 = 2,
    /// …and up to this many if it runs along the depth.
    long_rows: u32 = 8,
    /// The rows that share one reading of such a `b`.
    long_rows_together: u32 = 2,
    /// The most that the copies of those rows may take.
    long_rows_bytes: u32 = 32 << 10,
    /// The most that one operand's cached panels may take…
    panel_cache_bytes: u64 = 16 << 20,
    /// …and what they may take however small the processor's caches are.
    small_panel_cache_bytes: u64 = 2 << 20,
    /// Later operands of a kernel get only a small cache.
    large_panel_caches: usize = 8,
    most_cached_panels: u64 = 2048,
    most_cached_strips: u32 = 128,
    /// After this many new strips in a row, one that replaces another keeps only its first panel.
    strip_patience: i64 = 2,
    /// Caching a strip costs traffic to the outer caches. Where each element is multiplied this often, that is hidden,
    /// so it is cached before any strip has been seen to come round.
    uses_that_hide_traffic: i64 = 64,
}
