//! Loads and stores of one vector, by the cheapest means that the pattern of its addresses allows.
//!
//! No masked-off address of the user's memory is touched.

use oarlock_ir::{Binary, Compare, Control, Elem, Loc, LoopOp, Type, Value};

use super::prefetch::Prefetch;
use super::vector::{Step, uniform_conjuncts};
use crate::cost::LINE_BYTES;
use crate::emit::{Affine, Emitter};
use crate::expr::{Access, Expr, Place};
use crate::notes::Slowdown;
use crate::schedule::Axes;
use crate::target::FastPath;

enum Pattern {
    /// All lanes have this address.
    Same(Value),
    /// Equal parts of the vector, each contiguous from its address.
    Pieces(Vec<Value>),
    /// Each lane's distance in elements from this address.
    Near(Value, Vec<u32>),
    /// Contiguous from this address if the condition holds, and else scattered.
    Guarded(Value, Value),
    Scattered,
}

impl Step<'_> {
    fn pattern(&self, em: &mut Emitter, access: Access) -> Pattern {
        let Some(mut affine) = self.partition.affine(em, self.partition.known(access.pointer)) else {
            return Pattern::Scattered;
        };
        let (axes, size) = (Axes { lanes: self.lanes, ..self.partition.axes.clone() }, i64::from(access.elem.bytes()));
        if self.assumed.is_some_and(|assumed| assumed.contiguous.contains(&access.pointer)) {
            affine.step = em.count(size);
        }
        let first = affine.at(em, self.offset);
        let minor_is_contiguous =
            affine.minor.iter().copied().eq((0..affine.minor.len() as i64).map(|lane| lane * size));
        match element_offsets(em, &affine, axes.positions(), size) {
            Some(offsets) if offsets.iter().copied().eq(0..axes.lanes.into()) => return Pattern::Pieces(vec![first]),
            Some(offsets) if offsets.iter().all(|&offset| offset == 0) => return Pattern::Same(first),
            Some(offsets) => {
                let (low, high) = offsets.iter().fold((0, 0), |(low, high), &at| (at.min(low), at.max(high)));
                let is_near = high - low < em.target.costs.small_stride * i64::from(axes.lanes);
                let has_whole_pieces = minor_is_contiguous && affine.minor.len() >= em.target.costs.whole_piece;
                if is_near && !has_whole_pieces && em.target.allows(FastPath::Shuffles) {
                    let lowest = em.b.add_bytes(first, low * size);
                    return Pattern::Near(lowest, offsets.iter().map(|offset| (offset - low) as u32).collect());
                }
            }
            None if axes.minor.is_empty() && may_be_contiguous(em, access, affine.step) => {
                return Pattern::Guarded(first, em.b.compare_int(Compare::Eq, affine.step, size));
            }
            None => {}
        }
        if axes.minor.is_empty() || !minor_is_contiguous {
            return Pattern::Scattered;
        }
        let piece = |position: u32| {
            let distance = em.b.binary_int(Binary::Mul, affine.step, position.into());
            em.b.add_ptr(first, distance, 1)
        };
        Pattern::Pieces((0..axes.positions()).map(piece).collect())
    }

    fn active(&mut self, em: &mut Emitter, mask: Expr) -> Value {
        let (mut conjuncts, mut active) = (em.exprs.conjuncts(mask), em.b.int(Type::vector(Elem::I1, self.lanes), 1));
        if let Some(mut count) = self.inside {
            // Without mask registers, one comparison is much cheaper than spreading each condition over the lanes.
            let folds =
                |conjunct: &mut Expr| !em.target.has_free_masks() && self.partition.uniform(*conjunct).is_some();
            let uniform: Vec<Value> =
                conjuncts.extract_if(.., folds).filter_map(|it| self.partition.uniform(it)).collect();
            let (holds, none) = (em.all(uniform), em.count(0));
            count = em.b.select(holds, count, none);
            active = self.lanes_before(em, count);
        }
        for conjunct in conjuncts {
            let holds = self.value(em, conjunct);
            active = em.b.binary(Binary::And, active, holds);
        }
        active
    }

    pub(super) fn load(&mut self, em: &mut Emitter, load: Expr) -> Value {
        let access = em.exprs.as_load(load).expect("only maps and loads vary");
        if let Some(&(_, start)) = self.assumed.and_then(|assumed| assumed.redirected.iter().find(|it| it.0 == load)) {
            let pointer = em.b.add_ptr(start, self.offset, access.elem.bytes() * self.partition.axes.minor_lanes());
            return em.b.load(pointer, Type::vector(access.elem, self.lanes));
        }
        let (mask, other) = (self.active(em, access.mask), self.value(em, em.exprs[load].args[2]));
        let (ty, loc) = (em.b.ty(other), em.exprs[load].loc);
        let is_array = em.exprs.as_array(load).is_some();
        let gather = |step: &mut Step, em: &mut Emitter| {
            let pointers = step.value(em, access.pointer);
            em.b.op(LoopOp::Gather, &[pointers, mask, other], ty)
        };
        match self.pattern(em, access) {
            // The lanes past a partition's end are never used, and reading a little too far in the arena is harmless.
            Pattern::Pieces(starts) if is_array && starts.len() == 1 => em.b.load(starts[0], ty),
            Pattern::Pieces(starts) => {
                let starts = self.harmless(em, access, starts);
                let (masks, others) = (split(em, mask, starts.len()), split(em, other, starts.len()));
                let pieces =
                    (0..starts.len()).map(|at| load_contiguous(em, starts[at], masks[at], others[at])).collect();
                concatenate(em, pieces)
            }
            Pattern::Same(pointer) => {
                let (any, zero) = (em.b.op(LoopOp::Any, &[mask], Elem::I1), em.b.int(ty.elem, 0));
                let value = load_contiguous(em, pointer, any, zero);
                let value = em.b.splat(value, ty.lanes());
                em.b.select(mask, value, other)
            }
            Pattern::Near(lowest, offsets) => {
                let whole = is_array && self.inside.is_none();
                let windows = windows(em, lowest, &offsets, mask, ty.elem);
                let load_window = |(start, wanted, _): (Value, Value, Vec<u32>)| {
                    let zero = em.b.int(em.b.ty(wanted).with_elem(ty.elem), 0);
                    if whole { em.b.load(start, em.b.ty(zero)) } else { load_contiguous(em, start, wanted, zero) }
                };
                let loaded = windows.into_iter().map(load_window).collect();
                let span = concatenate(em, loaded);
                let value = em.b.shuffle(span, span, offsets);
                em.b.select(mask, value, other)
            }
            Pattern::Guarded(first, contiguous) => em.branch(contiguous, |em, taken| {
                if taken {
                    return vec![load_contiguous(em, first, mask, other)];
                }
                em.guard_failed(loc);
                vec![gather(&mut self.clone(), em)]
            })[0],
            Pattern::Scattered => {
                self.note(em, access, loc, Slowdown::Gather);
                gather(self, em)
            }
        }
    }

    /// A load pays for a miss in the caches or the page tables even if all its lanes are off, so that one aims at memory
    /// that is in use.
    fn harmless(&self, em: &mut Emitter, access: Access, starts: Vec<Value>) -> Vec<Value> {
        if self.inside.is_none() || em.target.has_free_masks() {
            return starts;
        }
        let uniform: Vec<Value> =
            uniform_conjuncts(em, self.partition, access.mask).into_iter().map(|it| it.1).collect();
        let may_be_on = em.all(uniform);
        starts.into_iter().map(|start| em.b.select(may_be_on, start, em.env.context)).collect()
    }

    fn note(&self, em: &mut Emitter, access: Access, loc: Loc, slowdown: Slowdown) {
        if self.partition.is_usual() && matches!(access.place, Place::Global(_)) {
            em.note(loc, slowdown);
        }
    }

    pub(super) fn prefetch(&self, em: &mut Emitter, prefetch: &Prefetch) {
        let Prefetch { access, distance, level, write } = *prefetch;
        let start = match self.pattern(em, access) {
            // The hardware follows each piece by its stride.
            Pattern::Pieces(starts) if starts.len() == 1 => starts[0],
            Pattern::Near(start, _) | Pattern::Guarded(start, _) => start,
            _ => return,
        };
        let first = em.b.add_ptr(start, distance, 1);
        for offset in (0..self.lanes * access.elem.bytes()).step_by(LINE_BYTES as usize) {
            let address = em.b.add_bytes(first, offset.into());
            em.b.effect(LoopOp::Prefetch { level, write }, &[address]);
        }
    }

    /// Evaluates what a store needs, so that it can follow other stores that overwrite its inputs.
    pub(super) fn prepare_store(&mut self, em: &mut Emitter, access: Access) {
        self.active(em, access.mask);
        if em.exprs[access.pointer].has_load {
            self.value(em, access.pointer);
        }
    }

    /// Combines `value` into memory that is contiguous from `locked` for the whole partition. With no lock, the step
    /// has one lane.
    pub(super) fn update(&mut self, em: &mut Emitter, access: Access, locked: Option<Value>, op: Binary, value: Value) {
        let Some(start) = locked else {
            let (mask, pointer) = (self.active(em, access.mask), self.value(em, access.pointer));
            return em.when(mask, |em| em.update_atomically(op, pointer, value));
        };
        let (mask, pointer) = (self.active(em, access.mask), em.b.add_ptr(start, self.offset, access.elem.bytes()));
        let unused = em.b.constant(em.b.ty(value), 0);
        let old = load_contiguous(em, pointer, mask, unused);
        let new = em.b.binary(op, old, value);
        store_contiguous(em, pointer, new, mask);
    }

    pub(super) fn store(&mut self, em: &mut Emitter, access: Access, value: Value, loc: Loc) {
        let mask = self.active(em, access.mask);
        let scatter = |step: &mut Step, em: &mut Emitter| {
            let pointers = step.value(em, access.pointer);
            em.b.effect(LoopOp::Scatter, &[pointers, value, mask]);
        };
        let streams = self.assumed.is_some_and(|assumed| assumed.streams) && em.b.bits_of(mask) == Some(1);
        let is_private = matches!(access.place, Place::Scratch(_)) && !em.target.has_free_masks();
        match self.pattern(em, access) {
            Pattern::Pieces(starts) if streams => em.b.effect(LoopOp::StreamingStore, &[starts[0], value]),
            // No other thread sees the arena, and before AVX-512 a masked store costs many times this.
            Pattern::Pieces(starts) if starts.len() == 1 && is_private && em.b.bits_of(mask).is_none() => {
                let old = em.b.load(starts[0], em.b.ty(value));
                let blended = em.b.select(mask, value, old);
                em.b.store(starts[0], blended);
            }
            Pattern::Pieces(starts) => {
                let (masks, values) = (split(em, mask, starts.len()), split(em, value, starts.len()));
                (0..starts.len()).for_each(|at| store_contiguous(em, starts[at], values[at], masks[at]));
            }
            Pattern::Near(lowest, offsets)
                if (1..offsets.len()).all(|lane| !offsets[..lane].contains(&offsets[lane])) =>
            {
                for (start, wanted, lanes) in windows(em, lowest, &offsets, mask, access.elem) {
                    let spread = em.b.shuffle(value, value, lanes);
                    store_contiguous(em, start, spread, wanted);
                }
            }
            Pattern::Guarded(first, contiguous) => {
                em.branch(contiguous, |em, taken| {
                    if taken {
                        store_contiguous(em, first, value, mask)
                    } else {
                        em.guard_failed(loc);
                        scatter(&mut self.clone(), em)
                    }
                    vec![]
                });
            }
            _ => {
                self.note(em, access, loc, Slowdown::Scatter);
                scatter(self, em);
            }
        }
    }
}

