//! How atomic updates whose results are unused exclude each other.

use crate::analysis::UpdateGroup;
use crate::bits::{self, Bits};
use crate::expr::{Access, Exprs, Stride, may_reorder};
use crate::target::{FastPath, Target};

/// The hardware's atomics ignore the locks, so all updates that may meet take the same way.
#[derive(Clone, Copy, PartialEq)]
pub enum UpdateStrategy {
    /// A nest updates each partition in vectors, under the lock of its page.
    Locked,
    /// Each lane goes into a cache of the thread's own, which the hardware's atomics apply in the end.
    Combined,
}

impl UpdateStrategy {
    /// For a group, given each update's access and the bits of its index. `None` leaves them all to the hardware.
    /// `caches` is how many earlier groups have taken.
    pub fn choose(
        target: &Target,
        exprs: &Exprs,
        group: &UpdateGroup,
        tiles: &[(Access, Bits)],
        caches: usize,
    ) -> Option<UpdateStrategy> {
        let locks = |&(access, index): &(Access, Bits)| index == 0 || has_rows(target, exprs, access);
        let combines = |(&(access, _), &(_, op)): (&(Access, Bits), &(_, _))| {
            may_reorder(op, access.elem) && access.elem.bytes() >= 4
        };
        if tiles.iter().all(|&(_, index)| index == 0) {
            return None;
        }
        if tiles.iter().all(locks) && target.allows(FastPath::LockedUpdates) {
            return Some(UpdateStrategy::Locked);
        }
        let suits = target.allows(FastPath::CombinedUpdates)
            && group.may_defer
            && caches + tiles.len() <= target.costs.most_combining_caches
            && tiles.iter().zip(&group.updates).all(combines);
        suits.then_some(UpdateStrategy::Combined)
    }
}

fn has_rows(target: &Target, exprs: &Exprs, access: Access) -> bool {
    let first = exprs.contiguous_bit(access);
    let doublings = bits::range(0..target.costs.shortest_locked_row.ilog2());
    bits::each(doublings).all(|log2| exprs.stride(access, first << log2) == Stride::Known(1 << log2))
}
