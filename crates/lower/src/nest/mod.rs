//! Emits loop nests.
//!
//! A nest has scalar outer loops and one vector loop along a *row*. A row is split into partitions within which every
//! address is affine and every bounds mask is constant, and each takes an unmasked loop, a masked one, or none (`row`).

mod access;
mod bands;
mod body;
mod borders;
mod locking;
mod periods;
mod prefetch;
mod reduce;
mod row;
mod streaming;
mod transpose;
mod unmasked;
mod vector;

use oarlock_ir::{Control, Value};

use self::body::Body;
pub use self::prefetch::{tile_origin, usual_step};
use self::reduce::Accumulators;
use self::row::Row;
pub use self::transpose::store_transposed;
pub use self::vector::Step;
use crate::bits::{self, Bits};
use crate::emit::{Emitter, Point};
use crate::expr::{Access, Expr, Place};
use crate::schedule::{Axes, Bands, Nest, PlannedPrefetch, RowSchedule, Transposition};

/// Returns the results of the reductions to scalars.
pub fn emit(em: &mut Emitter, mut nest: Nest) -> Vec<Value> {
    let mut axes = Axes::choose(&em.target, &em.exprs, &nest);
    let transpositions = Transposition::choose(&em.target, &em.exprs, &nest, &axes);
    if !transpositions.is_empty() {
        transpose::stage(em, &mut nest, axes.row, &transpositions);
        axes = Axes::choose(&em.target, &em.exprs, &nest);
    }
    if let Some(bands) = Bands::choose(&em.target, &mut em.exprs, &nest, &axes) {
        bands::emit(em, &nest, axes.row, &bands);
        return vec![];
    }
    if axes.row & nest.reduced == 0 && axes.row != 0 {
        reduce::clear_results(em, &mut nest);
        let jammed = nest.rows_to_jam(&em.target, &em.exprs, &axes);
        reduce::accumulate_in_memory(&mut em.exprs, &mut nest, jammed);
        axes.outer.iter_mut().for_each(|set| *set &= !jammed);
    }
    let of_tiles = em.prefetch_plan.of_tiles(&em.target, &em.exprs, &nest, &axes);
    let of_rows = em.prefetch_plan.of_rows(&em.target, &em.exprs, &nest, &axes);
    let schedule = RowSchedule::choose(&em.target, &em.exprs, &nest, &axes, &of_tiles);
    describe(em, &nest, &axes, &schedule, of_tiles.iter().chain(&of_rows));
    borders::tabulate(em, &mut nest, &schedule.tabulated);
    em.work += u64::from(bits::size(nest.domain) / axes.lanes) * u64::from(schedule.cost.div_ceil(2)) + 4;

    let accumulators = Accumulators::new(em, &nest, &axes);
    let prefetches = prefetch::distances(em, &of_tiles, &Point::default());
    let body = Body {
        nest: &nest,
        axes: &axes,
        schedule: &schedule,
        accumulators: &accumulators,
        prefetches: &[],
        locked: None,
    };
    let row = Row::new(em, body);
    let mut row = |em: &mut Emitter, point: &Point, sums: Vec<Value>| {
        let prefetches = [prefetch::distances(em, &of_rows, point), prefetches.clone()].concat();
        row.fetching(&prefetches).emit(em, point, &sums)
    };

    let (reduced, kept): (Vec<Bits>, Vec<Bits>) = axes.outer.iter().partition(|&&bits| bits & nest.reduced != 0);
    let (reduced, mut scalars) = (Vec::from_iter(nest.batch.map(|(bits, _)| bits).into_iter().chain(reduced)), vec![]);
    loops(em, &kept, nest.extent, &Point::default(), vec![], &mut |em, point, _| {
        let empty = accumulators.empty(em);
        let full = loops(em, &reduced, nest.batch, point, empty, &mut row);
        scalars = accumulators.finish(em, point, &full);
        vec![]
    });
    scalars
}

pub fn store(em: &mut Emitter, to: Access, value: Expr) {
    copy(em, to, value, false);
}

/// A store, for which other code may fetch the next tile. See [`Nest::is_prefetched`].
pub fn copy(em: &mut Emitter, to: Access, value: Expr, is_prefetched: bool) {
    let nest = Nest { is_prefetched, ..Nest::store(&mut em.exprs, to, value) };
    emit(em, nest);
}

fn describe<'a>(
    em: &mut Emitter,
    nest: &Nest,
    axes: &Axes,
    schedule: &RowSchedule,
    prefetches: impl Iterator<Item = &'a PlannedPrefetch>,
) {
    let private = nest.stores.iter().filter(|store| matches!(store.to.place, Place::Scratch(_))).count();
    let tasks =
        [(nest.stores.len() - private, "store"), (private, "scratch store"), (nest.reductions.len(), "reduction")];
    let counted = |(count, what): (usize, &str)| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    let tasks: Vec<String> = tasks.into_iter().filter(|task| task.0 > 0).map(counted).collect();
    let mut fetched: Vec<String> = prefetches.map(|prefetch| format!(", fetches {}", prefetch.ahead)).collect();
    fetched.sort();
    fetched.dedup();
    let jammed = if nest.is_jammed { ", rows jammed" } else { "" };
    if nest.domain != 0 {
        em.decided(nest.loc, format!("{}: {axes}, {schedule}{jammed}{}", tasks.join(" and "), fetched.concat()));
    }
}

/// Takes and returns the carried values.
type LoopBody<'a> = dyn FnMut(&mut Emitter, &Point, Vec<Value>) -> Vec<Value> + 'a;

/// A scalar loop over each set of bits, the first outermost. An `extent` ends its set's loop early.
fn loops(
    em: &mut Emitter,
    sets: &[Bits],
    extent: Option<(Bits, Value)>,
    point: &Point,
    carried: Vec<Value>,
    body: &mut LoopBody,
) -> Vec<Value> {
    let Some((&set, inner)) = sets.split_first() else { return body(em, point, carried) };
    let mut bounds = em.up_to(bits::size(set), 1);
    bounds[1] = extent.filter(|(axis, _)| *axis == set).map_or(bounds[1], |(_, end)| end);
    em.repeat(bounds, &carried, |em, at, carried| {
        loops(em, inner, extent, &point.with(set, at), carried.to_vec(), body)
    })
}
