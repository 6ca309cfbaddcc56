//! The things that a kernel does: stores, updates in place, atomics and assertions.

use oarlock_abi::SiteKind;
use oarlock_ir::{Atomic, Binary::*, Elem, Ordering, TileOp, Type, Value};

use super::addresses::{Lanes, Place};
use super::values::computes;
use super::{Generator, Want};
use crate::case::Argument;

impl Generator {
    pub(super) fn statements(&mut self) {
        for _ in 0..self.rng.between(self.aliased.into(), 3) {
            self.budget = self.budget.max(2);
            self.statement();
        }
    }

    pub(super) fn statement(&mut self) {
        let want = Want::any(self.elem(), self.shape());
        self.budget -= 1;
        match self.rng.below(if self.budget < 0 { 8 } else { 20 }) {
            _ if self.aliased && self.rng.percent(50) => self.update(want),
            0 | 1 => self.output(),
            2..5 => self.update(want),
            5 | 6 => {
                let value = self.value(want);
                let place = self.work_place(want.ty.elem, want.ty.shape);
                self.store(place, value);
            }
            7 => self.atomic(want),
            8..11 => {
                let shape = self.dot_shape();
                let product = self.dot(shape);
                self.pool.push((product, Want { ty: self.b.ty(product), small: false }));
                self.write(product);
            }
            11..14 if want.ty.shape.rank() > 0 && computes(want.ty.elem) => {
                let value = self.centred(want.ty);
                self.pool.push((value, want));
                self.write(value);
            }
            14 => _ = self.branches(&[]),
            15 => _ = self.loop_over(&[]),
            16 => self.branches(&[want, want]).into_iter().for_each(|value| self.write(value)),
            17 if self.rng.percent(30) => {
                let never = self.param(Elem::I1, Argument::Scalar(0));
                let (never, mask) = (self.broadcast(never, want.ty.shape), self.value(want.of(Elem::I1)));
                let failed = self.b.binary(And, mask, never);
                self.b.effect(TileOp::Report(SiteKind::Assert { message: "never".into() }), &[failed]);
            }
            _ => self.loop_over(&[want, want]).into_iter().for_each(|value| self.write(value)),
        }
    }

    pub(super) fn output(&mut self) {
        let want = Want::any(self.elem(), self.shape());
        let value = self.value(want);
        self.write(value);
    }

    /// Stores a value to a buffer of its own.
    pub(super) fn write(&mut self, value: Value) {
        let Type { elem, shape } = self.b.ty(value);
        let elem = if elem == Elem::I1 { Elem::I8 } else { elem };
        let (value, mut base) = (self.convert(value, Want::any(elem, shape)), self.new_pointer(elem, false));
        if shape.rank() == 2 && self.grid[2] == 1 && self.rng.percent(40) {
            let place = self.grid_place(base, elem, shape);
            return self.store(place, value);
        }
        // A loop moves its stores, which could then meet another program's.
        let lanes = if self.iterations.is_empty() && !self.odd() { Lanes::Tiled } else { Lanes::Distinct };
        if lanes == Lanes::Distinct {
            base = self.private(base, elem);
        }
        let place = self.place(base, elem, shape, lanes);
        self.store(place, value);
    }

    pub(super) fn store(&mut self, place: Place, value: Value) {
        self.b.effect(TileOp::Store, &[place.pointers, value, place.mask]);
    }

    /// Loads, computes, and stores over or near what was loaded, perhaps with other statements between.
    pub(super) fn update(&mut self, want: Want) {
        let Type { elem, shape } = want.ty;
        let source = self.work_place(elem, shape);
        let old = self.load_from(source, want);
        self.pool.push((old, want));
        if self.budget > 0 && self.rng.percent(25) {
            self.statement();
        }
        let new = if self.rng.percent(70) { self.combine(old) } else { old };
        let destination = if self.rng.percent(35) { source } else { self.work_place(elem, shape) };
        self.store(destination, new);
        if self.rng.percent(25) {
            self.write(old);
        }
    }

    fn atomic(&mut self, want: Want) {
        use Elem::*;
        let (elem, shape) = (self.rng.pick(&[I32, I32, I64, I16, F32, F32, F64, F16]), want.ty.shape);
        let update =
            if elem.is_float() { FAdd } else { self.rng.pick(&[Add, Add, And, Or, Xor, SMin, SMax, UMin, UMax]) };
        let mut kind = Atomic::Update(update);
        // Programs may meet in a buffer only if the order of their updates cannot show.
        let shared = elem != F16 && self.rng.percent(50);
        let place = if shared {
            let base = self.new_pointer(elem, true);
            self.place(base, elem, shape, Lanes::Free)
        } else {
            let compare = if elem.is_int() { Atomic::CompareExchange } else { kind };
            kind = self.rng.pick(&[kind, kind, compare, Atomic::Exchange, Atomic::Load, Atomic::Store]);
            self.work_place(elem, shape)
        };
        let small = shared && elem.is_float() || kind == Atomic::CompareExchange;
        let mut operands = vec![place.pointers];
        operands.extend((0..kind.values()).map(|_| self.value(Want { small, ..want.of(elem) })));
        operands.push(place.mask);
        let ordering = match kind {
            Atomic::Load => self.rng.pick(&[Ordering::Relaxed, Ordering::Acquire]),
            Atomic::Store => self.rng.pick(&[Ordering::Relaxed, Ordering::Release]),
            _ => self.rng.pick(&[Ordering::Relaxed, Ordering::AcquireRelease]),
        };
        let types = vec![want.of(elem).ty; usize::from(kind != Atomic::Store)];
        let old = self.b.push(TileOp::Atomic(kind, ordering).into(), &operands, &types, vec![]);
        // Float sums whose results are unused may take another order.
        if !shared && (elem.is_float() || self.rng.percent(70)) {
            old.into_iter().for_each(|old| self.write(old));
        }
    }
}
