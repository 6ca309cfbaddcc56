//! A row of a matrix or image under a flat index is a period. Whole periods all have the same partitions, so each of
//! those gets code of its own, and their lengths are constants or leave the loop.

use oarlock_ir::{Binary, Cast, Compare, Control, Elem, Value};

use super::row::Row;
use super::streaming;
use crate::emit::{Emitter, Partition};
use crate::schedule::FixedPeriod;

/// Takes a position and the sums, and returns where it has ended and the new sums, in one list.
type Rest<'a> = &'a mut dyn FnMut(&mut Emitter, Value, &[Value]) -> Vec<Value>;

impl Row<'_> {
    /// Covers `period` if it is whole, as far as its partitions are the expected ones. `rest` goes on from there.
    pub(super) fn whole_period_or(
        &self,
        em: &mut Emitter,
        period: &Partition,
        sums: &[Value],
        rest: Rest,
    ) -> Vec<Value> {
        let zero = em.count(0);
        let known =
            self.body.schedule.fixed_period.as_ref().and_then(|it| Some((it, period.known_uniform(it.length)?)));
        let Some((fixed, length)) = known else { return rest(em, zero, sums) };
        let (length, actual) = (em.b.cast(Cast::SExt, length, Elem::I64), period.length(em));
        let is_short = em.b.compare_int(Compare::ULt, length, em.target.costs.longest_fixed_period + 1);
        let mut conditions = vec![em.b.compare(Compare::Eq, actual, length), is_short, period.exact];
        if let Some(streams) = self.streams {
            let suits = streaming::suits(em, period, self.body.nest);
            let streams = em.b.binary(Binary::And, streams, suits);
            conditions.push(em.b.not(streams));
        }
        let is_whole = em.all(conditions);
        let state = em.branch(is_whole, |em, is_whole| match is_whole {
            true => self.fixed_partitions(em, period, fixed, [zero, length], fixed.partitions, sums),
            false => [&[zero], sums].concat(),
        });
        // Going on by the divisor lets the next period start before this one's divisions are done.
        let reached = em.b.compare(Compare::Eq, state[0], length);
        let is_done = em.all([is_whole, reached]);
        em.branch(
            is_done,
            |em, is_done| if is_done { [&[length], &state[1..]].concat() } else { rest(em, state[0], &state[1..]) },
        )
    }

    /// Goes on from `offset`, with up to `count` partitions.
    fn fixed_partitions(
        &self,
        em: &mut Emitter,
        period: &Partition,
        fixed: &FixedPeriod,
        [offset, length]: [Value; 2],
        count: u32,
        sums: &[Value],
    ) -> Vec<Value> {
        let stop = [&[offset], sums].concat();
        if count == 0 {
            return stop;
        }
        let has_more = em.b.compare(Compare::SLt, offset, length);
        em.branch(has_more, |em, has_more| {
            if !has_more {
                return stop.clone();
            }
            let mut partition = period.rest(em, offset);
            partition.fix(em, fixed, [offset, length]);
            let last = partition.last;
            self.body.analyse(em, &mut partition);
            let is_as_long = em.b.compare(Compare::Eq, partition.last, last);
            let is_expected = em.all([is_as_long, partition.exact]);
            partition.last = last;
            em.branch(is_expected, |em, is_expected| {
                if !is_expected {
                    return stop.clone();
                }
                let steps = partition.length(em);
                let unroll = em.b.bits_of(steps).map_or(1, |_| self.body.schedule.partition_unroll);
                let sums = self.scalar_or_active(em, &partition, steps, unroll, None, sums);
                let next = em.b.binary(Binary::Add, offset, steps);
                self.fixed_partitions(em, period, fixed, [next, length], count - 1, &sums)
            })
        })
    }
}
