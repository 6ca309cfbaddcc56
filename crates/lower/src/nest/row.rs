//! Which vector loops a row takes.
//!
//! Each run takes an unmasked loop if all its masks are on, and a masked loop for what is left. A run whose
//! masks are all off is padding: its stores vanish, and its reductions often come to a single step. A short row
//! is taken whole if it can be.

use oarlock_abi::Level;
use oarlock_ir::{Binary, Compare, Control, Elem, Pointwise, Value};
use rustc_hash::FxHashSet;

use super::body::Body;
use super::unmasked::uniform_conjuncts;
use super::vector::Assumed;
use super::{Axes, Nest, Point, Reduction, Run, Store, Stride, streaming};
use crate::bits;
use crate::emitter::Emitter;
use crate::expr::{Access, Data, Expr, Exprs, Node, Place};
use crate::prefetch::Prefetch;

/// Rows of up to this many vectors get a loop of fixed length, since finding their runs would show.
const SHORT_ROW: u32 = 16;
/// A whole row that costs up to this needs no loop.
const UNROLLED_ROW: u32 = 48;
/// Where masks are free, a row of up to this many vectors is quicker masked than cut…
const MASKED_ROW: u32 = 8;
/// …if it costs up to this, since its padding is computed too.
const MASKED_ROW_COST: u32 = 200;
/// In vectors.
pub const TINY_TILE: u32 = 4;
/// A body that costs more than this is worth skipping in padding, and its copies go in step.
pub(super) const HEAVY: u32 = 12;

#[derive(Clone)]
pub struct Row<'a> {
    body: Body<'a>,
    accesses: Vec<Access>,
    cuts: FxHashSet<Expr>,
    /// The same without the masks, if the row may be taken whole under them.
    address_cuts: Option<FxHashSet<Expr>>,
    /// Roughly the instructions per vector.
    cost: u32,
    unroll: u32,
    /// Whether the stores bypass the caches, if they can.
    streams: Option<Value>,
    held: Vec<(Expr, Vec<Value>)>,
}

/// The work that is left where all masks are off, and the condition for that.
struct Padding {
    nest: Nest,
    applies: Value,
}

impl<'a> Row<'a> {
    /// Is built ahead of the nest's outer loops.
    pub fn new(em: &mut Emitter, body: Body<'a>, cost: u32) -> Row<'a> {
        let (exprs, Body { nest, axes, .. }) = (&em.exprs, body);
        let (vectors, accesses) = (bits::size(axes.row) / axes.positions(), nest.accesses(exprs));
        // Where masks are free, a tiny tile or a narrow row is quicker masked than cut.
        let is_tiny = vectors == 1 || vectors * axes.lanes <= 16 || (axes.outer.is_empty() && vectors <= TINY_TILE);
        let reads_words = nest.stores.is_empty() && accesses.iter().all(|access| access.elem.bytes() >= 4);
        let masks_loads_well = em.level == Level::Avx2 && reads_words;
        let cut_at_masks = !(is_tiny && (em.level.has_free_masks() || masks_loads_well));
        let masks = accesses.iter().filter(|_| cut_at_masks).map(|access| access.mask);
        let inputs = nest.reductions.iter().flat_map(|reduction| reduction.inputs.iter().copied());
        let tested = inputs.filter(|&input| exprs[input].elem == Elem::I1);
        let fetched = body.prefetches.iter().map(|prefetch| &prefetch.access);
        let pointers = accesses.iter().chain(fetched).map(|access| access.pointer);
        let address_cuts: FxHashSet<Expr> = exprs.parts(pointers.clone()).into_iter().collect();
        let mut cuts: FxHashSet<Expr> = exprs.parts(pointers.chain(masks).chain(tested)).into_iter().collect();
        if em.level.has_free_masks() {
            cuts.retain(|part| address_cuts.contains(part) || !bounds_a_remainder(exprs, *part, axes));
        }
        let unroll = match cost {
            // Each copy would have an address for each piece, and they would not fit the registers.
            _ if !axes.minor.is_empty() => 1,
            _ if cost <= 4 * HEAVY => 4,
            _ => 1,
        };
        let may_mask = (em.level.has_free_masks() || (masks_loads_well && vectors <= TINY_TILE && cost <= HEAVY))
            && axes.minor.is_empty()
            && vectors <= MASKED_ROW
            && vectors * cost <= MASKED_ROW_COST
            && cuts.difference(&address_cuts).any(|&part| bounds_the_index(exprs, part, axes));
        let streams = streaming::is_possible(exprs, nest, axes).then_some(em.streaming);
        // Several vectors are narrowed in fewer instructions together.
        let narrows = |store: &Store| store.to.elem.bytes() * axes.lanes < em.level.vector_bytes();
        let in_step = axes.minor.is_empty()
            && nest.rounds.is_none()
            && (em.level.has_free_masks() || !combines_conditions(exprs, nest))
            && (cost > HEAVY
                || nest.stores.iter().any(narrows)
                || nest.reductions.iter().any(|reduction| reduction.inputs.len() > 1));
        let mut row = Row {
            body: Body { in_step, ..body },
            accesses,
            cuts,
            address_cuts: may_mask.then_some(address_cuts),
            cost,
            unroll: unroll.min(vectors),
            streams,
            held: vec![],
        };
        if row.is_unrolled_whole() {
            row.held = hold_invariant_reads(em, nest, axes);
        }
        row
    }

    /// The same row, with other prefetches.
    pub fn fetching<'b>(&self, prefetches: &'b [Prefetch]) -> Row<'b>
    where
        'a: 'b,
    {
        Row { body: Body { prefetches, ..self.body }, ..self.clone() }
    }

