//! A write-combining cache for scattered atomic updates, as in a histogram. Threads then share no line while they work.
//!
//! It is direct-mapped. Each line holds what is yet to be applied to one line of memory, which happens when another
//! needs its place, and before the entry point returns.

use oarlock_ir::{Binary, Cast, Compare, Control, Elem, LoopOp, Type, Value};

use super::Emitter;
use crate::cost::LINE_BYTES;
use crate::expr::{Buffer, Neutral};

#[derive(Clone, Copy)]
pub struct CombiningCache {
    op: Binary,
    elem: Elem,
    lines: u32,
    pending: Buffer,
    /// For each line, the address that it stands for, or 0.
    tags: Buffer,
    /// The numbers of the lines in use, and how many they are.
    used: Buffer,
    count: Buffer,
}

impl CombiningCache {
    pub fn new(em: &mut Emitter, op: Binary, elem: Elem) -> CombiningCache {
        let lines = em.target.costs.combined_lines;
        let [pending, used] = [LINE_BYTES, 8].map(|bytes| em.allocate((bytes * lines).into()));
        [pending, used].into_iter().for_each(|buffer| em.scratch.outlive_program(buffer));
        let cache =
            CombiningCache { op, elem, lines, pending, used, tags: em.launch_state(lines), count: em.launch_state(1) };
        em.combining_caches.push(cache);
        cache
    }

    pub fn update(&self, em: &mut Emitter, pointer: Value, term: Value) {
        let has_locks = em.has_locks();
        em.branch(has_locks, |em, has_locks| {
            if has_locks {
                self.combine(em, pointer, term)
            } else {
                em.update_atomically(self.op, pointer, term)
            }
            vec![]
        });
    }

    fn combine(&self, em: &mut Emitter, pointer: Value, term: Value) {
        // The tag keeps the lowest bits, so that elements which are not aligned get a line that is skewed as they are.
        let within_line = i64::from(LINE_BYTES - self.elem.bytes());
        let address = em.b.cast(Cast::Bitcast, pointer, Elem::I64);
        let tag = em.b.binary_int(Binary::And, address, !within_line);
        let line = em.b.binary_int(Binary::LShr, address, LINE_BYTES.ilog2().into());
        let line = em.b.binary_int(Binary::And, line, i64::from(self.lines) - 1);
        let tag_cell = entry(em, self.tags, line, 8);
        let old = em.b.load(tag_cell, Elem::I64);
        let hits = em.b.compare(Compare::Eq, old, tag);
        let misses = em.b.not(hits);
        let misses = em.rarely(misses);
        em.when(misses, |em| {
            // It will be needed when this line is applied.
            em.b.effect(LoopOp::Prefetch { level: 2, write: true }, &[pointer]);
            self.vacate(em, line, old);
            em.b.store(tag_cell, tag);
        });
        let offset = em.b.binary_int(Binary::And, address, i64::from(self.lines * LINE_BYTES - self.elem.bytes()));
        let cell = entry(em, self.pending, offset, 1);
        let so_far = em.b.load(cell, self.elem);
        let combined = em.b.binary(self.op, so_far, term);
        em.b.store(cell, combined);
    }

    /// Applies every line, and leaves the cache empty.
    pub fn drain(&self, em: &mut Emitter) {
        let (count_cell, zero) = (em.address(self.count), em.count(0));
        let bounds = [zero, em.b.load(count_cell, Elem::I64), em.count(1)];
        em.repeat(bounds, &[], |em, index, _| {
            let line = entry(em, self.used, index, 8);
            let line = em.b.load(line, Elem::I64);
            let tag_cell = entry(em, self.tags, line, 8);
            let tag = em.b.load(tag_cell, Elem::I64);
            self.apply(em, line, tag);
            em.b.store(tag_cell, zero);
            vec![]
        });
        em.b.store(count_cell, zero);
    }

    fn neutral_line(&self, em: &mut Emitter) -> Value {
        let neutral = Neutral::of(self.op).expect("only operations with a neutral value are combined");
        neutral.value(&mut em.b, Type::vector(self.elem, LINE_BYTES / self.elem.bytes()))
    }

    /// Makes a line neutral, whatever its `tag`.
    fn vacate(&self, em: &mut Emitter, line: Value, tag: Value) {
        let is_unused = em.b.compare_int(Compare::Eq, tag, 0);
        em.branch(is_unused, |em, is_unused| {
            if is_unused {
                let count_cell = em.address(self.count);
                let count = em.b.load(count_cell, Elem::I64);
                let (place, next) = (entry(em, self.used, count, 8), em.b.binary_int(Binary::Add, count, 1));
                em.b.store(place, line);
                em.b.store(count_cell, next);
            } else {
                self.apply(em, line, tag);
            }
            vec![]
        });
        let (pending, neutral) = (entry(em, self.pending, line, LINE_BYTES), self.neutral_line(em));
        em.b.store(pending, neutral);
    }

    /// Elements that are still neutral may belong to someone else, and are not touched.
    fn apply(&self, em: &mut Emitter, line: Value, tag: Value) {
        let (pending, neutral) = (entry(em, self.pending, line, LINE_BYTES), self.neutral_line(em));
        let terms = em.b.load(pending, em.b.ty(neutral));
        let [bits, neutral_bits] = [terms, neutral].map(|value| em.b.cast(Cast::Bitcast, value, self.elem.as_int()));
        let is_neutral = em.b.compare(Compare::Eq, bits, neutral_bits);
        let (mask, pointer) = (em.b.not(is_neutral), em.b.cast(Cast::Bitcast, tag, Elem::Ptr));
        em.locked(tag, |em| {
            let old = em.b.op(LoopOp::MaskedLoad, &[pointer, mask, neutral], em.b.ty(terms));
            let new = em.b.binary(self.op, old, terms);
            em.b.effect(LoopOp::MaskedStore, &[pointer, new, mask]);
        });
    }
}

fn entry(em: &mut Emitter, buffer: Buffer, index: Value, bytes: u32) -> Value {
    let first = em.address(buffer);
    em.b.add_ptr(first, index, bytes)
}
