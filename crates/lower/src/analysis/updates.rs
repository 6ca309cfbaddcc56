//! Finds the memory whose atomics only update it, with their results unused. Those need not be the hardware's atomics,
//! so long as all that may meet there exclude each other in one way.

use oarlock_ir::{Atomic, Binary, Function, Inst, Op, TileOp};

use super::{Analysis, Origins, memory_use};

pub struct UpdateGroup<'a> {
    /// Every atomic that may touch the memory, with its operation.
    pub updates: Vec<(&'a Inst, Binary)>,
    /// Whether they commute and nothing else touches it, so that they may wait until the launch ends.
    pub may_defer: bool,
}

pub fn update_groups<'a>(kernel: &'a Function, analysis: &Analysis) -> Vec<UpdateGroup<'a>> {
    let (mut groups, mut plain) = (Vec::<(Origins, Vec<&Inst>)>::new(), Origins::default());
    kernel.body.walk(&mut |inst| {
        if memory_use(&inst.op) == (false, false) {
            return;
        }
        let own = analysis.origins(inst.operands[0]);
        if !matches!(inst.op, Op::Tile(TileOp::Atomic(..) | TileOp::Load { volatile: true })) {
            plain = plain.union(own);
            return;
        }
        let mut merged = (own, vec![inst]);
        for (origins, insts) in groups.extract_if(.., |group| group.0.meets(own)) {
            merged = (merged.0.union(origins), [insts, merged.1].concat());
        }
        groups.push(merged);
    });
    let as_update = |inst: &'a Inst| match inst.op {
        // The runtime can tell only of an argument's memory that no other process maps it.
        _ if analysis.derived_from(inst.operands[0]) == Origins::ANY => None,
        Op::Tile(TileOp::Atomic(Atomic::Update(op), _)) if analysis[inst.results[0]].uses.is_empty() => {
            Some((inst, op))
        }
        _ => None,
    };
    let group = |(origins, insts): (Origins, Vec<&'a Inst>)| {
        let updates: Vec<(&Inst, Binary)> = insts.into_iter().map(as_update).collect::<Option<_>>()?;
        let kind = |&(inst, op): &(&Inst, Binary)| (op, kernel.ty(inst.results[0]).elem);
        let commute = updates.iter().all(|update| kind(update) == kind(&updates[0]));
        Some(UpdateGroup { updates, may_defer: commute && !plain.meets(origins) })
    };
    // The host may be watching a kernel that waits, as it does to tell it to go on.
    groups.into_iter().filter(|_| !analysis.waits).filter_map(group).collect()
}
