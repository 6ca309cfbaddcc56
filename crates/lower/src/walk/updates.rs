//! Atomic updates whose results are unused, done without the hardware's atomics.

use oarlock_ir::{Binary, Control, Inst, Value};
use rustc_hash::FxHashMap;

use super::Walker;
use crate::analysis::update_groups;
use crate::emit::{CombiningCache, Emitter, Point};
use crate::expr::{Access, Expr, Place};
use crate::nest;
use crate::schedule::{Nest, UpdateStrategy};

impl Walker<'_> {
    /// The strategy of each such update, by its result. It is chosen beforehand, since all that may meet must agree.
    pub(super) fn update_strategies(&mut self) -> FxHashMap<Value, UpdateStrategy> {
        let mut chosen = FxHashMap::default();
        for group in update_groups(self.kernel, self.analysis) {
            let tile = |&(inst, _): &(&Inst, Binary)| {
                let pointer = self.preview(inst.operands[0], usize::MAX, &mut FxHashMap::default());
                let mask = self.em.exprs.truth(true);
                (self.updated(inst, pointer, mask), self.ty(inst.results[0]).lanes() - 1)
            };
            let tiles: Vec<_> = group.updates.iter().map(tile).collect();
            let caches = chosen.values().filter(|&&strategy| strategy == UpdateStrategy::Combined).count();
            let strategy = UpdateStrategy::choose(&self.em.target, &self.em.exprs, &group, &tiles, caches);
            chosen.extend(group.updates.iter().filter_map(|(inst, _)| Some((inst.results[0], strategy?))));
        }
        chosen
    }

    fn updated(&self, inst: &Inst, pointer: Expr, mask: Expr) -> Access {
        let place = Place::Global(self.analysis.origins(inst.operands[0]));
        Access { place, pointer, mask, elem: self.ty(inst.results[0]).elem }
    }

    pub(super) fn update(&mut self, inst: &Inst, op: Binary, strategy: UpdateStrategy) {
        let [pointer, term, mask] = [0, 1, 2].map(|index| self.get(inst.operands[index]));
        let (to, lanes) = (self.updated(inst, pointer, mask), self.ty(inst.results[0]).lanes());
        if strategy == UpdateStrategy::Combined {
            self.em.decided(inst.loc, "atomic: combined in a cache of each thread's own".into());
            let cache = CombiningCache::new(self.em, op, to.elem);
            return self.each_lane(lanes, &[pointer, term, mask], &[], |this, lane, values| {
                let later = |em: &mut Emitter| {
                    let lane = em.b.binary_int(Binary::Add, lane, em.target.costs.scattered_lead);
                    let lane = em.b.binary_int(Binary::UMin, lane, i64::from(lanes) - 1);
                    em.value_at(pointer, &Point::default().with(lanes - 1, lane))
                };
                this.em.when(values[2], |em| cache.update(em, values[0], values[1], later));
                vec![]
            });
        }
        self.flush();
        self.look_ahead(inst, to);
        // Every lane counts, also along an axis that nothing depends on.
        let mut nest = Nest { domain: lanes - 1, ..Nest::store(&mut self.em.exprs, to, term) };
        nest.stores[0].update = Some(op);
        nest::emit(self.em, nest);
    }
}
