//! The running results of a nest's reductions.
//!
//! Along a row they are vectors, folded across their lanes by a fixed tree at the end. A combiner with no known
//! neutral value also carries a mask of the lanes that hold anything yet.

use oarlock_ir::{Binary, Cast, Compare, Control, Elem, LoopOp, Type, Value};

use crate::bits::{self, BitMap, Bits};
use crate::emit::{Emitter, Point};
use crate::expr::{Combiner, Expr, Exprs, Neutral, Node};
use crate::schedule::{Axes, Nest, Reduction, Store, Writeback};
use crate::target::FastPath;

struct Accumulator<'a> {
    reduction: &'a Reduction,
    ops: Option<Vec<Binary>>,
    /// The combiner for a left side that comes before the right one in its row, as in each lane's iterations.
    in_order: Combiner,
}

/// The *sums* that the methods pass around are all accumulators' vectors in one list.
pub struct Accumulators<'a> {
    each: Vec<Accumulator<'a>>,
    lanes: u32,
}

impl Accumulator<'_> {
    fn inputs(&self) -> usize {
        self.reduction.inputs.len()
    }

    fn width(&self) -> usize {
        self.inputs() + usize::from(self.ops.is_none())
    }

    /// Combines two sums, of which `right` counts only in the lanes of `only`.
    fn merge(&self, em: &mut Emitter, by: &Combiner, [left, right]: [&[Value]; 2], only: Option<Value>) -> Vec<Value> {
        let count = self.inputs();
        // Whatever is selected from two copies is right, which keeps the empty lanes out of the chain of comparisons.
        let copies_right = self.ops.is_none() && by.only_selects(&em.exprs);
        let first = |at: usize| if copies_right { em.b.select(left[count], left[at], right[at]) } else { left[at] };
        let first: Vec<Value> = (0..count).map(first).collect();
        let mut merged = em.combine(by, &first, &right[..count]);
        let mut choose = |em: &mut Emitter, condition: Value, otherwise: &[Value]| {
            merged.iter_mut().zip(otherwise).for_each(|(value, &other)| *value = em.b.select(condition, *value, other));
        };
        if self.ops.is_some() {
            only.into_iter().for_each(|only| choose(em, only, left));
            return merged;
        }
        let right_holds = only.map_or(right[count], |only| em.b.binary(Binary::And, only, right[count]));
        if !copies_right {
            choose(em, left[count], right);
        }
        choose(em, right_holds, left);
        merged.push(em.b.binary(Binary::Or, left[count], right_holds));
        merged
    }
}

impl<'a> Accumulators<'a> {
    pub fn new(em: &mut Emitter, nest: &'a Nest, axes: &Axes) -> Accumulators<'a> {
        let goes_along_one_row = nest.reduced == axes.row && nest.batch.is_none();
        let accumulator = |reduction: &'a Reduction| {
            let rises = |&input: &Expr| {
                matches!(em.exprs[input].node, Node::Index(_)) && em.exprs[input].bits & axes.row == axes.row
            };
            let in_order = match reduction.inputs.iter().position(rises).filter(|_| goes_along_one_row) {
                Some(index) => reduction.combiner.with_rising(&mut em.exprs, index),
                None => reduction.combiner.clone(),
            };
            Accumulator { reduction, ops: plain_ops(&em.exprs, reduction), in_order }
        };
        Accumulators { each: nest.reductions.iter().map(accumulator).collect(), lanes: axes.lanes }
    }

