//! Unrolls a short loop of constant length that only loads tiles and folds them into carried ones, as the loops over a
//! convolution's taps do. They then make one nest, whose sums stay in registers.

use oarlock_ir::{Binary, Function, Inst, Op, Pointwise, TileOp, Value, rewrite};

use crate::cost::{MOST_UNROLLED_LOADS, MOST_UNROLLED_OPS};

pub fn run(kernel: &Function) -> Function {
    let pass = Pass { kernel, definitions: kernel.definitions() };
    rewrite(kernel, &|rewriter, inst, operands| {
        let Size { loads, ops } = pass.size(inst).filter(|_| inst.op == Op::For)?;
        let (body, indices) = (&inst.regions[0], pass.indices(inst)?);
        // Larger steps are those of a stream of tiles, which has better ways to go.
        let takes_taps = pass.constant(inst.operands[2]) == Some(1) && shifts_a_tile(kernel, inst);
        (takes_taps && (1..=MOST_UNROLLED_LOADS).contains(&loads) && ops <= MOST_UNROLLED_OPS).then(|| {
            indices.into_iter().fold(operands[3..].to_vec(), |carried, index| {
                let index = rewriter.b.int(kernel.ty(body.args[0]), index);
                rewriter.inline(body, &[vec![index], carried].concat())
            })
        })
    })
}

/// Whether the loop's variable is added to a tile as it is, and so moves it by one position.
fn shifts_a_tile(kernel: &Function, for_loop: &Inst) -> bool {
    let (mut shifts, mut found) = (vec![for_loop.regions[0].args[0]], false);
    for_loop.regions[0].walk(&mut |inst| {
        if !inst.operands.iter().any(|operand| shifts.contains(operand)) {
            return;
        }
        match inst.op {
            Op::Map(Pointwise::Binary(Binary::Add | Binary::Sub)) if !kernel.ty(inst.results[0]).is_scalar() => {
                found = true
            }
            Op::Map(Pointwise::Binary(Binary::Add | Binary::Sub) | Pointwise::Cast(_))
            | Op::Tile(TileOp::Broadcast) => shifts.extend(&inst.results),
            _ => {}
        }
    });
    found
}

struct Pass<'a> {
    kernel: &'a Function,
    definitions: Vec<Option<&'a Inst>>,
}

/// Once unrolled. Only loads of tiles count.
#[derive(Default)]
struct Size {
    loads: u64,
    ops: u64,
}

impl Pass<'_> {
    fn constant(&self, value: Value) -> Option<i64> {
        let Op::Const(bits) = self.definitions[value.index()]?.op else { return None };
        Some(self.kernel.ty(value).elem.signed(bits))
    }

    /// The values of a loop's variable, if they are few and known.
    fn indices(&self, for_loop: &Inst) -> Option<Vec<i64>> {
        let [start, end, step] = [0, 1, 2].map(|index| self.constant(for_loop.operands[index]));
        let (start, end, step) = (start?, end?, step.filter(|&step| step > 0)?);
        let greatest = (self.kernel.ty(for_loop.operands[0]).elem.ones() / 2) as i64;
        let indices = Vec::from_iter((start..end).step_by(step as usize).take(MOST_UNROLLED_LOADS as usize + 1));
        let may_wrap = end > greatest - step;
        (indices.len() as u64 <= MOST_UNROLLED_LOADS && !may_wrap).then_some(indices)
    }

    /// `None` if `inst` does more than load and compute cheaply.
    fn size(&self, inst: &Inst) -> Option<Size> {
        match &inst.op {
            Op::For => {
                let add = |all: Size, inner| {
                    let Size { loads, ops } = self.size(inner)?;
                    Some(Size { loads: all.loads + loads, ops: all.ops + ops })
                };
                let (count, body) = (self.indices(inst)?.len() as u64, &inst.regions[0].insts);
                let Size { loads, ops } = body.iter().try_fold(Size::default(), add)?;
                (ops <= MOST_UNROLLED_OPS).then_some(Size { loads: count * loads, ops: count * ops })
            }
            Op::Tile(TileOp::Load { volatile: false }) if !self.kernel.ty(inst.results[0]).is_scalar() => {
                Some(Size { loads: 1, ops: 1 })
            }
            Op::Map(Pointwise::Math(_)) | Op::Tile(TileOp::Dot | TileOp::Gather { .. } | TileOp::Histogram) => None,
            op => {
                (op.is_pure() || *op == Op::Tile(TileOp::Load { volatile: false })).then_some(Size { loads: 0, ops: 1 })
            }
        }
    }
}
