//! The order in which a launch goes through its grid.
//!
//! A GPU runs a whole grid at once, so authors give no thought to which axis varies fastest. One thread running
//! programs in turn does best if each goes on in memory where the last one stopped.

use oarlock_ir::{Binary, Cast, Function, Inst, Op, Pointwise, TileOp, Value};

use crate::origins::memory_use;

/// How much a value grows with each program id; `None` where that is not a known constant.
type Slopes = [Option<i64>; 3];

/// The axes of the grid, fastest first.
pub fn grid_order(kernel: &Function) -> [usize; 3] {
    let mut slopes: Vec<Slopes> = vec![[Some(0); 3]; kernel.types.len()];
    let (definitions, mut votes) = (kernel.definitions(), [0; 3]);
    let constant = |value: Value| match definitions[value.index()]?.op {
        Op::Const(bits) => Some(kernel.ty(value).elem.signed(bits)),
        _ => None,
    };
    kernel.body.walk(&mut |inst| {
        for result in &inst.results {
            slopes[result.index()] = [0, 1, 2].map(|axis| {
                let operands: Vec<Option<i64>> =
                    inst.operands.iter().map(|operand| slopes[operand.index()][axis]).collect();
                slope(inst, axis, &operands, constant)
            });
        }
        if let Some(tile) = moved_tile(inst).map(|tile| kernel.ty(tile)).filter(|tile| !tile.is_scalar()) {
            let bytes = i64::from(tile.lanes() * tile.elem.bytes());
            let goes_on =
                |axis: &usize| slopes[inst.operands[0].index()][*axis].is_some_and(|step| 0 < step && step <= bytes);
            (0..3).filter(goes_on).for_each(|axis| votes[axis] += bytes);
        }
    });
    let mut order = [0, 1, 2];
    order.sort_by_key(|&axis| -votes[axis]);
    order
}

fn moved_tile(inst: &Inst) -> Option<Value> {
    match memory_use(&inst.op) {
        (true, _) => Some(inst.results[0]),
        (_, true) => Some(inst.operands[1]),
        _ => None,
    }
}

fn slope(inst: &Inst, axis: usize, operands: &[Option<i64>], constant: impl Fn(Value) -> Option<i64>) -> Option<i64> {
    match (&inst.op, operands) {
        (Op::Tile(TileOp::ProgramId(id)), _) => Some((usize::from(*id) == axis).into()),
        _ if operands.iter().all(|&operand| operand == Some(0)) => Some(0),
        (Op::Tile(op), &[operand]) if op.is_view() => operand,
        (Op::Map(Pointwise::Cast(Cast::SExt | Cast::ZExt | Cast::Trunc)), &[operand]) => operand,
        (Op::Map(Pointwise::AddPtr(scale)), &[pointer, offset]) => {
            pointer?.checked_add(offset?.checked_mul((*scale).into())?)
        }
        (Op::Map(Pointwise::Binary(op)), &[a, b]) => match op {
            Binary::Add => a?.checked_add(b?),
            Binary::Sub => a?.checked_sub(b?),
            Binary::Mul if b == Some(0) => a?.checked_mul(constant(inst.operands[1])?),
            Binary::Mul if a == Some(0) => b?.checked_mul(constant(inst.operands[0])?),
            Binary::SRem | Binary::URem if b == Some(0) => a,
            _ => None,
        },
        _ => None,
    }
}
