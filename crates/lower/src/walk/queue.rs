//! Fusion. A nest waits here until something needs what it writes, and later nests over the same index space
//! join it when that cannot change what anything reads.

use oarlock_ir::Value;

use super::Walker;
use crate::bits::Bits;
use crate::expr::{Access, Expr, Exprs, Place};
use crate::nest::{Nest, TINY_TILE};

/// A nest that grows past this runs out of registers, and its code is repeated in each version of its loop.
const MOST_TASKS: usize = 6;

#[derive(Default)]
pub struct Queue {
    nest: Option<Nest>,
    /// Reads of what the nest keeps, and the recipes that give the same values within it.
    forwarded: Vec<(Expr, Expr)>,
    /// The kernel's scalars that the nest's reductions give.
    pub(super) awaited: Vec<Value>,
}

fn can_join(exprs: &Exprs, earlier: &Nest, later: &Nest) -> bool {
    let tasks = |nest: &Nest| nest.stores.len() + nest.reductions.len();
    let reduce_alike = earlier.reductions.is_empty() || later.reductions.is_empty() || earlier.reduced == later.reduced;
    let (earlier_reads, later_reads) = (exprs.loads(earlier.roots()), exprs.loads(later.roots()));
    let later_writes = later.writes();
    let is_untouched =
        |write: &Access| !later_reads.iter().chain(&later_writes).any(|other| other.place.may_overlap(write.place));
    let is_done_with = |write: &Access| earlier_reads.iter().all(|read| !is_disturbed(*read, *write));
    earlier.domain == later.domain
        && reduce_alike
        && tasks(earlier) + tasks(later) <= MOST_TASKS
        && earlier.writes().iter().all(is_untouched)
        && later_writes.iter().all(is_done_with)
}

/// Whether a write at one position of a nest may change what is read at another.
pub fn is_disturbed(read: Access, write: Access) -> bool {
    let is_own_element = matches!(read.place, Place::Scratch(_)) && read.pointer == write.pointer;
    read.place.may_overlap(write.place) && !is_own_element
}

impl Walker<'_> {
    /// Returns the nest as it was queued.
    pub(super) fn enqueue(&mut self, nest: Nest) -> Nest {
        let exprs = &mut self.em.exprs;
        if let Some(waiting) = &mut self.queue.nest {
            let mut joined = nest.clone();
            joined.map_roots(|root| exprs.replace(root, &self.queue.forwarded));
            if can_join(exprs, waiting, &joined) {
                waiting.reduced |= joined.reduced;
                waiting.extent = waiting.extent.filter(|&extent| Some(extent) == joined.extent);
                waiting.stores.extend(joined.stores.clone());
                waiting.reductions.extend(joined.reductions.clone());
                return joined;
            }
        }
        self.flush();
        self.queue.nest = Some(nest.clone());
        nest
    }

    pub(super) fn flush(&mut self) {
        let Queue { nest: Some(nest), awaited, .. } = std::mem::take(&mut self.queue) else { return };
        let scalars = self.em.nest(nest);
        self.bind_scalars(&awaited, &scalars);
    }

    /// Makes sure that the memory which `recipe` reads is up to date.
    pub(super) fn flush_writes_to(&mut self, recipe: Expr) {
        let writes = self.queue.nest.iter().flat_map(Nest::writes).collect::<Vec<_>>();
        let is_stale = |read: &Access| writes.iter().any(|write| write.place.may_overlap(read.place));
        if self.em.exprs[recipe].has_load && self.em.exprs.loads([recipe]).iter().any(is_stale) {
            self.flush();
        }
    }

    /// Follows a recipe now, and returns one that only reads the result.
    pub(super) fn keep(&mut self, recipe: Expr) -> Expr {
        self.keep_within(recipe, None)
    }

    /// The same, as far as [`Nest::extent`].
    pub(super) fn keep_within(&mut self, recipe: Expr, extent: Option<(Bits, Value)>) -> Expr {
        let (bits, elem) = (self.em.exprs[recipe].bits, self.em.exprs[recipe].elem);
        if bits == 0 {
            let value = self.compute(recipe);
            return self.em.lift(value);
        }
        let below_natural = self.em.exprs.natural_bit(recipe).saturating_sub(1);
        let array = self.em.array(elem, &[bits & !below_natural, bits & below_natural]);
        // A load cannot take its value from a masked store that is still under way, which a tiny tile would wait for.
        let is_tiny = crate::bits::size(bits) <= TINY_TILE * self.em.lanes_of(oarlock_ir::Elem::I32);
        let exprs = &mut self.em.exprs;
        let (mask, padding) =
            uniform_padding(exprs, recipe).filter(|_| !is_tiny).unwrap_or((array.mask, exprs.int(elem, 0)));
        let kept = exprs.load(array.place, array.pointer, mask, padding);
        let nest = Nest { extent, ..Nest::store(exprs, Access { mask, ..array }, recipe) };
        let queued = self.enqueue(nest).stores[0].value;
        let value = self.em.exprs.cast(oarlock_ir::Cast::Trunc, queued, elem);
        self.queue.forwarded.push((kept, value));
        kept
    }

    /// Writes to arrays all at once: each value is as it was before any of them changed.
    pub(super) fn assign(&mut self, mut writes: Vec<(Access, Expr)>) {
        writes.retain(|&(array, value)| self.em.exprs.read(array) != value);
        while !writes.is_empty() {
            let reads: Vec<Vec<Access>> = writes.iter().map(|(_, value)| self.em.exprs.loads([*value])).collect();
            let blocks = |reader: usize, writer: usize| {
                let array = writes[writer].0;
                reads[reader]
                    .iter()
                    .any(|&read| if reader == writer { is_disturbed(read, array) } else { read.place == array.place })
            };
            let all = 0..writes.len();
            if let Some(free) = all.clone().find(|&writer| !all.clone().any(|reader| blocks(reader, writer))) {
                let (array, value) = writes.remove(free);
                let nest = Nest::store(&mut self.em.exprs, array, value);
                self.enqueue(nest);
            } else {
                let reader = all.clone().find(|&reader| blocks(reader, 0)).expect("something blocks each write");
                writes[reader].1 = self.keep(writes[reader].1);
            }
        }
    }
}

/// A mask outside which `recipe` has one value, and that value. The padding then need not be stored.
fn uniform_padding(exprs: &mut Exprs, recipe: Expr) -> Option<(Expr, Expr)> {
    let mut masks = exprs.loads([recipe]).into_iter().map(|load| load.mask);
    let mask = masks.rfind(|&mask| exprs[mask].bits != 0 && !exprs[mask].has_load)?;
    let off = exprs.truth(false);
    let padding = exprs.replace(recipe, &[(mask, off)]);
    (exprs[padding].bits == 0 && !exprs[padding].has_load).then_some((mask, padding))
}
