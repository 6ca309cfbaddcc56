//! The vector loops of a row, and the tests that choose among them at run time.
//!
//! Each partition takes an unmasked loop if all its masks are on, and a masked loop for what is left. A partition whose
//! masks are all off is padding: its stores vanish, and its reductions often come to a single step. A short row
//! is taken whole if it can be.

use oarlock_ir::{Binary, Cast, Compare, Control, Elem, Value};
use rustc_hash::FxHashSet;

use super::body::Body;
use super::prefetch::Prefetch;
use super::vector::{Assumed, uniform_conjuncts};
use super::{locking, streaming};
use crate::bits;
use crate::emit::{Emitter, Partition, Point};
use crate::expr::{Access, Expr, Node, Place};
use crate::schedule::{Nest, Reduction, Store};
use crate::target::FastPath;

#[derive(Clone)]
pub struct Row<'a> {
    pub(super) body: Body<'a>,
    accesses: Vec<Access>,
    /// Whether the stores bypass the caches, if they can.
    pub(super) streams: Option<Value>,
    hoisted: Vec<(Expr, Vec<Value>)>,
}

/// The work that is left where all masks are off, and the condition for that.
struct Padding {
    nest: Nest,
    applies: Value,
}

impl<'a> Row<'a> {
    /// Is built ahead of the nest's outer loops.
    pub fn new(em: &mut Emitter, body: Body<'a>) -> Row<'a> {
        let Body { nest, axes, schedule, .. } = body;
        let hoist = |&read: &Expr| {
            let array = em.exprs.as_array(read).expect("only arrays are hoisted");
            let vector = |index: u32| {
                let point = Point::default().with(axes.row, em.count(index * axes.lanes));
                em.load_at(array, &point, axes.lanes)
            };
            (read, (0..bits::size(axes.row) / axes.lanes).map(vector).collect())
        };
        let hoisted = schedule.hoisted.iter().map(hoist).collect();
        Row {
            body,
            accesses: nest.accesses(&em.exprs),
            streams: schedule.may_stream.then_some(em.env.streaming),
            hoisted,
        }
    }

    /// The same row, with other prefetches.
    pub fn fetching<'b>(&self, prefetches: &'b [Prefetch]) -> Row<'b>
    where
        'a: 'b,
    {
        Row { body: Body { prefetches, ..self.body }, ..self.clone() }
    }

    pub fn emit(&self, em: &mut Emitter, point: &Point, sums: &[Value]) -> Vec<Value> {
        if self.body.nest.is_locked() {
            return self.in_partitions(em, point, sums);
        }
        let first = self.first_partition(em, point, &self.body.schedule.splits);
        let in_partitions = |em: &mut Emitter| self.in_partitions(em, point, sums);
        let Some(address_splits) = &self.body.schedule.address_splits else {
            return self.whole_or(em, &first, sums, self.streams, &in_partitions);
        };
        self.whole_or(em, &first, sums, self.streams, &|em| {
            let streams = self.streams.map(|streams| {
                let suits = streaming::suits(em, &first, self.body.nest);
                em.b.binary(Binary::And, streams, suits)
            });
            let masked = self.first_partition(em, point, address_splits);
            self.whole_or(em, &masked, sums, streams, &in_partitions)
        })
    }

    fn first_partition<'r>(&'r self, em: &mut Emitter, point: &Point, splits: &'r FxHashSet<Expr>) -> Partition<'r> {
        let (axes, zero) = (self.body.axes, em.count(0));
        let mut partition = Partition::new(em, axes, point.with(axes.row, zero), Some(splits));
        self.body.analyse(em, &mut partition);
        partition
    }

