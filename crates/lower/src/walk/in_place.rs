//! A store into memory that its own expression reads. It needs no copy if each position reads just the element that it
//! writes, and no two write the same.

use oarlock_ir::{Binary, Cast, Pointwise};

use super::Walker;
use crate::bits::{self, Bits};
use crate::expr::{Access, Expr, Exprs, Node, Stride};
use crate::notes::Slowdown;
use crate::schedule::Nest;
use crate::target::FastPath;

/// Offsets that span less than this stay distinct when they wrap at 32 bits.
const WIDEST_SPAN: u64 = 1 << 31;

impl Walker<'_> {
    /// Moves to scratch what the one store of `nest` might overwrite before it has read it.
    pub(super) fn materialise_overwritten(&mut self, nest: &mut Nest) {
        loop {
            let (exprs, to) = (&self.em.exprs, nest.stores[0].to);
            let is_own = |read: Access| {
                (read.pointer, read.elem.bytes()) == (to.pointer, to.elem.bytes())
                    && is_one_to_one(exprs, to, nest.domain)
                    && self.em.target.allows(FastPath::InPlaceStore)
            };
            let is_at_risk = |&part: &Expr| {
                exprs.as_load(part).is_some_and(|read| read.place.may_overlap(to.place) && !is_own(read))
            };
            let Some(load) = exprs.parts(nest.roots()).into_iter().find(is_at_risk) else { return };
            if exprs[load].bits != 0 {
                self.em.note(exprs[load].loc, Slowdown::Buffered);
            }
            let kept = self.materialise(load);
            nest.map_roots(|root| self.em.exprs.replace(root, &[(load, kept)]));
        }
    }
}

/// Whether no two positions of `domain` share an element.
fn is_one_to_one(exprs: &Exprs, access: Access, domain: Bits) -> bool {
    let size_of = |bit: u32| match exprs.stride(access, 1 << bit) {
        Stride::Known(stride) => Some(stride.unsigned_abs()),
        _ => None,
    };
    let Some(mut strides) = bits::each(domain).map(size_of).collect::<Option<Vec<u64>>>() else { return false };
    strides.sort();
    // Each stride must step past all that the smaller ones reach together.
    let reach =
        strides.into_iter().try_fold(0u64, |reach, stride| (stride > reach).then(|| reach.saturating_add(stride)));
    reach.is_some_and(|reach| reach < WIDEST_SPAN / u64::from(access.elem.bytes())) && is_affine(exprs, access.pointer)
}

/// Whether the strides of `pointer` are exact, but for wrapping at 32 bits or more.
fn is_affine(exprs: &Exprs, pointer: Expr) -> bool {
    exprs.parts([pointer]).into_iter().filter(|&part| exprs[part].bits != 0).all(|part| {
        let (data, is_constant) = (&exprs[part], |arg: &Expr| exprs.bits_of(*arg).is_some());
        data.elem.bits() >= 32
            && match data.node {
                Node::Index(_) | Node::Map(Pointwise::AddPtr(_) | Pointwise::Cast(Cast::SExt | Cast::ZExt)) => true,
                Node::Map(Pointwise::Binary(Binary::Add | Binary::Sub)) => true,
                Node::Map(Pointwise::Binary(Binary::Mul)) => data.args.iter().any(is_constant),
                _ => false,
            }
    })
}
