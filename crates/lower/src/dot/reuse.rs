//! Caches packed panels for a thread's later programs, which often share an operand with this one.
//!
//! An expression that reads only memory which the launch never writes gives the same tile whenever its scalars are
//! the same. So each iteration's tile is stored with those scalars, and packed again only if they differ. That check
//! alone makes it right; where the panels go (`strips`) decides only how often it succeeds.

use oarlock_ir::{Binary, Cast, Compare, Control, Elem, Value};

use super::strips::{Room, Strips};
use crate::emit::Emitter;
use crate::expr::Buffer;
use crate::schedule::{Operand, deciding_scalars};
use crate::target::FastPath;

/// No extent is this, so no tile matches a tag that begins with it.
const NO_TILE: i64 = -1;

pub struct Found {
    pub place: Value,
    pub next_place: Value,
    /// Whether the tile is there already.
    pub is_hit: Value,
}

pub struct Reuse {
    /// There is one more place, for the panels that are not cached.
    pub panels: u32,
    panel_bytes: u64,
    iterations: u32,
    keys: Vec<Value>,
    tags: Buffer,
    /// How many tiles from the first have a tag.
    tagged: Buffer,
    strips: Strips,
}

impl Reuse {
    /// For an operand that is packed up to `extent`, `iterations` tiles to a panel.
    pub fn new(em: &mut Emitter, operand: Operand, extent: Value, iterations: u32, panel_bytes: u64) -> Option<Reuse> {
        let keys = [vec![extent], deciding_scalars(&em.exprs, operand.value, em.written)?].concat();
        let (costs, small) = (em.target.costs, em.target.costs.small_panel_cache_bytes);
        if panel_bytes > small || !em.target.allows(FastPath::PanelCache) {
            return None;
        }
        em.panel_caches += 1;
        let bytes = if em.panel_caches <= costs.large_panel_caches { costs.panel_cache_bytes } else { small };
        let panels = (bytes / panel_bytes).min(costs.most_cached_panels) as u32;
        let tags = em.allocate(8 * keys.len() as u64 * u64::from(panels * iterations));
        em.scratch.outlive_program(tags);
        Some(Reuse { panels, panel_bytes, iterations, keys, tags, tagged: em.launch_state(1), strips: Strips::new(em) })
    }

    /// `uses` is how often a program multiplies by each element.
    pub fn look_up(&self, em: &mut Emitter, iteration: Value, uses: Value) -> Found {
        let word = |&key: &Value| {
            let bits = em.b.cast(Cast::Bitcast, key, em.b.ty(key).elem.as_int());
            em.b.cast(Cast::ZExt, bits, Elem::I64)
        };
        let words: Vec<Value> = self.keys.iter().map(word).collect();
        let is_first = em.b.compare_int(Compare::Eq, iteration, 0);
        em.when(is_first, |em| self.begin_strip(em, &words, uses));

        let [start, end] = self.strips.current(em);
        let first = em.b.binary_int(Binary::Mul, start, self.iterations.into());
        let tile = em.b.binary(Binary::Add, first, iteration);
        let panel = em.b.binary_int(Binary::UDiv, tile, self.iterations.into());
        let (is_cached, spare) = (em.b.compare(Compare::ULt, panel, end), em.count(self.panels));
        let is_hit = em.branch(is_cached, |em, is_cached| {
            vec![if is_cached { self.swap_tag(em, tile, &words) } else { em.b.int(Elem::I1, 0) }]
        })[0];

        // After the last panel that is cached, the grid most likely starts over.
        let (next, first_place) = (em.b.binary_int(Binary::Add, panel, 1), em.count(0));
        let (_, used) = self.usage(em);
        let b = &mut em.b;
        let (is_used, has_room) = (b.compare(Compare::ULt, next, used), b.compare(Compare::ULt, next, end));
        let (to_read, to_fill) = (b.select(is_used, next, first_place), b.select(has_room, next, spare));
        Found { place: b.select(is_cached, panel, spare), next_place: b.select(is_hit, to_read, to_fill), is_hit }
    }

    /// How many tiles have a tag, and how many panels those take.
    fn usage(&self, em: &mut Emitter) -> (Value, Value) {
        let cell = em.address(self.tagged);
        let (tagged, iterations) = (em.b.load(cell, Elem::I64), i64::from(self.iterations));
        let rounded = em.b.binary_int(Binary::Add, tagged, iterations - 1);
        (tagged, em.b.binary_int(Binary::UDiv, rounded, iterations))
    }

    fn begin_strip(&self, em: &mut Emitter, words: &[Value], uses: Value) {
        let ((tagged, used), cell) = (self.usage(em), em.address(self.tagged));
        let (b, iterations) = (&mut em.b, i64::from(self.iterations));
        let bytes = b.binary_int(Binary::UMax, em.env.cache_bytes, em.target.costs.small_panel_cache_bytes as i64);
        let panels = b.binary_int(Binary::UDiv, bytes, self.panel_bytes as i64);
        let panels = b.binary_int(Binary::UMin, panels, self.panels.into());
        let used = self.strips.choose(em, words, uses, Room { used, panels });

        // A strip may have ended inside a panel, and the next one begins after it.
        let (end, one) = (em.b.binary_int(Binary::Mul, used, iterations), em.count(1));
        em.repeat([tagged, end, one], &[], |em, tile, _| {
            let (tag, none) = (self.tag(em, tile), em.count(NO_TILE));
            em.b.store(tag, none);
            vec![]
        });
        em.b.store(cell, end);
    }

    fn tag(&self, em: &mut Emitter, tile: Value) -> Value {
        let tags = em.address(self.tags);
        em.b.add_ptr(tags, tile, 8 * self.keys.len() as u32)
    }

    /// Gives a tile a tag, and returns whether it had that one already.
    fn swap_tag(&self, em: &mut Emitter, tile: Value, words: &[Value]) -> Value {
        let (tag, tagged_cell) = (self.tag(em, tile), em.address(self.tagged));
        let b = &mut em.b;
        let tagged = b.load(tagged_cell, Elem::I64);
        let mut hit = b.compare(Compare::ULt, tile, tagged);
        for (index, &word) in words.iter().enumerate() {
            let cell = b.add_bytes(tag, 8 * index as i64);
            let old = b.load(cell, Elem::I64);
            let same = b.compare(Compare::Eq, word, old);
            hit = b.binary(Binary::And, hit, same);
            b.store(cell, word);
        }
        let next = b.binary_int(Binary::Add, tile, 1);
        let tagged = b.binary(Binary::UMax, tagged, next);
        b.store(tagged_cell, tagged);
        hit
    }
}
