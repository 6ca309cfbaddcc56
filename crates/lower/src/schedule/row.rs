//! Which vector loops a row may take.

use std::fmt;

use oarlock_ir::{Binary, Elem, Pointwise};
use rustc_hash::FxHashSet;

use super::periods::{FixedPeriod, folds, per_period};
use super::{Ahead, Axes, Nest, PlannedPrefetch, Store, list};
use crate::bits;
use crate::expr::{Access, Data, Expr, Exprs, Node, Stride};
use crate::target::{FastPath, Target};

pub struct RowSchedule {
    /// Roughly the instructions per vector.
    pub cost: u32,
    /// The expressions whose change may end a partition.
    pub splits: FxHashSet<Expr>,
    /// The same without the masks, if the row may be taken whole under them.
    pub address_splits: Option<FxHashSet<Expr>>,
    /// Whether to test first if one partition is all of the row, and then take a loop of fixed length.
    pub tries_whole: bool,
    /// Whether that loop is unrolled to the end.
    pub is_unrolled_whole: bool,
    /// How many vectors an iteration takes in that loop, and in a partition.
    pub unroll: u32,
    pub partition_unroll: u32,
    /// Whether the copies of an unrolled loop go as one wide vector. The processor overlaps long chains of arithmetic
    /// better that way, at the price of registers.
    pub lockstep: bool,
    /// Reads of scratch that are the same for every row, and stay in registers.
    pub hoisted: Vec<Expr>,
    /// Whether the stores can bypass the caches, in a launch that asks for it.
    pub may_stream: bool,
    /// Whether a partition whose masks are all off has code of its own.
    pub skips_padding: bool,
    /// Whether padding that still stores is as quick in the masked loop.
    pub masks_padded_stores: bool,
    /// Whether what an unrolled loop leaves over goes without masks too.
    pub has_unmasked_tail: bool,
    /// Whether a load that is off, as at the border of a convolution, may read zeros in the unmasked loop.
    pub redirects_loads: bool,
    /// Where a remainder is split further, the parts of the addresses that hold for its whole period. They are analysed
    /// once for each, in a loop around that of the partitions.
    pub per_period: Vec<Expr>,
    pub fixed_period: Option<FixedPeriod>,
    /// Partitions of up to this many elements take a scalar loop.
    pub scalar_partition: Option<i64>,
    /// Whether the loads keep their masks along the row, since their bounds would split it into slivers.
    is_stencil: bool,
    /// Those of the bounds that are the same for every row, and are computed beforehand.
    pub tabulated: Vec<Expr>,
    is_locked: bool,
}

