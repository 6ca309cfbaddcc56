//! How atomic updates whose results are unused exclude each other.

use crate::analysis::UpdateGroup;
use crate::bits::{self, Bits};
use crate::expr::{Access, Exprs, Stride, may_reorder};
use crate::target::{FastPath, Target};

/// Both ways write memory only under the runtime's locks, so they may be mixed.
#[derive(Clone, Copy, PartialEq)]
pub enum UpdateStrategy {
    /// A nest updates each partition in vectors, under the lock of its page.
    Locked,
    /// Each lane goes into a cache of the thread's own, whose lines are applied when they leave it.
    Combined,
}

impl UpdateStrategy {
    /// For each update of a group, given its access and the bits of its index. `None` leaves them all to the hardware.
    /// `caches` is how many earlier groups have taken.
    pub fn choose(
        target: &Target,
        exprs: &Exprs,
        group: &UpdateGroup,
        tiles: &[(Access, Bits)],
        caches: usize,
    ) -> Option<Vec<UpdateStrategy>> {
        let may_combine = target.allows(FastPath::CombinedUpdates)
            && group.may_defer
            && caches + tiles.len() <= target.costs.most_combining_caches;
        let strategy = |(&(access, index), &(_, op)): (&(Access, Bits), &(_, _))| {
            if index == 0 || (has_rows(target, exprs, access) && target.allows(FastPath::LockedUpdates)) {
                return Some(UpdateStrategy::Locked);
            }
            (may_combine && may_reorder(op, access.elem) && access.elem.bytes() >= 4)
                .then_some(UpdateStrategy::Combined)
        };
        let has_tile = tiles.iter().any(|&(_, index)| index != 0);
        tiles.iter().zip(&group.updates).map(strategy).collect::<Option<_>>().filter(|_| has_tile)
    }
}

fn has_rows(target: &Target, exprs: &Exprs, access: Access) -> bool {
    let first = exprs.contiguous_bit(access);
    let doublings = bits::range(0..target.costs.shortest_locked_row.ilog2());
    bits::each(doublings).all(|log2| exprs.stride(access, first << log2) == Stride::Known(1 << log2))
}
