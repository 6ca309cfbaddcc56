//! Fusion. A nest waits here until something needs what it writes, and later nests over the same index space
//! join it when that cannot change what anything reads.

use oarlock_ir::Value;

use super::Walker;
use crate::bits::Bits;
use crate::expr::{Access, Expr};
use crate::nest;
use crate::schedule::{Nest, can_fuse, is_disturbed, uniform_padding};

#[derive(Default)]
pub struct Queue {
    nest: Option<Nest>,
    /// Reads of what the nest materialises, and the expressions that give the same values within it.
    forwarded: Vec<(Expr, Expr)>,
    /// The kernel's scalars that the nest's reductions give.
    pub(super) awaited: Vec<Value>,
}

impl Walker<'_> {
    /// Returns the nest as it was queued.
    pub(super) fn enqueue(&mut self, nest: Nest) -> Nest {
        let exprs = &mut self.em.exprs;
        if let Some(queued) = &mut self.queue.nest {
            let mut joined = nest.clone();
            joined.map_roots(|root| exprs.replace(root, &self.queue.forwarded));
            if can_fuse(&self.em.target, exprs, queued, &joined) {
                queued.reduced |= joined.reduced;
                queued.extent = queued.extent.filter(|&extent| Some(extent) == joined.extent);
                queued.stores.extend(joined.stores.clone());
                queued.reductions.extend(joined.reductions.clone());
                return joined;
            }
        }
        self.flush();
        self.queue.nest = Some(nest.clone());
        nest
    }

    pub(super) fn flush(&mut self) {
        let Queue { nest: Some(nest), awaited, .. } = std::mem::take(&mut self.queue) else { return };
        let scalars = nest::emit(self.em, nest);
        self.bind_scalars(&awaited, &scalars);
    }

    /// Makes sure that the memory which `expr` reads is up to date.
    pub(super) fn flush_writes_to(&mut self, expr: Expr) {
        let writes = self.queue.nest.iter().flat_map(Nest::writes).collect::<Vec<_>>();
        let is_stale = |read: &Access| writes.iter().any(|write| write.place.may_overlap(read.place));
        if self.em.exprs[expr].has_load && self.em.exprs.loads([expr]).iter().any(is_stale) {
            self.flush();
        }
    }

    /// Evaluates an expression now, and returns one that only reads the result.
    pub(super) fn materialise(&mut self, expr: Expr) -> Expr {
        self.materialise_within(expr, None)
    }

    /// The same, as far as [`Nest::extent`].
    pub(super) fn materialise_within(&mut self, expr: Expr, extent: Option<(Bits, Value)>) -> Expr {
        let (bits, elem) = (self.em.exprs[expr].bits, self.em.exprs[expr].elem);
        if bits == 0 {
            let value = self.compute(expr);
            return self.em.lift(value);
        }
        let below_natural = self.em.exprs.natural_bit(expr).saturating_sub(1);
        let array = self.em.array(elem, &[bits & !below_natural, bits & below_natural]);
        let exprs = &mut self.em.exprs;
        let (mask, padding) = uniform_padding(&self.em.target, exprs, expr).unwrap_or((array.mask, exprs.int(elem, 0)));
        let kept = exprs.load(array.place, array.pointer, mask, padding);
        let nest = Nest { extent, ..Nest::store(exprs, Access { mask, ..array }, expr) };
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
                writes[reader].1 = self.materialise(writes[reader].1);
            }
        }
    }
}
