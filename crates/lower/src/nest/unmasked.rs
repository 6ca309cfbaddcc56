//! When a partition can take a loop without masks.

use oarlock_abi::Context;
use oarlock_ir::{Compare, Elem, LoopOp, Value};

use super::access::may_be_contiguous;
use super::body::Body;
use super::vector::{Assumed, Step, uniform_conjuncts};
use crate::bits;
use crate::emit::{Emitter, Form, Partition};
use crate::expr::{Access, Expr};

impl Body<'_> {
    /// What the unmasked loop may assume, and the condition for that. With `redirects`, a load that gives zeros may be
    /// off while the stores are on, as at the border of a convolution.
    pub fn unmasked(&self, em: &mut Emitter, partition: &Partition, redirects: bool) -> (Assumed, Value) {
        let (mut assumed, mut conditions) = (Assumed::default(), vec![]);
        let stores = self.nest.stores.iter().map(|store| (None, store.to));
        let loads = em.exprs.parts(self.nest.roots()).into_iter();
        let loads = loads.filter_map(|part| Some((Some(part), em.exprs.as_load(part)?)));
        for (load, access) in stores.chain(loads).collect::<Vec<_>>() {
            // A scalar load is made once for the partition, under its own mask.
            if load.is_some() && partition.uniform(access.pointer).is_some() && partition.uniform(access.mask).is_some()
            {
                continue;
            }
            let (mut start, size) = (None, access.elem.bytes().into());
            if let Form::Affine(affine) = partition.known(access.pointer) {
                let is_guarded = self.axes.minor.is_empty() && may_be_contiguous(em, access, affine.step);
                if is_guarded {
                    assumed.contiguous.push(access.pointer);
                    conditions.push(em.b.compare_int(Compare::Eq, affine.step, size));
                }
                let offsets = affine.minor.iter().copied().chain(em.b.int_of(affine.step));
                let is_dense = offsets.eq((0..=affine.minor.len() as i64).map(|lane| lane * size));
                start = (is_guarded || is_dense).then_some(affine.start);
            }
            let mut open = uniform_conjuncts(em, partition, access.mask);
            let is_all_uniform = open.len() == em.exprs.conjuncts(access.mask).len();
            open.extend(self.narrow_conjuncts(em, partition, access.mask));
            open.retain(|(conjunct, _)| !assumed.true_masks.contains(conjunct));
            match load.zip(start) {
                Some((load, start)) if redirects && is_all_uniform && self.may_read_zeros(em, load, access) => {
                    let is_on = em.all(open.into_iter().map(|(_, holds)| holds));
                    assumed.redirected.push((load, em.b.select(is_on, start, em.env.zeros)));
                }
                _ => open.into_iter().for_each(|(conjunct, holds)| {
                    assumed.true_masks.push(conjunct);
                    conditions.push(holds);
                }),
            }
        }
        (assumed, em.all(conditions))
    }

    /// The parts of a mask that differ only along the narrow axes, each with whether it is on in every lane.
    fn narrow_conjuncts(&self, em: &mut Emitter, partition: &Partition, mask: Expr) -> Vec<(Expr, Value)> {
        let (mut conjuncts, minor) = (em.exprs.conjuncts(mask), self.axes.minor_bits());
        conjuncts.retain(|&part| {
            let data = &em.exprs[part];
            !em.target.has_free_masks() && data.bits & minor != 0 && data.bits & self.axes.row == 0 && !data.has_load
        });
        let everywhere = |part: Expr| {
            let holds = Step::new(partition, em.count(0)).value(em, part);
            let fails = em.b.not(holds);
            let fails_somewhere = em.b.op(LoopOp::Any, &[fails], Elem::I1);
            (part, em.b.not(fails_somewhere))
        };
        conjuncts.into_iter().map(everywhere).collect()
    }

    /// A nest that only reduces has quicker ways through its padding.
    fn may_read_zeros(&self, em: &Emitter, load: Expr, access: Access) -> bool {
        let row_bytes = bits::size(self.axes.row | self.axes.minor_bits()) as usize * access.elem.bytes() as usize;
        em.exprs.bits_of(em.exprs[load].args[2]) == Some(0)
            && row_bytes <= Context::ZERO_BYTES
            && !self.nest.stores.is_empty()
            && !self.nest.reduces_across(self.axes.row)
    }
}
