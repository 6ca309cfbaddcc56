//! What a nest fetches for later. The hardware follows a few long streams, but not the many short rows of a tile.

use std::fmt;

use super::{Axes, Nest};
use crate::bits::{self, Bits};
use crate::cost::LINE_BYTES;
use crate::expr::{Access, Expr, Exprs, Place, Stride};
use crate::target::{FastPath, Target};

/// Where the fetched address lies, from the one in use.
#[derive(Clone, Copy)]
pub enum Ahead {
    /// This many of these rows on, which lie evenly apart. A batch makes long rows, and a jammed nest takes several.
    Down(Bits, u32),
    /// Nowhere: the access is that of a later tile already.
    Indirect,
    /// This many tiles on, by the step that the tile is seen to take at run time.
    ///
    /// Where it only goes on down some rows, a share of them is lead enough: the second field has the rows, and how
    /// many shares they make. A whole tile of rows that lie a power of two apart would not fit the few sets of the
    /// cache that they share.
    Tiles(u32, Option<(Bits, u32)>),
    /// This many of these rows on. Rows that are looked up in a table lie anywhere.
    Rows(Bits, u32),
}

#[derive(Clone, Copy)]
pub struct PlannedPrefetch {
    pub access: Access,
    pub ahead: Ahead,
    pub level: u8,
    pub write: bool,
}

impl fmt::Display for Ahead {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Ahead::Down(_, 1) | Ahead::Rows(_, 1) => write!(f, "the next row"),
            Ahead::Indirect => write!(f, "a looked-up tile"),
            Ahead::Tiles(1, _) => write!(f, "the next tile"),
            Ahead::Tiles(tiles, _) => write!(f, "{tiles} tiles ahead"),
            Ahead::Down(_, rows) | Ahead::Rows(_, rows) => write!(f, "{rows} rows ahead"),
        }
    }
}

/// What the nests of one kernel must agree on.
///
/// Of those that read one tile, the costliest has the most time to hide a prefetch in. Which one that is shows only
/// once all have been scheduled, so a kernel is lowered again if it was not the first.
#[derive(Default)]
pub struct PrefetchPlan {
    /// The pointers of looked-up tiles, each with those of a later iteration or program.
    pub lookahead: Vec<(Expr, Expr)>,
    /// The tile's pointers and the nest's cost, for each offer so far.
    offers: Vec<(Expr, u32)>,
    /// Which offers to accept, if an earlier lowering has found that out.
    accepted: Option<Vec<bool>>,
}

impl PrefetchPlan {
    /// For another lowering of the same kernel, unless each tile's first offer was its best.
    pub fn improved(&self) -> Option<PrefetchPlan> {
        let for_tile = |pointer: Expr| (0..self.offers.len()).filter(move |&index| self.offers[index].0 == pointer);
        let best = |pointer: Expr| for_tile(pointer).rev().max_by_key(|&index| self.offers[index].1);
        let accepted = self.offers.iter().enumerate().map(|(index, offer)| best(offer.0) == Some(index)).collect();
        let differs = self.offers.iter().any(|offer| best(offer.0) != for_tile(offer.0).next());
        differs.then(|| PrefetchPlan { accepted: Some(accepted), ..PrefetchPlan::default() })
    }

    /// Whether a nest of this cost should fetch the successor of the tile at `pointer`.
    fn offer(&mut self, pointer: Expr, cost: u32) -> bool {
        let is_first = self.offers.iter().all(|offer| offer.0 != pointer);
        let known = self.accepted.as_ref().and_then(|accepted| accepted.get(self.offers.len()).copied());
        self.offers.push((pointer, cost));
        known.unwrap_or(is_first)
    }

    /// The pointers of a later tile, if they are known and a nest on these axes can evaluate them.
    fn later_pointer(&self, exprs: &Exprs, access: Access, axes: &Axes) -> Option<Expr> {
        let &(_, later) = self.lookahead.iter().find(|(pointer, _)| *pointer == access.pointer)?;
        axes.can_evaluate(exprs, later).then_some(later)
    }