    /// A loop of fixed length if `partition` is all of a short row, and is not one that `streams`.
    fn whole_or(
        &self,
        em: &mut Emitter,
        partition: &Partition,
        sums: &[Value],
        streams: Option<Value>,
        otherwise: &dyn Fn(&mut Emitter) -> Vec<Value>,
    ) -> Vec<Value> {
        let axes = self.body.axes;
        let (length, cached) = (bits::size(axes.row), streams.map(|streams| em.b.not(streams)));
        let (assumed, unmasked) = self.body.unmasked(em, partition, false);
        let assumed = Assumed { hoisted: self.hoisted.clone(), ..assumed };
        let reaches_end = em.b.compare_int(Compare::Eq, partition.last, i64::from(length) - 1);
        let whole = em.all([reaches_end, unmasked, partition.exact].into_iter().chain(cached));
        let is_worth_trying =
            self.body.schedule.tries_whole || (em.b.bits_of(whole).is_some() && em.target.allows(FastPath::WholeRow));
        let whole = if is_worth_trying { whole } else { em.b.int(Elem::I1, 0) };
        // Without the hint, the loops of the general case would take the registers.
        let is_split = em.b.not(whole);
        let is_split = em.rarely(is_split);
        em.branch(is_split, |em, is_split| {
            if is_split {
                return otherwise(em);
            }
            let end = em.count(length);
            self.body.prefetch_first_lines(em, partition);
            let at_once = self.at_once(em, partition, self.body.nest, end, sums);
            let unroll =
                if self.body.schedule.is_unrolled_whole { length / axes.lanes } else { self.body.schedule.unroll };
            at_once.unwrap_or_else(|| self.body.unmasked_loop(em, partition, &assumed, end, unroll, sums))
        })
    }

    fn in_partitions(&self, em: &mut Emitter, point: &Point, sums: &[Value]) -> Vec<Value> {
        let (Body { axes, schedule, .. }, end) = (self.body, em.count(bits::size(self.body.axes.row)));
        let zero = em.count(0);
        in_pieces(em, [zero, end], sums, |em, start, sums| {
            let mut period = Partition::new(em, axes, point.with(axes.row, start), Some(&schedule.splits));
            if schedule.per_period.is_empty() {
                return self.partition(em, period, sums);
            }
            period.analyse(em, schedule.per_period.iter().copied());
            let state = self.whole_period_or(em, &period, sums, &mut |em, done, sums| {
                let length = period.length(em);
                let sums = in_pieces(em, [done, length], sums, |em, offset, sums| {
                    let rest = period.rest(em, offset);
                    self.partition(em, rest, sums)
                });
                [vec![length], sums].concat()
            });
            (state[0], state[1..].to_vec())
        })
    }

    /// Emits the first partition of `partition`, and returns its length and the new sums.
    fn partition(&self, em: &mut Emitter, mut partition: Partition, sums: &[Value]) -> (Value, Vec<Value>) {
        let unroll = self.body.schedule.partition_unroll;
        self.accesses.iter().for_each(|access| partition.analyse_mask(em, access.mask));
        let padding = self.padding(em, &mut partition);
        let padded = match &padding {
            Some(padding) => em.all([padding.applies, partition.exact]),
            None => em.b.int(Elem::I1, 0),
        };
        let results = em.branch(padded, |em, padded| {
            // Addresses are analysed only now, since those that nobody uses should not split the padding.
            if let Some(padding) = padding.as_ref().filter(|_| padded) {
                let length = partition.length(em);
                return [vec![length], self.pad(em, &partition, &padding.nest, length, sums)].concat();
            }
            self.body.analyse(em, &mut partition);
            if self.body.nest.is_locked() {
                return vec![self.update(em, &mut partition, unroll)];
            }
            if !self.body.schedule.per_period.is_empty() {
                return self.unpadded(em, partition.clone(), sums);
            }
            // With no bounds inside it, a period is one partition.
            self.whole_period_or(em, &partition, sums, &mut |em, done, sums| {
                let is_untouched = em.b.compare_int(Compare::Eq, done, 0);
                em.branch(is_untouched, |em, is_untouched| match is_untouched {
                    true => self.unpadded(em, partition.clone(), sums),
                    false => [&[done], sums].concat(),
                })
            })
        });
        (results[0], results[1..].to_vec())
    }

