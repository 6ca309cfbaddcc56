//! The vector loops of one row.
//!
//! Each run takes an unmasked loop if all its masks are on, and a masked loop for what is left. A run whose
//! masks are all off is padding: its stores vanish, and its reductions often come to a single step.

use oarlock_ir::{Binary, Cast, Compare, Control, Elem, Type, Value};
use rustc_hash::FxHashSet;

use super::access::may_be_contiguous;
use super::reduce::Accumulators;
use super::run::Form;
use super::vector::Assumed;
use super::{Axes, Nest, Point, Run, Step};
use crate::bits;
use crate::emitter::Emitter;
use crate::expr::{Access, Expr, Node};

/// Rows of up to this many vectors get a loop of fixed length, since finding their runs would show.
const SHORT_ROW: u32 = 16;
/// A body that costs more than this is worth skipping in padding, and gains nothing from unrolling.
const HEAVY: u32 = 12;

pub struct Row<'a> {
    nest: &'a Nest,
    axes: &'a Axes,
    accesses: Vec<Access>,
    cuts: FxHashSet<Expr>,
    /// Roughly the instructions per vector.
    pub cost: u32,
    unroll: u32,
}

/// The work that is left where all masks are off, and the condition for that.
struct Padding {
    nest: Nest,
    applies: Value,
}

