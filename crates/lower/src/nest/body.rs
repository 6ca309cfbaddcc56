//! The vector loops themselves.

use oarlock_ir::{Binary, Control, Value};

use super::access::split;
use super::prefetch::Prefetch;
use super::reduce::Accumulators;
use super::vector::{Assumed, Step};
use crate::bits;
use crate::cost::LINE_BYTES;
use crate::emit::{Emitter, Partition};
use crate::schedule::{Axes, Nest, RowSchedule};

#[derive(Clone, Copy)]
pub struct Body<'a> {
    pub nest: &'a Nest,
    pub axes: &'a Axes,
    pub schedule: &'a RowSchedule,
    pub accumulators: &'a Accumulators<'a>,
    pub prefetches: &'a [Prefetch],
    /// Where the partition of an atomic update begins in memory, while its lock is held.
    pub locked: Option<Value>,
}

impl Body<'_> {
    pub fn analyse(&self, em: &mut Emitter, partition: &mut Partition) {
        partition.analyse_nest(em, self.nest);
        partition.analyse(em, self.prefetches.iter().map(|prefetch| prefetch.access.pointer));
    }

    /// The loop's own prefetches miss the first line of a row that is not aligned, which shows if it is short.
    pub fn prefetch_first_lines(&self, em: &mut Emitter, partition: &Partition) {
        for prefetch in self.prefetches {
            if bits::size(self.axes.row) * prefetch.access.elem.bytes() >= em.target.costs.first_line_row_bytes {
                let distance = em.b.binary_int(Binary::Sub, prefetch.distance, i64::from(LINE_BYTES) - 1);
                Step::new(partition, em.count(0)).prefetch(em, &Prefetch { distance, ..*prefetch });
            }
        }
    }

    /// Covers the partition up to `end`, which is a multiple of `unroll` vectors.
    pub fn unmasked_loop(
        &self,
        em: &mut Emitter,
        partition: &Partition,
        assumed: &Assumed,
        end: Value,
        unroll: u32,
        sums: &[Value],
    ) -> Vec<Value> {
        let (positions, together) =
            (self.axes.positions(), if self.schedule.lockstep && assumed.hoisted.is_empty() { unroll } else { 1 });
        let bounds = [em.count(0), end, em.count(positions * unroll)];
        em.repeat(bounds, sums, |em, offset, sums| {
            let copy = |index: u32| {
                let mut step = Step::new(partition, em.b.binary_int(Binary::Add, offset, (index * positions).into()));
                (step.assumed, step.lanes) = (Some(assumed), self.axes.lanes * together);
                for prefetch in self.prefetches.iter().filter(|prefetch| !(prefetch.write && assumed.streams)) {
                    if (index * self.axes.lanes * prefetch.access.elem.bytes()).is_multiple_of(LINE_BYTES) {
                        step.prefetch(em, prefetch);
                    }
                }
                let inputs: Vec<Vec<Value>> =
                    self.step(em, &mut step).into_iter().map(|wide| split(em, wide, together as usize)).collect();
                (0..together as usize).map(move |part| inputs.iter().map(|parts| parts[part]).collect())
            };
            let inputs = (0..unroll).step_by(together as usize).flat_map(copy).collect();
            self.accumulators.add(em, sums, inputs, None)
        })
    }

    /// Covers `start..end` a vector at a time. A last vector that would pass `end` moves back and overlaps the one
    /// before, so the nest must be repeatable unless the vectors fit.
    pub fn overlapping_loop(
        &self,
        em: &mut Emitter,
        partition: &Partition,
        assumed: &Assumed,
        [start, end]: [Value; 2],
        sums: &[Value],
    ) -> Vec<Value> {
        let positions = em.count(self.axes.positions());
        let last = em.b.binary(Binary::Sub, end, positions);
        em.repeat([start, end, positions], sums, |em, wanted, sums| {
            let offset = em.b.binary(Binary::SMin, wanted, last);
            let mut step = Step::new(partition, offset);
            step.assumed = Some(assumed);
            self.prefetches.iter().for_each(|prefetch| step.prefetch(em, prefetch));
            let (inputs, repeated) = (self.step(em, &mut step), em.b.binary(Binary::Sub, wanted, offset));
            let is_repeated = step.lanes_before(em, repeated);
            let is_new = em.b.not(is_repeated);
            self.accumulators.add(em, sums, vec![inputs], Some(is_new))
        })
    }

    /// Covers any part of the partition, whatever its masks.
    pub fn masked_loop(
        &self,
        em: &mut Emitter,
        partition: &Partition,
        bounds: [Value; 3],
        sums: &[Value],
    ) -> Vec<Value> {
        em.repeat(bounds, sums, |em, offset, sums| {
            let left = em.b.binary(Binary::Sub, bounds[1], offset);
            let mut step = Step::new(partition, offset);
            step.inside = Some(left);
            self.prefetches.iter().filter(|prefetch| !prefetch.write).for_each(|prefetch| step.prefetch(em, prefetch));
            let inputs = self.step(em, &mut step);
            let inside = step.lanes_before(em, left);
            self.accumulators.add(em, sums, vec![inputs], Some(inside))
        })
    }

    /// Covers a partition an element at a time. The nest has no reductions and no minor axes.
    pub fn scalar_loop(&self, em: &mut Emitter, partition: &Partition, length: Value) {
        let bounds = [em.count(0), length, em.count(1)];
        em.repeat(bounds, &[], |em, offset, _| {
            let mut step = Step::new(partition, offset);
            step.lanes = 1;
            self.step(em, &mut step)
        });
    }

    /// Makes one step's stores, and returns the inputs of its reductions.
    fn step(&self, em: &mut Emitter, step: &mut Step) -> Vec<Value> {
        let Nest { stores, reductions, .. } = self.nest;
        let inputs = reductions.iter().flat_map(|reduction| &reduction.inputs);
        let inputs = inputs.map(|&input| step.value(em, input)).collect();
        let values: Vec<Value> = stores.iter().map(|store| step.value(em, store.value)).collect();
        stores.iter().for_each(|store| step.prepare_store(em, store.to));
        for (store, value) in stores.iter().zip(values) {
            match store.update {
                Some(op) => step.update(em, store.to, self.locked, op, value),
                None => step.store(em, store.to, value, store.loc),
            }
        }
        inputs
    }
}