    fn is_unrolled_whole(&self) -> bool {
        self.body.axes.minor.is_empty()
            && bits::size(self.body.axes.row) / self.body.axes.lanes * self.cost <= UNROLLED_ROW
    }

    pub fn emit(&self, em: &mut Emitter, point: &Point, sums: &[Value]) -> Vec<Value> {
        let first = self.first_run(em, point, &self.cuts);
        let in_runs = |em: &mut Emitter| self.in_runs(em, point, sums);
        let Some(address_cuts) = &self.address_cuts else {
            return self.whole_or(em, &first, sums, self.streams, &in_runs);
        };
        self.whole_or(em, &first, sums, self.streams, &|em| {
            let streams = self.streams.map(|streams| {
                let suits = streaming::suits(em, &first, self.body.nest);
                em.b.binary(Binary::And, streams, suits)
            });
            let masked = self.first_run(em, point, address_cuts);
            self.whole_or(em, &masked, sums, streams, &in_runs)
        })
    }

    fn first_run<'r>(&'r self, em: &mut Emitter, point: &Point, cuts: &'r FxHashSet<Expr>) -> Run<'r> {
        let (axes, zero) = (self.body.axes, em.count(0));
        let mut run = Run::new(em, axes, point.with(axes.row, zero), Some(cuts));
        self.body.analyse(em, &mut run);
        run
    }

    fn is_short(&self) -> bool {
        let axes = self.body.axes;
        bits::size(axes.row) <= axes.positions() * if axes.outer.is_empty() { TINY_TILE } else { SHORT_ROW }
    }

    /// A loop of fixed length if `run` is all of a short row, and is not one that `streams`.
    fn whole_or(
        &self,
        em: &mut Emitter,
        run: &Run,
        sums: &[Value],
        streams: Option<Value>,
        otherwise: &dyn Fn(&mut Emitter) -> Vec<Value>,
    ) -> Vec<Value> {
        let axes = self.body.axes;
        let (length, cached) = (bits::size(axes.row), streams.map(|streams| em.b.not(streams)));
        let (assumed, unmasked) = self.body.unmasked(em, run, false);
        let assumed = Assumed { held: self.held.clone(), ..assumed };
        let reaches_end = em.b.compare_int(Compare::Eq, run.last, i64::from(length) - 1);
        let whole = em.all([reaches_end, unmasked, run.exact].into_iter().chain(cached));
        let is_worth_trying = self.is_short() || self.address_cuts.is_some() || em.b.bits_of(whole).is_some();
        let whole = if is_worth_trying { whole } else { em.b.int(Elem::I1, 0) };
        // Without the hint, the loops of the general case would take the registers.
        let is_cut = em.b.not(whole);
        let is_cut = em.rarely(is_cut);
        em.branch(is_cut, |em, is_cut| {
            if is_cut {
                return otherwise(em);
            }
            let end = em.count(length);
            self.body.prefetch_first_lines(em, run);
            let at_once = self.at_once(em, run, self.body.nest, end, sums);
            let unroll = if self.is_unrolled_whole() { length / axes.lanes } else { self.unroll };
            at_once.unwrap_or_else(|| self.body.unmasked_loop(em, run, &assumed, end, unroll, sums))
        })
    }

