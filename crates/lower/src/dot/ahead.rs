//! Lets the microkernel fetch what the next turns will pack. It has the time, and packing would only wait.
//!
//! Each turn lists the cache lines of its tiles. The microkernel goes through the list at an even pace, and
//! fetches each line at the distance where its successor is expected.

use oarlock_ir::{Binary, Cast, Compare, Control, Elem, LoopOp, Value};

use super::Turn;
use crate::bits::{self, BitMap, Bits};
use crate::emitter::Emitter;
use crate::expr::{Access, Expr};
use crate::nest::Stride;
use crate::prefetch::LINE_BYTES;
use crate::scratch::Buffer;

/// More would slow the microkernel down.
const MOST_PER_TURN: u32 = 8;
/// The pace has this many fractional bits.
const FRACTION: u32 = 8;

pub struct Lines {
    list: Buffer,
    /// The bits of the operand's index that tell its lines apart.
    bits: Bits,
    source: Access,
    turns: u32,
    distance: Value,
}

impl Lines {
    /// For the largest load of an operand whose tiles are packed `turns` at a time.
    pub fn new(em: &mut Emitter, operand: Expr, turn: Turn, slot: Value, turns: u32) -> Option<Lines> {
        let exprs = &em.exprs;
        let source = exprs.loads([operand]).into_iter().max_by_key(|load| exprs[load.pointer].bits.count_ones())?;
        let is_within_line = |&bit: &u32| matches!(exprs.stride(source, 1 << bit), Stride::Known(stride) if stride.unsigned_abs() < (LINE_BYTES / source.elem.bytes()).into());
        let all = exprs[source.pointer].bits;
        let mut within: Bits = bits::each(all).filter(is_within_line).map(|bit| 1 << bit).sum();
        // Where no stride is known, packing bets on the last axis too.
        if within == 0 {
            let per_line = (LINE_BYTES / source.elem.bytes()).ilog2() as usize;
            let is_unknown = |&bit: &u32| exprs.stride(source, 1 << bit) == Stride::Runtime;
            within = bits::each(all).take(per_line).take_while(is_unknown).map(|bit| 1 << bit).sum();
        }
        let origin = em.tile_origin(source).filter(|_| within != 0)?;

        // After the last turn comes the first of the next program.
        let (next_program, is_first) = (em.cells(1)[0], em.b.compare_int(Compare::Eq, turn.progress.number, 0));
        em.when(is_first, |em| {
            let step = em.usual_step(origin);
            let next = em.b.binary(Binary::Add, origin, step);
            em.b.store(next_program, next);
        });
        let (step, next_program) = (em.usual_step(origin), em.b.load(next_program, Elem::I64));
        let behind = em.b.binary(Binary::Mul, step, slot);
        let first_listed = em.b.binary(Binary::Sub, origin, behind);
        let across = em.b.binary(Binary::Sub, next_program, first_listed);
        let along = em.b.binary_int(Binary::Mul, step, turns.into());
        let distance = em.b.select(turn.progress.is_last, across, along);

        let list = em.allocate(8 * u64::from(bits::size(all & !within) * turns + MOST_PER_TURN));
        em.scratch.outlive_turn(list);
        Some(Lines { list, bits: all & !within, source, turns, distance })
    }

    pub fn record(&self, em: &mut Emitter, slot: Value) {
        let first = em.b.binary_int(Binary::Mul, slot, bits::size(self.bits).into());
        let (first, position) = (em.lift(first), em.exprs.position(self.bits));
        let index = em.exprs.binary(Binary::Add, first, position);
        let line = em.exprs.reindex(self.source.pointer, &BitMap::moving([(self.bits, self.bits)]), 0);
        let (entries, line) = (em.element(self.list, Elem::I64, index), em.exprs.cast(Cast::Bitcast, line, Elem::I64));
        em.store(entries, line);
    }

    /// How to get through the list in `total` turns of the microkernel, if it is `wanted`.
    pub fn pace(&self, em: &mut Emitter, total: u32, wanted: Value) -> Pace {
        let lines = bits::size(self.bits) * self.turns;
        let rate = ((u64::from(lines) << FRACTION) / u64::from(total)).min((MOST_PER_TURN << FRACTION).into()) as u32;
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

/// Memory to be fetched from one end to the other: the kept panel that comes next.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: Value,
    pub bytes: u32,
}

impl Span {
    /// Fetches the share of one of `total` turns of the microkernel.
    pub fn fetch(self, em: &mut Emitter, turn: Value, total: u32) {
        let share = self.bytes.div_ceil(total).min(MOST_PER_TURN * LINE_BYTES);
        let first = em.b.add_ptr(self.start, turn, share);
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
    pub fn fetch(&self, em: &mut Emitter, turn: Value) {
        let index = em.b.binary(Binary::Mul, turn, self.rate);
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