impl<'a> Row<'a> {
    pub fn new(em: &Emitter, nest: &'a Nest, axes: &'a Axes) -> Row<'a> {
        let (exprs, vectors) = (&em.exprs, bits::size(axes.row) / axes.positions());
        let accesses = nest.accesses(exprs);
        // Where masks are free, a row of one vector is quicker masked than cut.
        let cut_at_masks = vectors > 1 || !em.level.is_avx512();
        let masks = accesses.iter().filter(|_| cut_at_masks).map(|access| access.mask);
        let cuts = exprs.parts(accesses.iter().map(|access| access.pointer).chain(masks)).into_iter().collect();
        let cost_of = |part: Expr| if exprs[part].bits & axes.row == 0 { 0 } else { exprs.own_cost(part) };
        let cost = exprs.parts(nest.roots()).into_iter().map(cost_of).sum::<u32>() + nest.stores.len() as u32;
        let unroll = match cost {
            0..=HEAVY => 4,
            _ if cost <= 4 * HEAVY => 2,
            _ => 1,
        };
        Row { nest, axes, accesses, cuts, cost, unroll: unroll.min(vectors) }
    }

    pub fn emit(&self, em: &mut Emitter, point: &Point, accumulators: &Accumulators, sums: Vec<Value>) -> Vec<Value> {
        let (zero, length) = (em.count(0), bits::size(self.axes.row));
        let mut run = Run::new(em, self.axes, point.with(self.axes.row, zero), Some(&self.cuts));
        self.analyse(em, &mut run, self.nest);
        let (assumed, unmasked) = self.unmasked(em, &run);
        let reaches_end = em.b.compare_int(Compare::Eq, run.last, i64::from(length) - 1);
        let whole = all(em, [reaches_end, unmasked, run.exact]);

        let is_short = length <= SHORT_ROW * self.axes.positions() && !self.axes.outer.is_empty();
        let whole = if is_short || em.b.bits_of(whole).is_some() { whole } else { em.b.int(Elem::I1, 0) };
        em.branch(whole, |em, whole| {
            if whole {
                let end = em.count(length);
                return self.unmasked_loop(em, &run, &assumed, end, self.unroll, accumulators, &sums);
            }
            let unroll = if is_short { 1 } else { self.unroll };
            let state = em.do_while(&[&[zero], &sums[..]].concat(), |em, state| {
                let (taken, sums) =
                    self.run(em, point.with(self.axes.row, state[0]), unroll, accumulators, &state[1..]);
                let next = em.b.binary(Binary::Add, state[0], taken);
                (em.b.compare_int(Compare::SLt, next, length.into()), [vec![next], sums].concat())
            });
            state[1..].to_vec()
        })
    }

    fn analyse(&self, em: &mut Emitter, run: &mut Run, nest: &Nest) {
        nest.stores.iter().for_each(|store| run.analyse_mask(em, store.to.mask));
        run.analyse(em, nest.roots());
    }

    /// Emits one run, and returns its length and the new sums.
    fn run(
        &self,
        em: &mut Emitter,
        point: Point,
        unroll: u32,
        accumulators: &Accumulators,
        sums: &[Value],
    ) -> (Value, Vec<Value>) {
        let mut run = Run::new(em, self.axes, point.clone(), Some(&self.cuts));
        self.accesses.iter().for_each(|access| run.analyse_mask(em, access.mask));
        let padding = self.padding(em, &mut run);
        // Addresses that nobody uses should not cut the padding into pieces.
        let padding_length = em.b.binary_int(Binary::Add, run.last, 1);
        let padded = padding.as_ref().map(|padding| padding.applies);
        let padded = all(em, [padded.unwrap_or(run.exact), run.exact]);
        let padded = if padding.is_some() { padded } else { em.b.int(Elem::I1, 0) };

        let results = em.branch(padded, |em, padded| {
            if let Some(padding) = padding.as_ref().filter(|_| padded) {
                let sums = self.pad(em, &run, &padding.nest, padding_length, accumulators, sums);
                return [vec![padding_length], sums].concat();
            }
            self.analyse(em, &mut run, self.nest);
            let length = em.b.binary_int(Binary::Add, run.last, 1);
            let sums = em.branch(run.exact, |em, exact| {
                if exact {
                    return self.active(em, &run, length, unroll, accumulators, sums);
                }
                let mut plain = Run::new(em, self.axes, point.clone(), None);
                self.analyse(em, &mut plain, self.nest);
                let bounds = [em.count(0), length, em.count(self.axes.positions())];
                self.masked_loop(em, &plain, self.nest, bounds, accumulators, sums)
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
        accumulators: &Accumulators,
        sums: &[Value],
    ) -> Vec<Value> {
        let (positions, zero) = (self.axes.positions(), em.count(0));
        let (assumed, unmasked) = self.unmasked(em, run);
        let full = em.b.binary_int(Binary::And, length, -i64::from(positions * unroll));
        let full = if bits::size(self.axes.row) > positions { em.b.select(unmasked, full, zero) } else { zero };
        let sums = self.unmasked_loop(em, run, &assumed, full, unroll, accumulators, sums);
        let bounds = [full, length, em.count(positions)];
        self.masked_loop(em, run, self.nest, bounds, accumulators, &sums)
    }

    /// The parts of a mask that are constant along the run.
    fn uniform_conjuncts(em: &mut Emitter, run: &Run, mask: Expr) -> Vec<(Expr, Value)> {
        em.exprs.conjuncts(mask).into_iter().filter_map(|part| Some((part, run.uniform(part)?))).collect()
    }

    /// What the unmasked loop may assume, and the condition for that.
    fn unmasked(&self, em: &mut Emitter, run: &Run) -> (Assumed, Value) {
        let (mut assumed, mut conditions) = (Assumed::default(), vec![]);
        let stores = self.nest.stores.len();
        for (index, &access) in self.accesses.iter().enumerate() {
            // A scalar load is made once for the run, under its own mask.
            if index >= stores && run.uniform(access.pointer).is_some() && run.uniform(access.mask).is_some() {
                continue;
            }
            for (conjunct, holds) in Row::uniform_conjuncts(em, run, access.mask) {
                assumed.true_masks.push(conjunct);
                conditions.push(holds);
            }
            if let Form::Linear(line) = run.known(access.pointer)
                && self.axes.minor.is_empty()
                && may_be_contiguous(em, access, line.step)
            {
                assumed.contiguous.push(access.pointer);
                conditions.push(em.b.compare_int(Compare::Eq, line.step, access.elem.bytes().into()));
            }
        }
        (assumed, all(em, conditions))
    }

    fn padding(&self, em: &mut Emitter, run: &mut Run) -> Option<Padding> {
        let (off, mut known, mut conditions) = (em.exprs.truth(false), vec![], vec![]);
        for access in &self.accesses {
            let uniform = Row::uniform_conjuncts(em, run, access.mask);
            // A mask of the outer loops alone, as on a per-row scale, stays on in a row's padding.
            if uniform.is_empty() || em.exprs[access.pointer].bits & self.axes.row == 0 {
                continue;
            }
            known.push((access.mask, off));
            if let [(only, _)] = uniform[..] {
                known.push((only, off));
            }
            let on = all(em, uniform.iter().map(|(_, holds)| *holds));
            conditions.push(em.b.not(on));
        }
        if conditions.is_empty() {
            return None;
        }
        let mut nest = self.nest.clone();
        nest.map_roots(|root| em.exprs.replace(root, &known));
        nest.stores.retain(|store| store.to.mask != off);
        if self.cost <= HEAVY && !nest.stores.is_empty() {
            return None;
        }
        self.analyse(em, run, &nest);
        Some(Padding { nest, applies: all(em, conditions) })
    }

    fn pad(
        &self,
        em: &mut Emitter,
        run: &Run,
        nest: &Nest,
        length: Value,
        accumulators: &Accumulators,
        sums: &[Value],
    ) -> Vec<Value> {
        let mut bounds = [em.count(0), length, em.count(self.axes.positions())];
        if nest.stores.is_empty() {
            let inputs = nest.reductions.iter().flat_map(|reduction| &reduction.inputs);
            let uniform: Option<Vec<Value>> = inputs.map(|&input| run.uniform(input)).collect();
            let count = em.b.binary_int(Binary::Mul, length, self.axes.minor_lanes().into());
            if let Some(sums) = uniform.and_then(|inputs| accumulators.add_copies(em, sums, &inputs, count)) {
                return sums;
            }
            if nest.reductions.iter().all(|reduction| only_ends_count(em, run, reduction)) {
                let last = em.b.binary_int(Binary::Sub, length, 1);
                bounds[2] = em.b.binary_int(Binary::UMax, last, 1);
            }
        }
        self.masked_loop(em, run, nest, bounds, accumulators, sums)
    }

    #[expect(clippy::too_many_arguments)]
    fn unmasked_loop(
        &self,
        em: &mut Emitter,
        run: &Run,
        assumed: &Assumed,
        end: Value,
        unroll: u32,
        accumulators: &Accumulators,
        sums: &[Value],
    ) -> Vec<Value> {
        let positions = self.axes.positions();
        let bounds = [em.count(0), end, em.count(positions * unroll)];
        em.repeat(bounds, sums, |em, offset, sums| {
            let copy = |index: u32| {
                let mut step = Step::new(run, em.b.binary_int(Binary::Add, offset, (index * positions).into()));
                step.assumed = Some(assumed);
                body(em, &mut step, self.nest)
            };
            let inputs = (0..unroll).map(copy).collect();
            accumulators.add(em, sums, inputs, None)
        })
    }

    fn masked_loop(
        &self,
        em: &mut Emitter,
        run: &Run,
        nest: &Nest,
        bounds: [Value; 3],
        accumulators: &Accumulators,
        sums: &[Value],
    ) -> Vec<Value> {
        let (lanes, minor_lanes) = (self.axes.lanes, self.axes.minor_lanes());
        em.repeat(bounds, sums, |em, offset, sums| {
            let left = em.b.binary(Binary::Sub, bounds[1], offset);
            let left = em.b.cast(Cast::Trunc, left, Elem::I32);
            let left = em.b.op(oarlock_ir::LoopOp::Splat, &[left], Type::vector(Elem::I32, lanes));
            let positions = em.b.lanes(Elem::I32, (0..lanes).map(|lane| (lane / minor_lanes).into()));
            let mut step = Step::new(run, offset);
            step.inside = Some(em.b.compare(Compare::SLt, positions, left));
            let inputs = body(em, &mut step, nest);
            accumulators.add(em, sums, vec![inputs], step.inside)
        })
    }
}

/// Makes one step's stores, and returns the inputs of its reductions.
fn body(em: &mut Emitter, step: &mut Step, nest: &Nest) -> Vec<Value> {
    let inputs = nest.reductions.iter().flat_map(|reduction| &reduction.inputs);
    let inputs = inputs.map(|&input| step.value(em, input)).collect();
    let values: Vec<Value> = nest.stores.iter().map(|store| step.value(em, store.value)).collect();
    nest.stores.iter().for_each(|store| step.prepare_store(em, store.to));
    nest.stores.iter().zip(values).for_each(|(store, value)| step.store(em, store.to, value, store.loc));
    inputs
}

/// Whether the first or last element of the run is sure to win, as in the padding of an argmax.
fn only_ends_count(em: &Emitter, run: &Run, reduction: &super::Reduction) -> bool {
    let mut changing = reduction.inputs.iter().enumerate().filter(|(_, input)| run.uniform(**input).is_none());
    match (changing.next(), changing.next()) {
        (Some((index, &input)), None) => {
            matches!(em.exprs[input].node, Node::Index(_)) && reduction.combiner.selects_by_order_of(&em.exprs, index)
        }
        _ => false,
    }
}

fn all(em: &mut Emitter, conditions: impl IntoIterator<Item = Value>) -> Value {
    let mut conditions = Vec::from_iter(conditions);
    conditions.sort();
    conditions.dedup();
    let always = em.b.int(Elem::I1, 1);
    conditions.into_iter().fold(always, |all, condition| em.b.binary(Binary::And, all, condition))
}
