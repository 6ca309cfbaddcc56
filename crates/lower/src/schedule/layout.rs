//! Two ways to rearrange a nest whose rows vectorise badly: transposing its loads, and cutting it into bands.

use super::axes::can_stack_rows;
use super::row::bounds_the_index;
use super::{Axes, Nest, Store};
use crate::bits::{self, Bits};
use crate::expr::{Expr, Exprs, Stride};
use crate::target::{FastPath, Target};

/// A load that is contiguous `across` the rows of its nest, and is copied to scratch that is contiguous along them.
pub struct Transposition {
    pub load: Expr,
    pub across: Bits,
}

impl Transposition {
    /// A copy made beforehand would miss nothing: a nest reads only what it has not yet written.
    pub fn choose(target: &Target, exprs: &Exprs, nest: &Nest, axes: &Axes) -> Vec<Transposition> {
        let small = target.costs.small_stride;
        let transposition = |load: Expr| {
            let access = exprs.as_load(load).filter(|_| exprs[load].bits & !nest.domain == 0)?;
            let is_near = matches!(exprs.stride(access, axes.row), Stride::Known(by) if (-small..=small).contains(&by));
            let contiguous = exprs.contiguous_bit(access);
            let across = *axes.outer.iter().find(|&&set| set & contiguous != 0)?;
            // Such a nest may be the first half of a transposition itself, and staging it would never end.
            let is_dense_copy = |store: &Store| store.value == load && exprs.contiguous_bit(store.to) & across != 0;
            let suits = !is_near
                && axes.minor.is_empty()
                && bits::size(across).min(bits::size(axes.row)) >= target.costs.smallest_transpose
                && !nest.stores.iter().any(is_dense_copy);
            (suits && target.allows(FastPath::Transposition)).then_some(Transposition { load, across })
        };
        exprs.parts(nest.roots()).into_iter().filter_map(transposition).collect()
    }
}

/// The side of the blocks that are transposed in registers.
pub fn transposition_side(target: &Target, elem: oarlock_ir::Elem, axes: [Bits; 2]) -> u32 {
    axes.map(bits::size).into_iter().fold(target.lanes_of(elem).min(target.costs.largest_transpose), u32::min)
}

/// For rows of a few vectors that every program pads, as the ten channels of a group are padded to sixteen.
///
/// Where masks are slow, such a row costs more to partition than to compute. So the tile is cut once instead, into
/// bands of columns, and each band goes down the rows with several of them to a step.
pub struct Bands {
    /// The mask that ends every row.
    pub bound: Expr,
    pub width: u32,
    /// For the columns that are left over, if they are this few.
    pub narrow_width: u32,
}

impl Bands {
    pub fn choose(target: &Target, exprs: &mut Exprs, nest: &Nest, axes: &Axes) -> Option<Bands> {
        let (costs, &rows) = (&target.costs, axes.outer.last()?);
        let suits = target.allows(FastPath::Bands)
            && !target.has_free_masks()
            && (2 * axes.lanes..=costs.widest_banded_row * axes.lanes).contains(&bits::size(axes.row))
            && bits::size(rows) >= costs.fewest_banded_rows
            && axes.lanes > costs.narrow_band
            && axes.minor.is_empty()
            && nest.reductions.is_empty()
            && nest.cost(exprs, axes.row) > costs.heavy_body
            && nest.is_repeatable(exprs)
            && can_stack_rows(exprs, nest, axes.row, rows);
        let masks: Vec<_> = nest.stores.iter().filter(|_| suits).map(|store| exprs.conjuncts(store.to.mask)).collect();
        let bound = masks.first()?.iter().copied().find(|&part| {
            let is_shared = masks.iter().all(|mask| mask.contains(&part));
            is_shared && exprs[part].bits == axes.row && bounds_the_index(exprs, part, axes)
        })?;
        Some(Bands { bound, width: axes.lanes, narrow_width: costs.narrow_band })
    }
}