    /// What a nest fetches of later tiles.
    pub fn of_tiles(&mut self, target: &Target, exprs: &Exprs, nest: &Nest, axes: &Axes) -> Vec<PlannedPrefetch> {
        if nest.is_prefetched || !target.allows(FastPath::TilePrefetch) {
            return vec![];
        }
        let (lowest, batch) = (axes.minor.first().copied().unwrap_or(axes.row), nest.batch.map_or(0, |(bits, _)| bits));
        let cost = nest.cost(exprs, axes.row);
        let plan = |(index, access): (usize, Access)| {
            // Both halves of a pair read the same element where the pair was split.
            let mut strides = [lowest, axes.row].into_iter().map(|axis| exprs.stride(access, axis));
            let stride = strides.find(|&stride| stride != Stride::Known(0));
            let is_dense = matches!(stride, Some(Stride::Known(1 | 2) | Stride::Runtime));
            if !is_dense || !matches!(access.place, Place::Global(_)) {
                return None;
            }
            if let Some(&rows) = axes.outer.last().filter(|_| nest.is_jammed || exprs[access.pointer].bits & batch != 0)
            {
                let ahead = Ahead::Down(rows, if nest.is_jammed { target.costs.jammed_lead } else { 1 });
                return Some(PlannedPrefetch { access, ahead, level: 2, write: false });
            }
            let lead = tiles_ahead(target, exprs, access).filter(|_| self.offer(access.pointer, cost))?;
            let level = if tile_bytes(exprs, access) <= target.costs.first_level_tile_bytes { 1 } else { 2 };
            let (access, ahead) = match self.later_pointer(exprs, access, axes) {
                Some(pointer) => (Access { pointer, ..access }, Ahead::Indirect),
                None if exprs.moves_whole(access) => (access, Ahead::Tiles(lead, shares(target, exprs, access, axes))),
                None => return None,
            };
            Some(PlannedPrefetch { access, ahead, level, write: index < nest.stores.len() })
        };
        without_crowds(target, &Vec::from_iter(nest.accesses(exprs).into_iter().enumerate().filter_map(plan)))
    }

    /// What each row of a nest fetches of the later rows of its own tile.
    pub fn of_rows(&self, target: &Target, exprs: &Exprs, nest: &Nest, axes: &Axes) -> Vec<PlannedPrefetch> {
        let Some(&rows) = axes.outer.last().filter(|_| target.allows(FastPath::RowPrefetch)) else { return vec![] };
        let is_looked_up = |load: &Access| {
            matches!(load.place, Place::Global(_))
                && exprs.stride(*load, axes.row) == Stride::Known(1)
                && self.later_pointer(exprs, *load, axes).is_none()
                && exprs.loads([load.pointer]).iter().any(|table| exprs[table.pointer].bits & rows != 0)
        };
        let plan = |access: Access| {
            let lead = target.costs.row_lead_bytes / (bits::size(axes.row) * access.elem.bytes());
            let ahead = Ahead::Rows(rows, lead.clamp(1, target.costs.most_rows_ahead));
            PlannedPrefetch { access, ahead, level: 1, write: false }
        };
        exprs.loads(nest.roots()).into_iter().filter(is_looked_up).map(plan).collect()
    }
}

fn tile_bytes(exprs: &Exprs, access: Access) -> u32 {
    bits::size(exprs[access.pointer].bits) * access.elem.bytes()
}

/// Which later tile to fetch, if any.
pub fn tiles_ahead(target: &Target, exprs: &Exprs, access: Access) -> Option<u32> {
    let (costs, bytes) = (&target.costs, tile_bytes(exprs, access));
    let suits = (LINE_BYTES..=costs.largest_prefetched_bytes).contains(&bytes);
    suits.then(|| (costs.tile_lead_bytes / bytes).clamp(1, costs.most_tiles_ahead))
}

/// For a small tile that one look-up places: how many tiles a cursor keeps ahead, and how many more it takes at once.
#[derive(Clone, Copy)]
pub struct CursorPlan {
    pub lead: u32,
    pub burst: u32,
    pub level: u8,
}

impl CursorPlan {
    pub fn choose(target: &Target, exprs: &Exprs, access: Access) -> Option<CursorPlan> {
        let costs = &target.costs;
        let lead = (costs.indirect_lead_bytes / tile_bytes(exprs, access)).min(costs.most_iterations_ahead);
        let suits = lead > 0 && exprs.moves_whole(access) && target.allows(FastPath::PrefetchAcrossPrograms);
        suits.then_some(CursorPlan { lead, burst: costs.page_walks, level: costs.page_walk_level })
    }
}

/// See [`Ahead::Tiles`].
fn shares(target: &Target, exprs: &Exprs, access: Access, axes: &Axes) -> Option<(Bits, u32)> {
    let costs = &target.costs;
    let (&[rows], shares) = (&axes.outer[..], tile_bytes(exprs, access) / costs.row_lead_bytes) else { return None };
    (shares > costs.tile_lead_bytes / costs.row_lead_bytes && bits::size(rows) >= 2 * shares).then_some((rows, shares))
}

/// Of many neighbouring loads of one array, the first, middle and last fetch for all.
fn without_crowds(target: &Target, prefetches: &[PlannedPrefetch]) -> Vec<PlannedPrefetch> {
    let is_needed = |&(index, prefetch): &(usize, &PlannedPrefetch)| {
        let kind = |it: &PlannedPrefetch| (it.access.place, it.write);
        let alike = |all: &[PlannedPrefetch]| all.iter().filter(|other| kind(other) == kind(prefetch)).count();
        let (before, count) = (alike(&prefetches[..index]), alike(prefetches));
        count <= target.costs.most_prefetches_per_array || [0, count / 2, count - 1].contains(&before)
    };
    prefetches.iter().enumerate().filter(is_needed).map(|(_, prefetch)| *prefetch).collect()
}
