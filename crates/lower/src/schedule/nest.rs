//! A loop nest: stores and reductions over one index space.

use oarlock_ir::{Binary, Cast, Elem, Loc, Value};

use super::Axes;
use crate::bits::{self, BitMap, Bits};
use crate::expr::{Access, Combiner, Expr, Exprs, Place};
use crate::target::{FastPath, Target};

#[derive(Clone, Debug)]
pub struct Store {
    pub to: Access,
    pub value: Expr,
    pub loc: Loc,
    /// Whether the store may bypass the caches.
    pub may_stream: bool,
    /// An operation that combines the value with what memory holds, atomically. Such a store is alone in its nest.
    pub update: Option<Binary>,
}

impl Store {
    /// An `I1` is a byte in memory.
    pub fn new(exprs: &mut Exprs, to: Access, value: Expr) -> Store {
        let value = if to.elem == Elem::I1 { exprs.cast(Cast::ZExt, value, Elem::I8) } else { value };
        Store { to: Access { elem: exprs[value].elem, ..to }, value, loc: exprs.loc, may_stream: false, update: None }
    }
}

#[derive(Clone, Debug)]
pub struct Reduction {
    pub inputs: Vec<Expr>,
    pub combiner: Combiner,
    /// A scratch array for each result, of which no more than its mask is needed; none if the results are scalars.
    pub to: Vec<Access>,
    pub writeback: Writeback,
}

/// How a reduction's results go into its arrays.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writeback {
    Replace,
    Combine,
    /// Each element is the first of a vector's worth, and the result may be spread over all of them.
    CombineLanes,
}

/// For each position, all values are computed before any is stored. The order of positions is free.
#[derive(Clone, Debug, Default)]
pub struct Nest {
    /// Where its first store or reduction is written.
    pub loc: Loc,
    pub domain: Bits,
    /// The bits that all the reductions are over.
    pub reduced: Bits,
    /// An axis, not reduced over, and a position from which on it may be left out.
    pub extent: Option<(Bits, Value)>,
    /// The bits of batched iterations, outside the domain, that the reductions are over too,
    /// and how many of their positions exist. The
    /// reductions must then combine with what their arrays hold.
    pub batch: Option<(Bits, Value)>,
    /// Whether other code fetches the next tile already, as the microkernel does for the nests that pack.
    pub is_prefetched: bool,
    /// Whether each position stands for several rows of a reduction across them.
    pub is_jammed: bool,
    pub stores: Vec<Store>,
    pub reductions: Vec<Reduction>,
}

impl Nest {
    pub fn store(exprs: &mut Exprs, to: Access, value: Expr) -> Nest {
        let domain = exprs[to.pointer].bits | exprs[to.mask].bits | exprs[value].bits;
        Nest { loc: exprs.loc, domain, stores: vec![Store::new(exprs, to, value)], ..Nest::default() }
    }

    pub fn reduction(exprs: &Exprs, reduced: Bits, reduction: Reduction) -> Nest {
        let mut nest = Nest { loc: exprs.loc, reduced, reductions: vec![reduction], ..Nest::default() };
        let targets = nest.writes().into_iter().map(|access| access.pointer);
        nest.domain = nest.roots().into_iter().chain(targets).fold(reduced, |bits, expr| bits | exprs[expr].bits);
        nest
    }

    /// What is evaluated at each position.
    pub fn roots(&self) -> Vec<Expr> {
        let stored = self.stores.iter().flat_map(|store| [store.to.mask, store.to.pointer, store.value]);
        stored.chain(self.reductions.iter().flat_map(|reduction| reduction.inputs.iter().copied())).collect()
    }

    pub fn map_roots(&mut self, mut change: impl FnMut(Expr) -> Expr) {
        let stored =
            self.stores.iter_mut().flat_map(|store| [&mut store.to.mask, &mut store.to.pointer, &mut store.value]);
        let reduced = self.reductions.iter_mut().flat_map(|reduction| &mut reduction.inputs);
        stored.chain(reduced).for_each(|root| *root = change(*root));
    }

    pub fn writes(&self) -> Vec<Access> {
        let reduced = self.reductions.iter().flat_map(|reduction| reduction.to.iter().copied());
        self.stores.iter().map(|store| store.to).chain(reduced).collect()
    }

    /// Roughly the instructions per vector along `row`.
    pub fn cost(&self, exprs: &Exprs, row: Bits) -> u32 {
        let cost_of = |part: Expr| if exprs[part].bits & row == 0 { 0 } else { exprs.own_cost(part) };
        exprs.parts(self.roots()).into_iter().map(cost_of).sum::<u32>() + self.stores.len() as u32
    }

    /// Whether each position of `row` has results of its own.
    pub fn reduces_across(&self, row: Bits) -> bool {
        self.reduced != 0 && self.reduced & row == 0
    }

    /// Whether it is an atomic update, and so works under locks.
    pub fn is_locked(&self) -> bool {
        self.stores.iter().any(|store| store.update.is_some())
    }

    /// Whether taking a position twice changes nothing.
    pub fn is_repeatable(&self, exprs: &Exprs) -> bool {
        let reads = exprs.loads(self.roots());
        !self.is_locked()
            && !reads.iter().any(|read| self.stores.iter().any(|store| store.to.place.may_overlap(read.place)))
    }

    /// The accesses made at each position.
    pub fn accesses(&self, exprs: &Exprs) -> Vec<Access> {
        self.stores.iter().map(|store| store.to).chain(exprs.loads(self.roots())).collect()
    }

    /// For a reduction across rows, the bits of those that one pass takes together. Memory delivers several streams
    /// faster than one, and the results are read and written less often.
    pub fn rows_to_jam(&self, target: &Target, exprs: &Exprs, axes: &Axes) -> Bits {
        let (costs, rows) = (&target.costs, axes.outer.last().map_or(0, |rows| rows & self.reduced));
        let is_streamed =
            |load: &Access| matches!(load.place, Place::Global(_)) && exprs[load.pointer].bits & rows != 0;
        let suits = target.allows(FastPath::JammedRows)
            && bits::size(rows) >= costs.fewest_jammed_rows
            && bits::size(axes.row) >= costs.shortest_jammed_row
            && self.stores.is_empty()
            && self.batch.is_none()
            && axes.minor.is_empty()
            && self.reductions.iter().all(|reduction| reduction.writeback == Writeback::Combine)
            && self.cost(exprs, axes.row) <= costs.memory_bound
            && exprs.loads(self.roots()).iter().any(is_streamed);
        if suits { bits::lowest(rows, costs.interleaved_rows.ilog2()) } else { 0 }
    }

    /// Gives each of a few neighbours along `rows` reductions of its own, so that they are read together and share what
    /// they all read. The nest has no stores and no extent.
    pub fn interleave(&mut self, target: &Target, exprs: &mut Exprs, rows: Bits) {
        let count = if target.allows(FastPath::InterleavedRows) { target.costs.interleaved_rows } else { 1 };
        let together = bits::lowest(rows, count.ilog2());
        let (others, reductions) = (BitMap::moving([(!together, !together)]), std::mem::take(&mut self.reductions));
        for row in bits::positions(together) {
            for reduction in &reductions {
                let mut in_row = |expr| exprs.reindex(expr, &others, row);
                self.reductions.push(Reduction {
                    inputs: reduction.inputs.iter().map(|&input| in_row(input)).collect(),
                    to: reduction.to.iter().map(|&array| Access { pointer: in_row(array.pointer), ..array }).collect(),
                    ..reduction.clone()
                });
            }
        }
        self.domain &= !together;
    }
}