    /// Each accumulator with its own part of `sums`, and the place of its first input among all inputs.
    fn with<'s>(&'s self, sums: &'s [Value]) -> impl Iterator<Item = (&'s Accumulator<'a>, &'s [Value], usize)> {
        self.each.iter().scan((0, 0), move |(sum, input), accumulator| {
            let item = (accumulator, &sums[*sum..][..accumulator.width()], *input);
            (*sum, *input) = (*sum + accumulator.width(), *input + accumulator.inputs());
            Some(item)
        })
    }

    pub fn empty(&self, em: &mut Emitter) -> Vec<Value> {
        let mut sums = vec![];
        for Accumulator { reduction, ops, .. } in &self.each {
            for (index, &input) in reduction.inputs.iter().enumerate() {
                let neutral = ops.as_ref().and_then(|ops| Neutral::of(ops[index])).unwrap_or(Neutral::Int(0));
                sums.push(neutral.value(&mut em.b, Type::vector(em.exprs[input].elem, self.lanes)));
            }
            sums.extend(ops.is_none().then(|| em.b.int(Type::vector(Elem::I1, self.lanes), 0)));
        }
        sums
    }

    /// Adds the inputs of some steps. They are first combined with each other, which keeps the chain short.
    pub fn add(&self, em: &mut Emitter, sums: &[Value], steps: Vec<Vec<Value>>, only: Option<Value>) -> Vec<Value> {
        let mut result = vec![];
        for (accumulator, sum, first) in self.with(sums) {
            let combiner = &accumulator.in_order;
            let mut level: Vec<Vec<Value>> =
                steps.iter().map(|step| step[first..][..accumulator.inputs()].to_vec()).collect();
            if let (Some(&[op @ (Binary::FMaxNum | Binary::FMinNum)]), None) = (accumulator.ops.as_deref(), only)
                && steps.len() >= em.target.costs.shortest_extreme_chain
                && em.b.ty(sum[0]).elem.bits() >= 32
                && em.target.allows(FastPath::ChainedExtremes)
            {
                result.push(extreme(em, op, &[&level.concat(), sum].concat()));
                continue;
            }
            if self.each.len() >= em.target.costs.enough_chains && accumulator.ops.is_some() {
                result.extend(
                    level.iter().fold(sum.to_vec(), |sum, step| accumulator.merge(em, combiner, [&sum, step], only)),
                );
                continue;
            }
            // Short chains rather than pairs let more multiplications fuse with their additions.
            while level.len() > 1 {
                let chain = |steps: &[Vec<Value>]| {
                    steps[1..].iter().fold(steps[0].clone(), |sum, step| em.combine(combiner, &sum, step))
                };
                level = level.chunks(if accumulator.ops.is_some() { 4 } else { 2 }).map(chain).collect();
            }
            level[0].extend(accumulator.ops.is_none().then(|| em.b.int(Type::vector(Elem::I1, self.lanes), 1)));
            result.extend(accumulator.merge(em, combiner, [sum, &level[0]], only));
        }
        result
    }

    /// Adds `count` copies of the scalar `inputs`, if that can be done in one step.
    pub fn add_copies(&self, em: &mut Emitter, sums: &[Value], inputs: &[Value], count: Value) -> Option<Vec<Value>> {
        use Binary::*;
        let ops: Vec<Vec<Binary>> =
            self.each.iter().map(|accumulator| accumulator.ops.clone()).collect::<Option<_>>()?;
        let total = |(op, &input): (Binary, &Value)| {
            let elem = em.b.ty(input).elem;
            let total = match op {
                _ if em.b.bits_of(input) == Some(0) => input,
                Add | Xor => {
                    let count = em.b.binary_int(And, count, if op == Xor { 1 } else { -1 });
                    let count = em.b.resize(Cast::ZExt, count, elem);
                    em.b.binary(Mul, input, count)
                }
                FAdd if elem.bits() >= 32 => {
                    let count = em.b.cast(Cast::SignedToFloat, count, elem);
                    em.b.binary(FMul, input, count)
                }
                FAdd | FMul | Mul => return None,
                _ => input,
            };
            Some(em.b.splat(total, self.lanes))
        };
        let totals = ops.concat().into_iter().zip(inputs).map(total).collect::<Option<_>>()?;
        let first_lane = em.b.lanes(Elem::I1, (0..self.lanes).map(|lane| (lane == 0).into()));
        Some(self.add(em, sums, vec![totals], Some(first_lane)))
    }

    /// Folds the lanes and stores the results; returns those that are scalars.
    pub fn finish(&self, em: &mut Emitter, point: &Point, sums: &[Value]) -> Vec<Value> {
        let mut scalars = vec![];
        for (accumulator, sum, _) in self.with(sums) {
            let (mut sum, Reduction { to, writeback, combiner, .. }) = (sum.to_vec(), accumulator.reduction);
            let rounds = if *writeback == Writeback::CombineLanes { 0 } else { self.lanes.ilog2() };
            for half in (0..rounds).rev().map(|log2| 1 << log2) {
                let [low, high] =
                    [0, half].map(|at| Vec::from_iter(sum.iter().map(|&all| em.b.shuffle(all, all, at..at + half))));
                sum = accumulator.merge(em, combiner, [&low, &high], None);
            }
            sum.truncate(accumulator.inputs());
            if to.is_empty() {
                scalars.extend(sum);
                continue;
            }
            if *writeback != Writeback::Replace {
                let lanes = em.b.ty(sum[0]).lanes();
                let held: Vec<Value> = to.iter().map(|&array| em.load_at(array, point, lanes)).collect();
                sum = em.combine(combiner, &held, &sum);
            }
            to.iter().zip(sum).for_each(|(&array, value)| em.store_at(array, point, value));
        }
        scalars
    }
}

