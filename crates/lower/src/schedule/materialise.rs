//! Which expressions go through scratch, and which nests fuse.

use oarlock_ir::Elem;

use super::Nest;
use crate::bits;
use crate::expr::{Access, Expr, Exprs, Place, Stride};
use crate::target::{FastPath, Target};

/// Whether `expr` must be materialised, whatever it costs.
pub fn is_too_large(target: &Target, exprs: &Exprs, expr: Expr) -> bool {
    exprs[expr].depth > target.costs.deepest_expr || exprs.parts([expr]).len() > target.costs.most_expr_parts
}

/// Whether `expr` costs at least `threshold`. Pointers never count, since materialising them would hide their pattern.
pub fn is_costly(target: &Target, exprs: &Exprs, expr: Expr, threshold: u32) -> bool {
    let is_gather = |access: Access| {
        bits::each(exprs[access.pointer].bits).all(|bit| exprs.stride(access, 1 << bit) == Stride::Irregular)
    };
    let cost_of = |part: Expr| match exprs.as_load(part) {
        _ if exprs[part].bits == 0 => 0,
        Some(access) if is_gather(access) => target.costs.gather,
        _ => exprs.own_cost(part),
    };
    target.allows(FastPath::Materialisation)
        && exprs[expr].elem != Elem::Ptr
        && exprs.parts([expr]).into_iter().map(cost_of).sum::<u32>() >= threshold
}

/// A mask outside which `expr` has one value, and that value. The padding then need not be stored.
pub fn uniform_padding(target: &Target, exprs: &mut Exprs, expr: Expr) -> Option<(Expr, Expr)> {
    let mut masks = exprs.loads([expr]).into_iter().map(|load| load.mask);
    let mask = masks.rfind(|&mask| exprs[mask].bits != 0 && !exprs[mask].has_load)?;
    let off = exprs.truth(false);
    let padding = exprs.replace(expr, &[(mask, off)]);
    // A load cannot take its value from a masked store that is still under way, which a tiny tile would wait for.
    let is_tiny = bits::size(exprs[expr].bits) <= target.costs.tiny_tile * target.lanes_of(Elem::I32);
    let suits = target.allows(FastPath::UniformPadding) && !is_tiny;
    (suits && exprs[padding].bits == 0 && !exprs[padding].has_load).then_some((mask, padding))
}

pub fn can_fuse(target: &Target, exprs: &Exprs, earlier: &Nest, later: &Nest) -> bool {
    let tasks = |nest: &Nest| nest.stores.len() + nest.reductions.len();
    let reduce_alike = earlier.reductions.is_empty() || later.reductions.is_empty() || earlier.reduced == later.reduced;
    let (earlier_reads, later_reads) = (exprs.loads(earlier.roots()), exprs.loads(later.roots()));
    let later_writes = later.writes();
    let is_untouched = |write: &Access| {
        let meets = |other: &&Access| other.place.may_overlap(write.place);
        let is_apart = |other: &Access| target.allows(FastPath::DisjointStores) && exprs.are_disjoint(*write, *other);
        !later_reads.iter().any(|read| meets(&read)) && later_writes.iter().filter(meets).all(is_apart)
    };
    let is_done_with = |write: &Access| earlier_reads.iter().all(|read| !is_disturbed(*read, *write));
    target.allows(FastPath::Fusion)
        && earlier.domain == later.domain
        && reduce_alike
        && tasks(earlier) + tasks(later) <= target.costs.most_fused
        && earlier.writes().iter().all(is_untouched)
        && later_writes.iter().all(is_done_with)
}

/// Whether a write at one position of a nest may change what is read at another.
pub fn is_disturbed(read: Access, write: Access) -> bool {
    let is_own_element = matches!(read.place, Place::Scratch(_)) && read.pointer == write.pointer;
    read.place.may_overlap(write.place) && !is_own_element
}
