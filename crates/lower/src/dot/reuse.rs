//! Keeps packed panels from one of a thread's programs to the next, which often shares an operand with it.
//!
//! A recipe that reads only memory which the launch never writes gives the same tile whenever its scalars are
//! the same. So each turn's tile is stored with those scalars, and packed again only if they differ.

use oarlock_ir::{Binary, Cast, Compare, Control, Elem, Value};

use super::Operand;
use crate::emitter::Emitter;
use crate::scratch::Buffer;

/// The most that one operand's panels may take.
const CACHE_BYTES: u64 = 2 << 20;
/// An operand that changed in this many programs in a row keeps only its first panel, to notice a repeat. The
/// others then share one place, which stays in the processor's cache.
const PATIENCE: i64 = 2;

pub struct Reuse {
    /// There is one more place, for the panels that are not kept.
    pub panels: u32,
    turns: u32,
    keys: Vec<Value>,
    tags: Buffer,
    /// How many turns from the first have a tag, and how many programs in a row have missed.
    state: Buffer,
}

impl Reuse {
    /// For an operand that is packed up to `extent`, `turns` tiles to a panel.
    pub fn new(em: &mut Emitter, operand: Operand, extent: Value, turns: u32, panel_bytes: u64) -> Option<Reuse> {
        let keys = [vec![extent], operand.scalars(em)?].concat();
        let panels = (CACHE_BYTES / panel_bytes).min(256) as u32;
        let tags = em.allocate(8 * keys.len() as u64 * u64::from((panels + 1) * turns));
        em.scratch.outlive_program(tags);
        (panels > 0).then(|| Reuse { panels, turns, keys, tags, state: em.launch_state(2) })
    }

    /// Returns the place of this turn's panel, and whether the tile must be packed into it.
    pub fn look_up(&self, em: &mut Emitter, turn: Value) -> (Value, Value) {
        let (tagged_cell, tags) = (em.address(self.state), em.address(self.tags));
        let b = &mut em.b;
        let misses_cell = b.add_bytes(tagged_cell, 8);
        let (tagged, misses) = (b.load(tagged_cell, Elem::I64), b.load(misses_cell, Elem::I64));
        let (all, one, zero) = (b.int(Elem::I64, self.panels.into()), b.int(Elem::I64, 1), b.int(Elem::I64, 0));
        let is_hopeful = b.compare_int(Compare::ULt, misses, PATIENCE);
        let (kept, panel) = (b.select(is_hopeful, all, one), b.binary_int(Binary::UDiv, turn, self.turns.into()));
        let is_kept = b.compare(Compare::ULt, panel, kept);
        let place = b.select(is_kept, panel, all);

        let hit = em.branch(is_kept, |em, is_kept| {
            let b = &mut em.b;
            if !is_kept {
                return vec![b.int(Elem::I1, 0)];
            }
            let (tag, mut hit) =
                (b.add_ptr(tags, turn, 8 * self.keys.len() as u32), b.compare(Compare::ULt, turn, tagged));
            for (index, &key) in self.keys.iter().enumerate() {
                let (bits, cell) =
                    (b.cast(Cast::Bitcast, key, b.ty(key).elem.as_int()), b.add_bytes(tag, 8 * index as i64));
                let (word, old) = (b.cast(Cast::ZExt, bits, Elem::I64), b.load(cell, Elem::I64));
                let same = b.compare(Compare::Eq, word, old);
                hit = b.binary(Binary::And, hit, same);
                b.store(cell, word);
            }
            let next = b.binary(Binary::Add, turn, one);
            let tagged = b.binary(Binary::UMax, tagged, next);
            b.store(tagged_cell, tagged);
            vec![hit]
        })[0];
        // The first panel is always kept, so its first turn can decide for the rest of the loop.
        let is_first = em.b.compare(Compare::Eq, turn, zero);
        em.when(is_first, |em| {
            let more = em.b.binary(Binary::Add, misses, one);
            let misses = em.b.select(hit, zero, more);
            em.b.store(misses_cell, misses);
        });
        (place, em.b.not(hit))
    }
}