/// A stride that is unknown may well be 1, unless another axis is the contiguous one.
pub(super) fn may_be_contiguous(em: &Emitter, access: Access, step: Value) -> bool {
    em.b.bits_of(step).is_none() && em.target.allows(FastPath::StrideGuard) && {
        let bit = em.exprs.contiguous_bit(access);
        // The clamped and selected addresses of the row itself are forecast as contiguous too.
        bit == 0 || em.exprs[access.pointer].bits.trailing_zeros() == bit.trailing_zeros()
    }
}

/// Each lane's distance in elements from the first, if that is a known, whole and modest number.
fn element_offsets(em: &Emitter, affine: &Affine, positions: u32, size: i64) -> Option<Vec<i64>> {
    let step = if positions == 1 { 0 } else { em.b.int_of(affine.step)? };
    let offset = |position: u32, minor: i64| {
        let bytes = step.checked_mul(position.into())?.checked_add(minor)?;
        (bytes % size == 0 && bytes.unsigned_abs() < 1 << 40).then_some(bytes / size)
    };
    (0..positions).flat_map(|position| affine.minor.iter().map(move |&minor| offset(position, minor))).collect()
}

/// Covers `offsets` with contiguous vectors. Each has its address, which of its elements an active lane wants,
/// and a lane that has each element.
fn windows(em: &mut Emitter, lowest: Value, offsets: &[u32], mask: Value, elem: Elem) -> Vec<(Value, Value, Vec<u32>)> {
    let lanes = offsets.len() as u32;
    let span = (offsets.iter().max().expect("a vector has lanes") + 1).next_power_of_two();
    let width = span.min(lanes);
    let nobody = em.b.int(em.b.ty(mask), 0);
    let window = |start: u32| {
        let owners_of = |at: u32| (0..lanes).filter(|&lane| offsets[lane as usize] == at).collect::<Vec<u32>>();
        let owners: Vec<Vec<u32>> = (start..start + width).map(owners_of).collect();
        let mut wanted = em.b.int(Type::vector(Elem::I1, width), 0);
        for iteration in 0..owners.iter().map(Vec::len).max().unwrap_or(0) {
            let more = em.b.shuffle(mask, nobody, owners.iter().map(|owners| *owners.get(iteration).unwrap_or(&lanes)));
            wanted = em.b.binary(Binary::Or, wanted, more);
        }
        let address = em.b.add_bytes(lowest, (start * elem.bytes()).into());
        (address, wanted, owners.iter().map(|owners| *owners.first().unwrap_or(&0)).collect())
    };
    (0..span).step_by(width as usize).map(window).collect()
}