impl RowSchedule {
    pub fn choose(
        target: &Target,
        exprs: &Exprs,
        nest: &Nest,
        axes: &Axes,
        prefetches: &[PlannedPrefetch],
    ) -> RowSchedule {
        let (costs, free_masks, cost) = (&target.costs, target.has_free_masks(), nest.cost(exprs, axes.row));
        let (vectors, accesses) = (bits::size(axes.row) / axes.positions(), nest.accesses(exprs));
        // Where masks are free, a tiny tile or a narrow row is quicker masked than split.
        let is_tiny = vectors == 1
            || vectors * axes.lanes <= costs.tiny_row
            || (axes.outer.is_empty() && vectors <= costs.tiny_tile);
        let has_words = accesses.iter().all(|access| access.elem.bytes() >= 4);
        let masks_well = costs.masks_loads_well && has_words && nest.stores.is_empty();
        let splits_at_masks = target.allows(FastPath::MaskSplitting) && !(is_tiny && (free_masks || masks_well));
        let masks = accesses.iter().filter(|_| splits_at_masks).map(|access| access.mask);
        let inputs = nest.reductions.iter().flat_map(|reduction| reduction.inputs.iter().copied());
        let tested = inputs.filter(|&input| exprs[input].elem == Elem::I1);
        let fetched = prefetches.iter().map(|prefetch| &prefetch.access);
        let pointers = accesses.iter().chain(fetched).map(|access| access.pointer);
        let address_splits: FxHashSet<Expr> = exprs.parts(pointers.clone()).into_iter().collect();
        let mut splits: FxHashSet<Expr> = exprs.parts(pointers.chain(masks).chain(tested)).into_iter().collect();
        if free_masks {
            splits.retain(|part| address_splits.contains(part) || !bounds_a_remainder(exprs, *part, axes));
        }
        let of_stores = exprs.parts(nest.stores.iter().map(|store| store.to.mask));
        let is_border = |part: &Expr| {
            matches!(exprs[*part].node, Node::Map(Pointwise::Compare(_)))
                && exprs[*part].bits & axes.row != 0
                && !address_splits.contains(part)
                && !of_stores.contains(part)
        };
        let is_stencil = target.allows(FastPath::MaskedStencil)
            && (free_masks || (costs.masks_loads_well && has_words))
            && !nest.stores.is_empty()
            && axes.minor.is_empty()
            && vectors <= costs.masked_row
            && splits.iter().filter(|part| is_border(part)).count() >= costs.stencil_bounds;
        let mut tabulated = Vec::from_iter(splits.iter().copied().filter(|part| is_stencil && is_border(part)));
        splits.retain(|part| !tabulated.contains(part));
        tabulated.retain(|&border| {
            let is_alike = exprs[border].bits == axes.row && !exprs[border].has_load && !axes.outer.is_empty();
            is_alike && !free_masks && target.allows(FastPath::TabulatedBorders)
        });
        let may_mask = target.allows(FastPath::MaskedRow)
            && !nest.is_locked()
            && (free_masks || (masks_well && vectors <= costs.tiny_tile && cost <= costs.heavy_body))
            && axes.minor.is_empty()
            && vectors <= costs.masked_row
            && vectors * cost <= costs.masked_row_cost
            && splits.difference(&address_splits).any(|&part| is_stencil || bounds_the_index(exprs, part, axes));
        let is_short = vectors <= if axes.outer.is_empty() { costs.tiny_tile } else { costs.short_row };
        // The fewer instructions lie between looked-up rows, the more of their misses overlap.
        let is_looked_up = vectors <= costs.short_row
            && cost <= costs.heavy_body
            && prefetches.iter().any(|prefetch| matches!(prefetch.ahead, Ahead::Indirect));

        // With narrow axes each copy would have an address for each piece, and they would not fit the registers.
        let may_unroll = target.allows(FastPath::Unrolling) && axes.minor.is_empty();
        let unroll = if may_unroll && cost <= costs.copied_body {
            (costs.unroll >> u32::from(nest.is_jammed)).min(vectors)
        } else {
            1
        };
        let is_unrolled_whole = may_unroll && (is_looked_up || vectors * cost <= costs.unrolled_row);
        let hoists = is_unrolled_whole && target.allows(FastPath::HoistedReads);
        let per_period = per_period(target, exprs, nest, axes, &splits);
        let has_folds = address_splits.iter().any(|&part| folds(exprs, part, axes));
        let has_scalar_borders = target.allows(FastPath::ScalarBorders)
            && nest.reductions.is_empty()
            && axes.minor.is_empty()
            && cost <= costs.copied_body
            && (has_folds || (!free_masks && !per_period.is_empty()));
        RowSchedule {
            may_stream: (per_period.is_empty() || !has_folds) && may_stream(target, exprs, nest, axes),
            fixed_period: FixedPeriod::choose(target, exprs, nest, axes, &splits),
            per_period,
            scalar_partition: has_scalar_borders.then_some(costs.scalar_partition),
            is_stencil,
            tabulated,
            is_locked: nest.is_locked(),
            cost,
            splits,
            address_splits: may_mask.then_some(address_splits),
            tries_whole: target.allows(FastPath::WholeRow)
                && !nest.is_locked()
                && (is_short || is_looked_up || may_mask),
            is_unrolled_whole,
            unroll,
            partition_unroll: if is_short { 1 } else { unroll },
            lockstep: goes_in_lockstep(target, exprs, nest, axes, cost),
            hoisted: if hoists { invariant_reads(target, exprs, nest, axes) } else { vec![] },
            skips_padding: target.allows(FastPath::SkippedPadding),
            masks_padded_stores: free_masks && cost <= costs.heavy_body,
            has_unmasked_tail: target.allows(FastPath::OverlappingTail) && !free_masks && cost <= costs.copied_body,
            redirects_loads: target.allows(FastPath::RedirectedLoads) && !free_masks,
        }
    }
}

