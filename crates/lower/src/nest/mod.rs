//! Loop nests: stores and reductions over one index space, fused and vectorised.
//!
//! A nest has scalar outer loops and one vector loop along a *row* (`axes`). A row is cut into *runs* within
//! which every address is linear and every bounds mask is constant (`run`), and each run takes an unmasked
//! loop, a masked one, or none at all (`row`).

mod access;
mod axes;
mod body;
mod interleave;
mod narrow;
mod reduce;
mod row;
mod run;
mod streaming;
mod stride;
mod transpose;
mod unmasked;
mod vector;

use oarlock_ir::{Cast, Control, Elem, Loc, Value};

pub use self::axes::Axes;
use self::body::Body;
use self::reduce::Accumulators;
use self::row::Row;
pub use self::row::TINY_TILE;
pub use self::run::{Point, Run};
pub use self::stride::Stride;
pub use self::vector::Step;
use crate::bits::{self, Bits};
use crate::combiner::Combiner;
use crate::emitter::Emitter;
use crate::expr::{Access, Expr, Exprs};

#[derive(Clone, Debug)]
pub struct Store {
    pub to: Access,
    pub value: Expr,
    pub loc: Loc,
    /// Whether the store may bypass the caches.
    pub may_stream: bool,
}

impl Store {
    /// An `I1` is a byte in memory.
    pub fn new(exprs: &mut Exprs, to: Access, value: Expr) -> Store {
        let value = if to.elem == Elem::I1 { exprs.cast(Cast::ZExt, value, Elem::I8) } else { value };
        Store { to: Access { elem: exprs[value].elem, ..to }, value, loc: exprs.loc, may_stream: false }
    }
}

#[derive(Clone, Debug)]
pub struct Reduction {
    pub inputs: Vec<Expr>,
    pub combiner: Combiner,
    /// A scratch array for each result; none if the results are scalars.
    pub to: Vec<Access>,
    pub delivery: Delivery,
}

/// How a reduction's results go into its arrays.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    Replace,
    Combine,
    /// Each element is the first of a vector's worth, and the result may be spread over all of them.
    CombineLanes,
}

/// For each position, all values are computed before any is stored. The order of positions is free.
#[derive(Clone, Debug, Default)]
pub struct Nest {
    pub domain: Bits,
    /// The bits that all the reductions are over.
    pub reduced: Bits,
    /// An axis, not reduced over, and a position from which on it may be left out.
    pub extent: Option<(Bits, Value)>,
    /// Bits outside the domain that the reductions are over too, and how many of their positions exist. The
    /// reductions must then combine with what their arrays hold.
    pub rounds: Option<(Bits, Value)>,
    pub stores: Vec<Store>,
    pub reductions: Vec<Reduction>,
}

impl Nest {
    pub fn store(exprs: &mut Exprs, to: Access, value: Expr) -> Nest {
        let domain = exprs[to.pointer].bits | exprs[to.mask].bits | exprs[value].bits;
        Nest { domain, stores: vec![Store::new(exprs, to, value)], ..Nest::default() }
    }

    pub fn reduction(exprs: &Exprs, reduced: Bits, reduction: Reduction) -> Nest {
        let mut nest = Nest { reduced, reductions: vec![reduction], ..Nest::default() };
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

    /// Roughly the instructions per vector.
    fn cost(&self, exprs: &Exprs, axes: &Axes) -> u32 {
        let cost_of = |part: Expr| if exprs[part].bits & axes.row == 0 { 0 } else { exprs.own_cost(part) };
        exprs.parts(self.roots()).into_iter().map(cost_of).sum::<u32>() + self.stores.len() as u32
    }

    /// Whether each position of `row` has results of its own.
    fn reduces_across(&self, row: Bits) -> bool {
        self.reduced != 0 && self.reduced & row == 0
    }

    /// Whether taking a position twice changes nothing.
    fn is_repeatable(&self, exprs: &Exprs) -> bool {
        let reads = exprs.loads(self.roots());
        !reads.iter().any(|read| self.stores.iter().any(|store| store.to.place.may_overlap(read.place)))
    }

    /// The accesses made at each position.
    fn accesses(&self, exprs: &Exprs) -> Vec<Access> {
        self.stores.iter().map(|store| store.to).chain(exprs.loads(self.roots())).collect()
    }
}

/// Takes and returns the carried values.
type LoopBody<'a> = dyn FnMut(&mut Emitter, &Point, Vec<Value>) -> Vec<Value> + 'a;

impl Emitter {
    /// Returns the results of the reductions to scalars.
    pub fn nest(&mut self, mut nest: Nest) -> Vec<Value> {
        let mut axes = Axes::choose(self, &nest);
        if self.stage_transposed_loads(&mut nest, &axes) {
            axes = Axes::choose(self, &nest);
        }
        if self.in_bands(&nest, &axes).is_some() {
            return vec![];
        }
        if axes.row & nest.reduced == 0 && axes.row != 0 {
            self.clear_results(&mut nest);
            reduce::accumulate_in_memory(&mut self.exprs, &mut nest);
        }
        let accumulators = Accumulators::new(self, &nest, &axes);
        let (accesses, rounds) = (nest.accesses(&self.exprs), nest.rounds.map(|(bits, _)| bits));
        let cost = nest.cost(&self.exprs, &axes);
        let prefetches = self.prefetches(&accesses, nest.stores.len(), &axes, rounds.unwrap_or(0), cost);
        let body =
            Body { nest: &nest, axes: &axes, accumulators: &accumulators, prefetches: &prefetches, in_step: false };
        let row = Row::new(self, body, cost);
        self.work += u64::from(bits::size(nest.domain) / axes.lanes) * u64::from(cost.div_ceil(2)) + 4;
        let mut row = |em: &mut Emitter, point: &Point, sums: Vec<Value>| {
            let prefetches =
                [em.row_prefetches(&accesses[nest.stores.len()..], &axes, point), prefetches.clone()].concat();
            row.fetching(&prefetches).emit(em, point, &sums)
        };

        let (reduced, kept): (Vec<Bits>, Vec<Bits>) = axes.outer.iter().partition(|&&bits| bits & nest.reduced != 0);
        let (reduced, mut scalars) = (Vec::from_iter(rounds.into_iter().chain(reduced)), vec![]);
        self.loops(&kept, nest.extent, &Point::default(), vec![], &mut |em, point, _| {
            let empty = accumulators.empty(em);
            let full = em.loops(&reduced, nest.rounds, point, empty, &mut row);
            scalars = accumulators.finish(em, point, &full);
            vec![]
        });
        scalars
    }

    pub fn store(&mut self, to: Access, value: Expr) {
        let nest = Nest::store(&mut self.exprs, to, value);
        self.nest(nest);
    }

    /// A scalar loop over each set of bits, the first outermost. An `extent` ends its set's loop early.
    pub fn loops(
        &mut self,
        sets: &[Bits],
        extent: Option<(Bits, Value)>,
        point: &Point,
        carried: Vec<Value>,
        body: &mut LoopBody,
    ) -> Vec<Value> {
        let Some((&set, inner)) = sets.split_first() else { return body(self, point, carried) };
        let mut bounds = self.up_to(bits::size(set), 1);
        bounds[1] = extent.filter(|(axis, _)| *axis == set).map_or(bounds[1], |(_, end)| end);
        self.repeat(bounds, &carried, |em, at, carried| {
            em.loops(inner, extent, &point.with(set, at), carried.to_vec(), body)
        })
    }
}