    fn in_runs(&self, em: &mut Emitter, point: &Point, sums: &[Value]) -> Vec<Value> {
        let (row, zero) = (self.body.axes.row, em.count(0));
        let unroll = if self.is_short() { 1 } else { self.unroll };
        let state = em.do_while(&[&[zero], sums].concat(), |em, state| {
            let (taken, sums) = self.run(em, point.with(row, state[0]), unroll, &state[1..]);
            let next = em.b.binary(Binary::Add, state[0], taken);
            (em.b.compare_int(Compare::SLt, next, bits::size(row).into()), [vec![next], sums].concat())
        });
        state[1..].to_vec()
    }

    /// Emits one run, and returns its length and the new sums.
    fn run(&self, em: &mut Emitter, point: Point, unroll: u32, sums: &[Value]) -> (Value, Vec<Value>) {
        let mut run = Run::new(em, self.body.axes, point.clone(), Some(&self.cuts));
        self.accesses.iter().for_each(|access| run.analyse_mask(em, access.mask));
        let padding = self.padding(em, &mut run);
        let padded = match &padding {
            Some(padding) => em.all([padding.applies, run.exact]),
            None => em.b.int(Elem::I1, 0),
        };
        let results = em.branch(padded, |em, padded| {
            // Addresses are analysed only now, since those that nobody uses should not cut the padding.
            if let Some(padding) = padding.as_ref().filter(|_| padded) {
                let length = run.length(em);
                return [vec![length], self.pad(em, &run, &padding.nest, length, sums)].concat();
            }
            self.body.analyse(em, &mut run);
            let streams = self.streams.and_then(|streams| streaming::align(em, &mut run, self.body.nest, streams));
            let length = run.length(em);
            let sums = em.branch(run.exact, |em, exact| {
                if exact {
                    let at_once = self.at_once(em, &run, self.body.nest, length, sums);
                    return at_once.unwrap_or_else(|| self.active(em, &run, length, unroll, streams, sums));
                }
                let mut plain = Run::new(em, self.body.axes, point.clone(), None);
                self.body.analyse(em, &mut plain);
                let bounds = [em.count(0), length, em.count(self.body.axes.positions())];
                self.body.masked_loop(em, &plain, bounds, sums)
            });
            [vec![length], sums].concat()
        });
        (results[0], results[1..].to_vec())
    }

    fn active(
        &self,
        em: &mut Emitter,
        run: &Run,
        length: Value,
        unroll: u32,
        streams: Option<Value>,
        sums: &[Value],
    ) -> Vec<Value> {
        let (axes, zero) = (self.body.axes, em.count(0));
        let (mut assumed, unmasked) = self.body.unmasked(em, run, !em.level.has_free_masks());
        let unmasked = if bits::size(axes.row) > axes.positions() { unmasked } else { em.b.int(Elem::I1, 0) };
        let streams = streams.unwrap_or_else(|| em.b.int(Elem::I1, 0));
        let state = em.branch(streams, |em, streams| {
            assumed.streams = streams;
            let unroll = if streams { streaming::vectors_per_line(self.body.nest, axes).max(unroll) } else { unroll };
            let full = em.b.binary_int(Binary::And, length, -i64::from(axes.positions() * unroll));
            let full = em.b.select(unmasked, full, zero);
            [vec![full], self.body.unmasked_loop(em, run, &assumed, full, unroll, sums)].concat()
        });
        let (mut done, mut sums) = (state[0], state[1..].to_vec());
        if !em.level.has_free_masks() && self.cost <= 4 * HEAVY && em.b.bits_of(unmasked) != Some(0) {
            // A vector must not move back into lines that bypassed the caches.
            let floor = em.b.select(streams, done, zero);
            let end = self.unmasked_end(em, floor, length);
            let end = em.b.select(unmasked, end, zero);
            assumed.streams = false;
            (sums, done) = (self.body.overlapping_loop(em, run, &assumed, [done, end], &sums), end);
        }
        let bounds = [done, length, em.count(axes.positions())];
        self.body.masked_loop(em, run, bounds, &sums)
    }