impl fmt::Display for RowSchedule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cost {}", self.cost)?;
        list(
            f,
            &[
                (self.is_locked, "atomic under locks"),
                (self.tries_whole && self.address_splits.is_none(), "whole rows first"),
                (self.address_splits.is_some(), "whole rows under masks"),
                (!self.per_period.is_empty(), "period by period"),
                (self.fixed_period.is_some(), "fixed periods"),
                (self.is_stencil, "masked borders"),
                (self.scalar_partition.is_some(), "scalar borders"),
                (self.unroll > 1, &format!("unrolled by {}", self.unroll)),
                (self.unroll > 1 && self.lockstep, "in lockstep"),
                (!self.hoisted.is_empty(), "hoisted reads"),
                (self.may_stream, "may stream"),
            ],
        )
    }
}

fn goes_in_lockstep(target: &Target, exprs: &Exprs, nest: &Nest, axes: &Axes, cost: u32) -> bool {
    // Several vectors are narrowed in fewer instructions together.
    let narrows = |store: &Store| store.to.elem.bytes() * axes.lanes < target.level.vector_bytes();
    target.allows(FastPath::Lockstep)
        && axes.minor.is_empty()
        && nest.batch.is_none()
        && (target.has_free_masks() || !combines_conditions(exprs, nest))
        && (cost > target.costs.heavy_body
            || nest.stores.iter().any(narrows)
            || nest.reductions.iter().any(|reduction| reduction.inputs.len() > 1))
}

/// Reductions rule it out: their order of summing would come to depend on addresses.
fn may_stream(target: &Target, exprs: &Exprs, nest: &Nest, axes: &Axes) -> bool {
    let suits = |store: &Store| {
        let bytes = store.to.elem.bytes();
        store.may_stream
            && matches!(exprs.stride(store.to, axes.row), Stride::Known(1) | Stride::Runtime)
            && bits::size(axes.row) * bytes >= target.costs.shortest_streamed_row_bytes
            && axes.lanes * bytes >= 16
    };
    target.allows(FastPath::Streaming)
        && nest.reductions.is_empty()
        && axes.minor.is_empty()
        && nest.stores.iter().all(suits)
}

/// The scratch arrays that every row reads alike, for up to half of the registers.
fn invariant_reads(target: &Target, exprs: &Exprs, nest: &Nest, axes: &Axes) -> Vec<Expr> {
    let (vectors, writes) = (bits::size(axes.row) / axes.lanes, nest.writes());
    let is_unwritten = |array: Access| writes.iter().all(|write| write.place != array.place);
    let is_invariant = |&read: &Expr| {
        exprs[read].bits == axes.row
            && axes.lanes > 1
            && exprs.as_array(read).is_some_and(|it| exprs.stride(it, axes.row) == Stride::Known(1) && is_unwritten(it))
    };
    let room = if axes.outer.is_empty() { 0 } else { target.level.vector_registers() / 2 / vectors };
    exprs.parts(nest.roots()).into_iter().filter(is_invariant).take(room as usize).collect()
}

/// Without mask registers, LLVM packs the conditions of a wide vector into bytes to combine them, and back.
fn combines_conditions(exprs: &Exprs, nest: &Nest) -> bool {
    let combines = |part: Expr| {
        let Data { node, elem, ref args, .. } = exprs[part];
        elem == Elem::I1
            && matches!(node, Node::Map(Pointwise::Binary(Binary::And | Binary::Or)))
            && args.iter().all(|&arg| exprs[arg].has_load && exprs[arg].bits != 0)
    };
    exprs.parts(nest.roots()).into_iter().any(combines)
}

/// Such a bound splits every row. One that moves with the tile splits only the last.
pub(super) fn bounds_the_index(exprs: &Exprs, expr: Expr, axes: &Axes) -> bool {
    let is_index = |&arg: &Expr| matches!(exprs[arg].node, Node::Index(_)) && exprs[arg].bits & axes.row != 0;
    exprs[expr].elem == Elem::I1 && exprs[expr].args.iter().any(is_index)
}

/// Such a bound, as in padding or concatenation by flat indices, would split every period again.
fn bounds_a_remainder(exprs: &Exprs, expr: Expr, axes: &Axes) -> bool {
    let is_remainder = |part: Expr| {
        matches!(exprs[part].node, Node::Map(Pointwise::Binary(Binary::SRem | Binary::URem)))
            && exprs[part].bits & axes.row != 0
    };
    exprs[expr].elem == Elem::I1 && exprs.parts([expr]).into_iter().any(is_remainder)
}
