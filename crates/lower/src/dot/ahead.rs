//! Lets the microkernel fetch what the next iterations will pack. It has the time, and packing would only wait.
//!
//! Each iteration lists the cache lines of its tiles. The microkernel goes through the list at an even pace, and
//! fetches each line at the distance where its successor is expected.

use oarlock_ir::{Binary, Cast, Compare, Control, Elem, LoopOp, Value};

use crate::bits::{self, BitMap, Bits};
use crate::cost::LINE_BYTES;
use crate::emit::{Emitter, Progress};
use crate::expr::{Access, Buffer, Expr, Stride};
use crate::nest::{self, tile_origin, usual_step};

/// The pace has this many fractional bits.
const FRACTION: u32 = 8;

pub struct Lines {
    list: Buffer,
    /// The bits of the operand's index that tell its lines apart.
    bits: Bits,
    source: Access,
    iterations: u32,
    distance: Value,
}

impl Lines {
    /// For the largest load of an operand whose tiles are packed `iterations` at a time.
    pub fn new(em: &mut Emitter, operand: Expr, progress: Progress, slot: Value, iterations: u32) -> Option<Lines> {
        let exprs = &em.exprs;
        let source = exprs.loads([operand]).into_iter().max_by_key(|load| exprs[load.pointer].bits.count_ones())?;
        let per_line = LINE_BYTES / source.elem.bytes();
        let is_within_line = |&bit: &u32| matches!(exprs.stride(source, 1 << bit), Stride::Known(by) if by.unsigned_abs() < per_line.into());
        let all = exprs[source.pointer].bits;
        let mut within: Bits = bits::each(all).filter(is_within_line).map(|bit| 1 << bit).sum();
        // Where no stride is known, packing bets on the last axis too.
        if within == 0 {
            let is_unknown = |&bit: &u32| exprs.stride(source, 1 << bit) == Stride::Runtime;
            within = bits::each(all).take(per_line.ilog2() as usize).take_while(is_unknown).map(|bit| 1 << bit).sum();
        }
        let origin = exprs.moves_whole(source).then(|| tile_origin(em, source)).filter(|_| within != 0)?;

        // After the last iteration comes the first of the next program.
        let (next_program, is_first) = (em.cells(1)[0], em.b.compare_int(Compare::Eq, progress.number, 0));
        em.when(is_first, |em| {
            let step = usual_step(em, origin);
            let next = em.b.binary(Binary::Add, origin, step);
            em.b.store(next_program, next);
        });
        let (step, next_program) = (usual_step(em, origin), em.b.load(next_program, Elem::I64));
        let behind = em.b.binary(Binary::Mul, step, slot);
        let first_listed = em.b.binary(Binary::Sub, origin, behind);
        let across = em.b.binary(Binary::Sub, next_program, first_listed);
        let along = em.b.binary_int(Binary::Mul, step, iterations.into());
        let distance = em.b.select(progress.is_last, across, along);

        let list =
            em.allocate(8 * u64::from(bits::size(all & !within) * iterations + em.target.costs.microkernel_prefetches));
        em.scratch.outlive_iteration(list);
        Some(Lines { list, bits: all & !within, source, iterations, distance })
    }

    pub fn record(&self, em: &mut Emitter, slot: Value) {
        let first = em.b.binary_int(Binary::Mul, slot, bits::size(self.bits).into());
        let (first, position) = (em.lift(first), em.exprs.position(self.bits));
        let index = em.exprs.binary(Binary::Add, first, position);
        let line = em.exprs.reindex(self.source.pointer, &BitMap::moving([(self.bits, self.bits)]), 0);
        let (entries, line) = (em.element(self.list, Elem::I64, index), em.exprs.cast(Cast::Bitcast, line, Elem::I64));
        nest::store(em, entries, line);
    }

    /// How to get through the list in `total` iterations of the microkernel, if it is `wanted`.
    pub fn pace(&self, em: &mut Emitter, total: u32, wanted: Value) -> Pace {
        let lines = bits::size(self.bits) * self.iterations;
        let rate = ((u64::from(lines) << FRACTION) / u64::from(total))
            .min((em.target.costs.microkernel_prefetches << FRACTION).into()) as u32;
        let (on, off) = (em.count(rate), em.count(0));
        let distance = em.b.cast(Cast::Bitcast, self.distance, Elem::Ptr);
        Pace {
            list: em.address(self.list),
            rate: em.b.select(wanted, on, off),
            count: rate.div_ceil(1 << FRACTION),
            distance,
        }
    }
}

/// Memory to be fetched from one end to the other: the cached panel that comes next.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: Value,
    pub bytes: u32,
}

impl Span {
    /// Fetches the share of one of `total` iterations of the microkernel.
    pub fn fetch(self, em: &mut Emitter, iteration: Value, total: u32) {
        let share = self.bytes.div_ceil(total).min(em.target.costs.microkernel_prefetches * LINE_BYTES);
        let first = em.b.add_ptr(self.start, iteration, share);
        for offset in (0..share).step_by(LINE_BYTES as usize) {
            let line = em.b.add_bytes(first, offset.into());
            em.b.effect(LoopOp::Prefetch { level: 2, write: false }, &[line]);
        }
    }
}

pub struct Pace {
    list: Value,
    rate: Value,
    count: u32,
    distance: Value,
}

impl Pace {
    pub fn fetch(&self, em: &mut Emitter, iteration: Value) {
        let index = em.b.binary(Binary::Mul, iteration, self.rate);
        let index = em.b.binary_int(Binary::LShr, index, FRACTION.into());
        let first = em.b.add_ptr(self.list, index, 8);
        for entry in 0..self.count {
            let entry = em.b.add_bytes(first, (8 * entry).into());
            let line = em.b.load(entry, Elem::I64);
            let line = em.b.add_ptr(self.distance, line, 1);
            em.b.effect(LoopOp::Prefetch { level: 2, write: false }, &[line]);
        }
    }
}
