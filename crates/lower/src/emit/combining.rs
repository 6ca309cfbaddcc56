//! A write-combining cache for scattered atomic updates, as in a histogram. Threads then share no line while they work.
//!
//! It is direct-mapped. Each line holds what is yet to be applied to one line of memory, which happens when the thread
//! leaves the launch. An update whose place is taken goes to memory at once: in a table that large, evicting lines would
//! cost far more than it saves.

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

    /// `later` gives the pointer of an update that is soon to come.
    pub fn update(&self, em: &mut Emitter, pointer: Value, term: Value, later: impl Fn(&mut Emitter) -> Value) {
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
        let is_cached = em.branch(misses, |em, misses| {
            if !misses {
                return vec![em.b.int(Elem::I1, 1)];
            }
            let is_free = em.b.compare_int(Compare::Eq, old, 0);
            em.when(is_free, |em| {
                self.take(em, line);
                em.b.store(tag_cell, tag);
            });
            vec![is_free]
        })[0];
        em.branch(is_cached, |em, is_cached| {
            if is_cached {
                let offset =
                    em.b.binary_int(Binary::And, address, i64::from(self.lines * LINE_BYTES - self.elem.bytes()));
                let cell = entry(em, self.pending, offset, 1);
                let so_far = em.b.load(cell, self.elem);
                let combined = em.b.binary(self.op, so_far, term);
                em.b.store(cell, combined);
            } else {
                // That one is likely to miss too, and nothing starts while a locked instruction waits for its line.
                let later = later(em);
                em.b.effect(LoopOp::Prefetch { level: 1, write: true }, &[later]);
                em.update_atomically(self.op, pointer, term);
            }
            vec![]
        });
    }

    /// Applies every line.
    pub fn drain(&self, em: &mut Emitter) {
        let count_cell = em.address(self.count);
        let bounds = [em.count(0), em.b.load(count_cell, Elem::I64), em.count(1)];
        em.repeat(bounds, &[], |em, index, _| {
            let line = entry(em, self.used, index, 8);
            let line = em.b.load(line, Elem::I64);
            self.apply(em, line);
            vec![]
        });
    }

    fn neutral(&self, em: &mut Emitter, lanes: u32) -> Value {
        let neutral = Neutral::of(self.op).expect("only operations with a neutral value are combined");
        neutral.value(&mut em.b, Type::vector(self.elem, lanes))
    }

    /// Notes that a line is in use, and makes it neutral.
    fn take(&self, em: &mut Emitter, line: Value) {
        let count_cell = em.address(self.count);
        let count = em.b.load(count_cell, Elem::I64);
        let (place, next) = (entry(em, self.used, count, 8), em.b.binary_int(Binary::Add, count, 1));
        em.b.store(place, line);
        em.b.store(count_cell, next);
        let (pending, neutral) =
            (entry(em, self.pending, line, LINE_BYTES), self.neutral(em, LINE_BYTES / self.elem.bytes()));
        em.b.store(pending, neutral);
    }

    /// Elements that are still neutral may belong to someone else, and are not touched.
    fn apply(&self, em: &mut Emitter, line: Value) {
        let (pending, tag_cell) = (entry(em, self.pending, line, LINE_BYTES), entry(em, self.tags, line, 8));
        let (memory, offsets) = (em.b.load(tag_cell, Elem::Ptr), em.up_to(LINE_BYTES, self.elem.bytes()));
        em.repeat(offsets, &[], |em, offset, _| {
            let [cell, pointer] = [pending, memory].map(|first| em.b.add_ptr(first, offset, 1));
            let (term, neutral) = (em.b.load(cell, self.elem), self.neutral(em, 1));
            let [bits, neutral] = [term, neutral].map(|value| em.b.cast(Cast::Bitcast, value, self.elem.as_int()));
            let is_neutral = em.b.compare(Compare::Eq, bits, neutral);
            let counts = em.b.not(is_neutral);
            em.when(counts, |em| em.update_atomically(self.op, pointer, term));
            vec![]
        });
    }
}

fn entry(em: &mut Emitter, buffer: Buffer, index: Value, bytes: u32) -> Value {
    let first = em.address(buffer);
    em.b.add_ptr(first, index, bytes)
}
