//! Turns a branch that only does a little arithmetic on tiles into a select, so that they stay lazy instead of
//! going through scratch. Each load from a host tensor descriptor has such a branch.

use oarlock_ir::{Function, Inst, Op, Pointwise, TileOp, Value, rewrite};

use crate::cost::MOST_FLATTENED_OPS;

pub fn run(kernel: &Function) -> Function {
    rewrite(kernel, &|rewriter, inst, operands| {
        let gives_tiles = inst.results.iter().any(|&result| !kernel.ty(result).is_scalar());
        (inst.op == Op::If && gives_tiles && is_light(inst)).then(|| {
            let [then, otherwise] = [0, 1].map(|arm| rewriter.inline(&inst.regions[arm], &[]));
            let b = &mut rewriter.b;
            let select = |(then, otherwise): (Value, Value)| {
                let condition = b.op(TileOp::Broadcast, operands, b.ty(then).with_elem(b.ty(operands[0]).elem));
                b.select(condition, then, otherwise)
            };
            then.into_iter().zip(otherwise).map(select).collect()
        })
    })
}

fn is_light(branch: &Inst) -> bool {
    let insts = || branch.regions.iter().flat_map(|arm| &arm.insts);
    let is_cheap = |inst: &Inst| match &inst.op {
        Op::Map(op) => !matches!(op, Pointwise::Math(_)),
        op => matches!(op, Op::Const(_) | Op::Tile(TileOp::Broadcast)),
    };
    insts().count() <= MOST_FLATTENED_OPS && insts().all(is_cheap)
}