    /// Emits a partition that has been analysed, and returns its length and the new sums, in one list.
    fn unpadded(&self, em: &mut Emitter, mut partition: Partition, sums: &[Value]) -> Vec<Value> {
        let (point, unroll) = (partition.point.clone(), self.body.schedule.partition_unroll);
        let streams = self.streams.and_then(|streams| streaming::align(em, &mut partition, self.body.nest, streams));
        let length = partition.length(em);
        let sums = em.branch(partition.exact, |em, exact| {
            if exact {
                let at_once = self.at_once(em, &partition, self.body.nest, length, sums);
                return at_once.unwrap_or_else(|| self.scalar_or_active(em, &partition, length, unroll, streams, sums));
            }
            let mut plain = Partition::new(em, self.body.axes, point.clone(), None);
            self.body.analyse(em, &mut plain);
            let bounds = [em.count(0), length, em.count(self.body.axes.positions())];
            self.body.masked_loop(em, &plain, bounds, sums)
        });
        [vec![length], sums].concat()
    }

    /// Emits a partition of an atomic update, and returns its length. With no minor axes, it is exact.
    fn update(&self, em: &mut Emitter, partition: &mut Partition, unroll: u32) -> Value {
        let start = locking::confine(em, partition, self.body.nest.stores[0].to);
        let (address, length) = (em.b.cast(Cast::Bitcast, start, Elem::I64), partition.length(em));
        let row = Row { body: Body { locked: Some(start), ..self.body }, ..self.clone() };
        let has_locks = em.has_locks();
        em.branch(has_locks, |em, has_locks| {
            if has_locks {
                return em.locked(address, |em| row.active(em, partition, length, unroll, None, &[]));
            }
            self.body.scalar_loop(em, partition, length);
            vec![]
        });
        length
    }

    pub(super) fn scalar_or_active(
        &self,
        em: &mut Emitter,
        partition: &Partition,
        length: Value,
        unroll: u32,
        streams: Option<Value>,
        sums: &[Value],
    ) -> Vec<Value> {
        let Some(most) = self.body.schedule.scalar_partition else {
            return self.active(em, partition, length, unroll, streams, sums);
        };
        let is_short = em.b.compare_int(Compare::ULt, partition.last, most);
        em.branch(is_short, |em, is_short| {
            if is_short {
                self.body.scalar_loop(em, partition, length);
                return vec![];
            }
            self.active(em, partition, length, unroll, streams, sums)
        })
    }

    fn active(
        &self,
        em: &mut Emitter,
        partition: &Partition,
        length: Value,
        unroll: u32,
        streams: Option<Value>,
        sums: &[Value],
    ) -> Vec<Value> {
        let (axes, zero) = (self.body.axes, em.count(0));
        let (mut assumed, unmasked) = self.body.unmasked(em, partition, self.body.schedule.redirects_loads);
        let unmasked = if bits::size(axes.row) > axes.positions() { unmasked } else { em.b.int(Elem::I1, 0) };
        let streams = streams.unwrap_or_else(|| em.b.int(Elem::I1, 0));
        let state = em.branch(streams, |em, streams| {
            assumed.streams = streams;
            let unroll = if streams { streaming::vectors_per_line(self.body.nest, axes).max(unroll) } else { unroll };
            let full = em.b.binary_int(Binary::And, length, -i64::from(axes.positions() * unroll));
            let full = em.b.select(unmasked, full, zero);
            [vec![full], self.body.unmasked_loop(em, partition, &assumed, full, unroll, sums)].concat()
        });
        let (mut done, mut sums) = (state[0], state[1..].to_vec());
        if self.body.schedule.has_unmasked_tail && em.b.bits_of(unmasked) != Some(0) {
            // A vector must not move back into lines that bypassed the caches.
            let floor = em.b.select(streams, done, zero);
            let end = self.unmasked_end(em, floor, length);
            let end = em.b.select(unmasked, end, zero);
            assumed.streams = false;
            (sums, done) = (self.body.overlapping_loop(em, partition, &assumed, [done, end], &sums), end);
        }
        let bounds = [done, length, em.count(axes.positions())];
        self.body.masked_loop(em, partition, bounds, &sums)
    }

    /// How far whole vectors, none of which begins before `floor`, can cover a partition.
    fn unmasked_end(&self, em: &mut Emitter, floor: Value, length: Value) -> Value {
        let (nest, positions) = (self.body.nest, i64::from(self.body.axes.positions()));
        let whole = em.b.binary_int(Binary::And, length, -positions);
        if !nest.is_repeatable(&em.exprs) {
            return whole;
        }
        let has_vector = em.b.compare(Compare::SLt, floor, whole);
        em.b.select(has_vector, length, whole)
    }