fn load_contiguous(em: &mut Emitter, pointer: Value, mask: Value, other: Value) -> Value {
    match em.b.bits_of(mask) {
        Some(0) => other,
        Some(_) => em.b.load(pointer, em.b.ty(other)),
        None => em.b.op(LoopOp::MaskedLoad, &[pointer, mask, other], em.b.ty(other)),
    }
}

fn store_contiguous(em: &mut Emitter, pointer: Value, value: Value, mask: Value) {
    match em.b.bits_of(mask) {
        Some(0) => {}
        Some(_) => em.b.store(pointer, value),
        None => em.b.effect(LoopOp::MaskedStore, &[pointer, value, mask]),
    }
}

pub(super) fn split(em: &mut Emitter, vector: Value, parts: usize) -> Vec<Value> {
    let width = em.b.ty(vector).lanes() / parts as u32;
    (0..parts as u32).map(|part| em.b.shuffle(vector, vector, part * width..(part + 1) * width)).collect()
}

fn concatenate(em: &mut Emitter, mut parts: Vec<Value>) -> Value {
    while parts.len() > 1 {
        let width = em.b.ty(parts[0]).lanes();
        parts = parts.chunks(2).map(|pair| em.b.shuffle(pair[0], pair[1], 0..2 * width)).collect();
    }
    parts[0]
}