    /// How far whole vectors, none of which begins before `floor`, can cover a run. Masks are slow before AVX-512.
    fn unmasked_end(&self, em: &mut Emitter, floor: Value, length: Value) -> Value {
        let (nest, positions) = (self.body.nest, i64::from(self.body.axes.positions()));
        let whole = em.b.binary_int(Binary::And, length, -positions);
        if !nest.is_repeatable(&em.exprs) {
            return whole;
        }
        let has_vector = em.b.compare(Compare::SLt, floor, whole);
        em.b.select(has_vector, length, whole)
    }

    fn padding(&self, em: &mut Emitter, run: &mut Run) -> Option<Padding> {
        let (off, mut known, mut conditions) = (em.exprs.truth(false), vec![], vec![]);
        // Where every store is off, it does not matter that a load of each column's weight is still on.
        let stores = &self.accesses[..self.body.nest.stores.len()];
        let stores_decide = self.body.nest.reductions.is_empty()
            && stores.iter().all(|store| !uniform_conjuncts(em, run, store.mask).is_empty());
        for access in if stores_decide { stores } else { &self.accesses } {
            let uniform = uniform_conjuncts(em, run, access.mask);
            // A mask of the outer loops alone, as on a per-row scale, stays on in a row's padding.
            if uniform.is_empty() || em.exprs[access.pointer].bits & self.body.axes.row == 0 {
                continue;
            }
            known.push((access.mask, off));
            if let [(only, _)] = uniform[..] {
                known.push((only, off));
            }
            let on = em.all(uniform.iter().map(|(_, holds)| *holds));
            conditions.push(em.b.not(on));
        }
        let mut nest = self.body.nest.clone();
        nest.map_roots(|root| em.exprs.replace(root, &known));
        let changes_nothing = |em: &mut Emitter, store: &Store| {
            store.to.mask == off
                || (matches!(store.to.place, Place::Scratch(_)) && store.value == em.exprs.read(store.to))
        };
        nest.stores.retain(|store| !changes_nothing(em, store));
        // Analysis makes the uniform loads at once, also where there is no padding, so none may be of its own making.
        let has_new_load = em.exprs.loads(nest.roots()).iter().any(|load| !self.accesses.contains(load));
        let is_quick_masked = em.level.has_free_masks() && self.cost <= HEAVY && !nest.stores.is_empty();
        if conditions.is_empty() || has_new_load || is_quick_masked {
            return None;
        }
        run.analyse_nest(em, &nest);
        Some(Padding { nest, applies: em.all(conditions) })
    }

    /// The new sums, if the nest only reduces values that are constant along the run.
    fn at_once(&self, em: &mut Emitter, run: &Run, nest: &Nest, length: Value, sums: &[Value]) -> Option<Vec<Value>> {
        let inputs = nest.reductions.iter().flat_map(|reduction| &reduction.inputs);
        let inputs: Vec<Value> = inputs.map(|&input| run.uniform(input)).collect::<Option<_>>()?;
        let count = nest
            .stores
            .is_empty()
            .then(|| em.b.binary_int(Binary::Mul, length, self.body.axes.minor_lanes().into()))?;
        self.body.accumulators.add_copies(em, sums, &inputs, count)
    }