    fn padding(&self, em: &mut Emitter, partition: &mut Partition) -> Option<Padding> {
        let (off, mut known, mut conditions) = (em.exprs.truth(false), vec![], vec![]);
        // Where every store is off, it does not matter that a load of each column's weight is still on.
        let stores = &self.accesses[..self.body.nest.stores.len()];
        let stores_decide = self.body.nest.reductions.is_empty()
            && stores.iter().all(|store| !uniform_conjuncts(em, partition, store.mask).is_empty());
        for access in if stores_decide { stores } else { &self.accesses } {
            let uniform = uniform_conjuncts(em, partition, access.mask);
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
        let is_quick_masked = self.body.schedule.masks_padded_stores && !nest.stores.is_empty();
        // Padding takes no lock.
        if conditions.is_empty()
            || has_new_load
            || nest.is_locked()
            || is_quick_masked
            || !self.body.schedule.skips_padding
        {
            return None;
        }
        partition.analyse_nest(em, &nest);
        Some(Padding { nest, applies: em.all(conditions) })
    }

    /// The new sums, if the nest only reduces values that are constant along the partition.
    fn at_once(
        &self,
        em: &mut Emitter,
        partition: &Partition,
        nest: &Nest,
        length: Value,
        sums: &[Value],
    ) -> Option<Vec<Value>> {
        let inputs = nest.reductions.iter().flat_map(|reduction| &reduction.inputs);
        let inputs: Vec<Value> = inputs.map(|&input| partition.uniform(input)).collect::<Option<_>>()?;
        let count = nest
            .stores
            .is_empty()
            .then(|| em.b.binary_int(Binary::Mul, length, self.body.axes.minor_lanes().into()))?;
        self.body.accumulators.add_copies(em, sums, &inputs, count)
    }

    fn pad(&self, em: &mut Emitter, partition: &Partition, nest: &Nest, length: Value, sums: &[Value]) -> Vec<Value> {
        if let Some(sums) = self.at_once(em, partition, nest, length, sums) {
            return sums;
        }
        let mut bounds = [em.count(0), length, em.count(self.body.axes.positions())];
        if nest.stores.is_empty() && nest.reductions.iter().all(|reduction| only_ends_count(em, partition, reduction)) {
            bounds[2] = em.b.binary_int(Binary::UMax, partition.last, 1);
        }
        let body = Body { nest, prefetches: &[], ..self.body };
        // The padding of results that accumulate in memory is updated for every row.
        if nest.reduces_across(self.body.axes.row) {
            let ((assumed, unmasked), step) =
                (body.unmasked(em, partition, false), self.body.axes.positions() * self.body.schedule.unroll);
            let full = em.b.binary_int(Binary::And, length, -i64::from(step));
            bounds[0] = em.b.select(unmasked, full, bounds[0]);
            body.unmasked_loop(em, partition, &assumed, bounds[0], self.body.schedule.unroll, sums);
        }
        body.masked_loop(em, partition, bounds, sums)
    }
}

/// Covers `start..end`, which is not empty. `piece` gets its start and the sums, and returns its length and the new sums.
fn in_pieces(
    em: &mut Emitter,
    [start, end]: [Value; 2],
    sums: &[Value],
    piece: impl FnOnce(&mut Emitter, Value, &[Value]) -> (Value, Vec<Value>),
) -> Vec<Value> {
    let initial = [&[start], sums].concat();
    let state = em.do_while(&initial, |em, state| {
        let (length, sums) = piece(em, state[0], &state[1..]);
        let next = em.b.binary(Binary::Add, state[0], length);
        (em.b.compare(Compare::SLt, next, end), [vec![next], sums].concat())
    });
    state[1..].to_vec()
}

/// Whether the first or last element of the partition is sure to win, as in the padding of an argmax.
fn only_ends_count(em: &Emitter, partition: &Partition, reduction: &Reduction) -> bool {
    let mut changing = reduction.inputs.iter().enumerate().filter(|(_, input)| partition.uniform(**input).is_none());
    match (changing.next(), changing.next()) {
        (Some((index, &input)), None) => {
            matches!(em.exprs[input].node, Node::Index(_)) && reduction.combiner.selects_by_order_of(&em.exprs, index)
        }
        _ => false,
    }
}
