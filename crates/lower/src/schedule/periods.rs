//! Rows whose addresses divide the index, as broadcasts, padding and concatenation by a flat index do.

use oarlock_ir::{Binary, Pointwise, Unary};
use rustc_hash::FxHashSet;

use super::{Axes, Nest};
use crate::bits;
use crate::cost::SHORTEST_PARTITION;
use crate::expr::{Data, Expr, Exprs, Node, Stride};
use crate::target::{FastPath, Target};

/// A period whose partitions are the same each time that it is whole.
pub struct FixedPeriod {
    /// The divisor.
    pub length: Expr,
    /// The remainder by it, if the nest has that, and what is made of it and of uniform values alone.
    pub remainder: Option<Expr>,
    pub parts: Vec<Expr>,
    /// How many of its partitions get code of their own.
    pub partitions: u32,
}

impl FixedPeriod {
    /// For a flat index. The expressions that end partitions are `splits`.
    pub fn choose(target: &Target, exprs: &Exprs, nest: &Nest, axes: &Axes, splits: &FxHashSet<Expr>) -> Option<Self> {
        use Binary::{SDiv, SRem, UDiv, URem};
        let (costs, all) = (&target.costs, exprs.parts(nest.roots()));
        // The shortest that is known, and a remainder rather than a quotient.
        let rank = |&part: &Expr| {
            let Data { node: Node::Map(Pointwise::Binary(op @ (SDiv | UDiv | SRem | URem))), ref args, .. } =
                exprs[part]
            else {
                return None;
            };
            let is_flat = exprs.step(args[0], axes.row) == Stride::Known(1) && exprs[args[1]].bits == 0;
            (is_flat && splits.contains(&part))
                .then(|| (exprs.int_of(args[1]).unwrap_or(costs.longest_fixed_period), matches!(op, SDiv | UDiv), part))
        };
        let (longest, is_quotient, division) = all.iter().filter_map(rank).min()?;
        let (remainder, mut parts) = ((!is_quotient).then_some(division), vec![]);
        for part in all {
            let Data { has_load, ref args, .. } = exprs[part];
            let is_periodic = |arg: &Expr| remainder == Some(*arg) || parts.contains(arg);
            if !has_load
                && args.iter().any(is_periodic)
                && args.iter().all(|arg| is_periodic(arg) || exprs[*arg].bits == 0)
            {
                parts.push(part);
            }
        }
        let is_bound =
            |part: &&Expr| matches!(exprs[**part].node, Node::Map(Pointwise::Compare(_))) || folds(exprs, **part, axes);
        let bounds = parts.iter().filter(is_bound).filter(|part| splits.contains(part)).count() as u32;
        let suits = target.allows(FastPath::FixedPeriods)
            && (SHORTEST_PARTITION..=costs.longest_fixed_period).contains(&longest)
            && bits::size(axes.row) >= costs.shortest_flat_block
            && axes.outer.is_empty()
            && axes.minor.is_empty()
            && nest.cost(exprs, axes.row) <= costs.heavy_body
            && !nest.is_locked();
        let partitions = (bounds + 1).min(costs.fixed_partitions);
        suits.then_some(FixedPeriod { length: exprs[division].args[1], remainder, parts, partitions })
    }
}

/// Whether `expr` changes its step somewhere along the row, as the index of reflected or replicated padding does.
pub(super) fn folds(exprs: &Exprs, expr: Expr, axes: &Axes) -> bool {
    use Binary::{SMax, SMin, UMax, UMin};
    let Data { node, bits, has_load, .. } = exprs[expr];
    let may_fold =
        matches!(node, Node::Map(Pointwise::Unary(Unary::Abs) | Pointwise::Binary(SMin | SMax | UMin | UMax)));
    may_fold && bits & axes.row != 0 && !has_load
}

/// See [`super::RowSchedule::per_period`].
pub(super) fn per_period(
    target: &Target,
    exprs: &Exprs,
    nest: &Nest,
    axes: &Axes,
    splits: &FxHashSet<Expr>,
) -> Vec<Expr> {
    use Binary::{SDiv, SRem, UDiv, URem};
    let access = nest.accesses(exprs).into_iter().flat_map(|access| [access.pointer, access.mask]);
    let (mut periodic, mut within, mut whole) = (FxHashSet::default(), FxHashSet::default(), vec![]);
    for part in exprs.parts(access) {
        let Data { node, bits, has_load, ref args, .. } = exprs[part];
        let is_periodic = args.iter().any(|arg| periodic.contains(arg));
        let is_bound = matches!(node, Node::Map(Pointwise::Compare(_))) || folds(exprs, part, axes);
        if args.iter().any(|arg| within.contains(arg)) || (is_periodic && is_bound && splits.contains(&part)) {
            within.insert(part);
        } else if !has_load {
            whole.push(part);
        }
        // A quotient stands still for a period, and so does all that is made of it alone.
        match node {
            Node::Map(Pointwise::Binary(SDiv | UDiv)) => {}
            Node::Map(Pointwise::Binary(SRem | URem)) if bits & axes.row != 0 && steps(exprs, args[0], axes) => {
                _ = periodic.insert(part)
            }
            _ if is_periodic => _ = periodic.insert(part),
            _ => {}
        }
    }
    let suits = target.allows(FastPath::Periods) && axes.minor.is_empty() && !within.is_empty();
    if suits { whole } else { vec![] }
}

fn steps(exprs: &Exprs, expr: Expr, axes: &Axes) -> bool {
    matches!(exprs.step(expr, axes.row), Stride::Known(1..))
}