/// The greatest or least of `values`, which ignores NaNs. That takes two or three instructions a value on x86, but if the
/// first value is a number, it is enough to take each later one that compares better.
fn extreme(em: &mut Emitter, op: Binary, values: &[Value]) -> Value {
    let is_number = em.b.compare(Compare::FEq, values[0], values[0]);
    let is_nan = em.b.not(is_number);
    let has_nan = em.b.op(LoopOp::Any, &[is_nan], Elem::I1);
    let has_nan = em.rarely(has_nan);
    em.b.branch(has_nan, |b, has_nan| {
        let better = |best: Value, &next: &Value| {
            if has_nan {
                return b.binary(op, best, next);
            }
            let [low, high] = if op == Binary::FMaxNum { [best, next] } else { [next, best] };
            let wins = b.compare(Compare::FLt, low, high);
            b.select(wins, next, best)
        };
        vec![values[1..].iter().fold(values[0], better)]
    })[0]
}

/// Turns reductions across rows into updates of their results. One that replaces them sees position 0 first.
/// Each update takes all the `jammed` rows, in order.
pub fn accumulate_in_memory(exprs: &mut Exprs, nest: &mut Nest, jammed: Bits) {
    let others = BitMap::moving([(!jammed, !jammed)]);
    for Reduction { inputs, combiner, to, writeback } in std::mem::take(&mut nest.reductions) {
        let held: Vec<_> = to.iter().map(|&access| exprs.read(access)).collect();
        let position = exprs.position(nest.reduced);
        let is_first = if writeback == Writeback::Replace { exprs.is_zero(position) } else { exprs.truth(false) };
        let combined = bits::positions(jammed).fold(held, |held, row| {
            let inputs = Vec::from_iter(inputs.iter().map(|&input| exprs.reindex(input, &others, row)));
            combiner.on_exprs(exprs, &held, &inputs)
        });
        for ((access, input), combined) in to.into_iter().zip(&inputs).zip(combined) {
            let value = exprs.select(is_first, *input, combined);
            nest.stores.push(Store::new(exprs, access, value));
        }
    }
    (nest.domain, nest.is_jammed) = (nest.domain & !jammed, jammed != 0);
}

/// Stores the neutral values that reductions across rows start from, which spares every row a select.
pub fn clear_results(em: &mut Emitter, nest: &mut Nest) {
    for reduction in nest.reductions.iter_mut().filter(|reduction| reduction.writeback == Writeback::Replace) {
        let Some(ops) = plain_ops(&em.exprs, reduction) else { continue };
        for ((&array, &input), neutral) in
            reduction.to.iter().zip(&reduction.inputs).zip(ops.into_iter().filter_map(Neutral::of))
        {
            let neutral = neutral.value(&mut em.b, em.exprs[input].elem.into());
            let neutral = em.lift(neutral);
            super::store(em, array, neutral);
        }
        reduction.writeback = Writeback::Combine;
    }
}

/// Each result's operation, if all have a neutral value. The 8-bit floats lack some.
fn plain_ops(exprs: &Exprs, reduction: &Reduction) -> Option<Vec<Binary>> {
    let has_neutral = |&input: &Expr| exprs[input].elem.is_int() || exprs[input].elem.bits() > 8;
    reduction.combiner.ops(exprs).filter(|_| reduction.inputs.iter().all(has_neutral))
}