    fn pad(&self, em: &mut Emitter, run: &Run, nest: &Nest, length: Value, sums: &[Value]) -> Vec<Value> {
        if let Some(sums) = self.at_once(em, run, nest, length, sums) {
            return sums;
        }
        let mut bounds = [em.count(0), length, em.count(self.body.axes.positions())];
        if nest.stores.is_empty() && nest.reductions.iter().all(|reduction| only_ends_count(em, run, reduction)) {
            bounds[2] = em.b.binary_int(Binary::UMax, run.last, 1);
        }
        let body = Body { nest, prefetches: &[], ..self.body };
        // The padding of results that accumulate in memory is updated for every row.
        if nest.reduces_across(self.body.axes.row) {
            let ((assumed, unmasked), step) = (body.unmasked(em, run, false), self.body.axes.positions() * self.unroll);
            let full = em.b.binary_int(Binary::And, length, -i64::from(step));
            bounds[0] = em.b.select(unmasked, full, bounds[0]);
            body.unmasked_loop(em, run, &assumed, bounds[0], self.unroll, sums);
        }
        body.masked_loop(em, run, bounds, sums)
    }
}

/// Without mask registers, LLVM packs the conditions of a wide vector into bytes to combine them, and unpacks the result.
fn combines_conditions(exprs: &Exprs, nest: &Nest) -> bool {
    let combines = |part: Expr| {
        let Data { node, elem, ref args, .. } = exprs[part];
        elem == Elem::I1
            && matches!(node, Node::Map(Pointwise::Binary(Binary::And | Binary::Or)))
            && args.iter().all(|&arg| exprs[arg].has_load && exprs[arg].bits != 0)
    };
    exprs.parts(nest.roots()).into_iter().any(combines)
}

/// Such a bound cuts every row. One that moves with the tile cuts only the last.
pub(super) fn bounds_the_index(exprs: &Exprs, expr: Expr, axes: &Axes) -> bool {
    let is_index = |&arg: &Expr| matches!(exprs[arg].node, Node::Index(_)) && exprs[arg].bits & axes.row != 0;
    exprs[expr].elem == Elem::I1 && exprs[expr].args.iter().any(is_index)
}

/// Such a bound, as in padding or concatenation by flat indices, would cut every period again.
fn bounds_a_remainder(exprs: &Exprs, expr: Expr, axes: &Axes) -> bool {
    let is_remainder = |part: Expr| {
        matches!(exprs[part].node, Node::Map(Pointwise::Binary(Binary::SRem | Binary::URem)))
            && exprs[part].bits & axes.row != 0
    };
    exprs[expr].elem == Elem::I1 && exprs.parts([expr]).into_iter().any(is_remainder)
}

/// Loads the scratch arrays that every row reads alike into up to half of the registers.
fn hold_invariant_reads(em: &mut Emitter, nest: &Nest, axes: &Axes) -> Vec<(Expr, Vec<Value>)> {
    let (vectors, writes) = (bits::size(axes.row) / axes.lanes, nest.writes());
    let is_invariant = |&read: &Expr| {
        em.exprs[read].bits == axes.row
            && axes.lanes > 1
            && em.exprs.as_array(read).is_some_and(|array| {
                em.exprs.stride(array, axes.row) == Stride::Known(1)
                    && writes.iter().all(|write| write.place != array.place)
            })
    };
    let room = if axes.outer.is_empty() { 0 } else { em.level.vector_registers() / 2 / vectors };
    let reads: Vec<Expr> = em.exprs.parts(nest.roots()).into_iter().filter(is_invariant).take(room as usize).collect();
    let hold = |read: Expr| {
        let array = em.exprs.as_array(read).expect("only arrays are held");
        let vector = |index: u32| {
            let point = Point::default().with(axes.row, em.count(index * axes.lanes));
            em.load_at(array, &point, axes.lanes)
        };
        (read, (0..vectors).map(vector).collect())
    };
    reads.into_iter().map(hold).collect()
}

/// Whether the first or last element of the run is sure to win, as in the padding of an argmax.
fn only_ends_count(em: &Emitter, run: &Run, reduction: &Reduction) -> bool {
    let mut changing = reduction.inputs.iter().enumerate().filter(|(_, input)| run.uniform(**input).is_none());
    match (changing.next(), changing.next()) {
        (Some((index, &input)), None) => {
            matches!(em.exprs[input].node, Node::Index(_)) && reduction.combiner.selects_by_order_of(&em.exprs, index)
        }
        _ => false,
    }
}
