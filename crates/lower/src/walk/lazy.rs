//! The expressions of the ops that need no code of their own.

use oarlock_ir::{Elem, Function, Inst, Op, Region, TileOp, Value};
use rustc_hash::FxHashMap;

use super::Walker;
use crate::analysis::Origins;
use crate::bits::{self, BitMap};
use crate::expr::{Expr, Node, Place};

/// Where each bit of an operand's index is found in the index of a view's result.
pub fn view_map(kernel: &Function, inst: &Inst) -> Option<BitMap> {
    let (from, to) = (kernel.ty(*inst.operands.first()?).shape, kernel.ty(*inst.results.first()?).shape);
    let moved = |(old, new): (usize, usize)| (bits::range(from.axis_bits(old)), bits::range(to.axis_bits(new)));
    let all = from.size() - 1;
    Some(match &inst.op {
        Op::Tile(TileOp::Broadcast) => BitMap::moving((0..from.rank()).map(|axis| moved((axis, axis)))),
        Op::Tile(TileOp::Permute(order)) => BitMap::moving(order.iter().map(|&old| old.into()).zip(0..).map(moved)),
        Op::Tile(TileOp::Reshape) => BitMap::packing(&[all]),
        Op::Tile(TileOp::Join) => BitMap::moving([(all, all << 1)]),
        Op::Tile(TileOp::Split) => BitMap::packing(&[all - 1]),
        _ => return None,
    })
}

impl Walker<'_> {
    pub(super) fn expr_of(&mut self, inst: &Inst, operands: &[Expr]) -> Option<Vec<Expr>> {
        let ty = self.ty(*inst.results.first()?);
        let exprs = &mut self.em.exprs;
        Some(vec![match &inst.op {
            Op::Const(bits) => exprs.leaf(Node::Const(*bits), ty.elem),
            Op::Map(op) => exprs.map(*op, operands, ty.elem),
            Op::Tile(TileOp::Iota) => exprs.leaf(Node::Index(BitMap::packing(&[ty.shape.size() - 1])), ty.elem),
            Op::Tile(TileOp::Load { .. }) => exprs.load(
                Place::Global(self.analysis.origins(inst.operands[0])),
                operands[0],
                operands[1],
                operands[2],
            ),
            Op::Tile(TileOp::Reshape) => operands[0],
            Op::Tile(TileOp::Split) => {
                let map = view_map(self.kernel, inst)?;
                return Some([0, 1].map(|side| exprs.reindex(operands[0], &map, side)).into());
            }
            Op::Tile(TileOp::Join) => {
                let map = view_map(self.kernel, inst)?;
                let [left, right] = [0, 1].map(|side| exprs.reindex(operands[side], &map, 0));
                let side = exprs.leaf(Node::Index(BitMap::packing(&[1])), Elem::I32);
                let is_left = exprs.is_zero(side);
                exprs.select(is_left, left, right)
            }
            _ => {
                let map = view_map(self.kernel, inst)?;
                exprs.reindex(operands[0], &map, 0)
            }
        }])
    }

    /// Applies a scalar region that only computes to whole tiles. Both arms of a branch are computed.
    pub(super) fn inline(&mut self, region: &Region, arguments: &[Expr]) -> Vec<Expr> {
        let mut local = region.args.iter().copied().zip(arguments.iter().copied()).collect();
        self.inline_with(region, &mut local)
    }

    fn inline_with(&mut self, region: &Region, local: &mut FxHashMap<Value, Expr>) -> Vec<Expr> {
        let get = |this: &mut Self, local: &FxHashMap<Value, Expr>, values: &[Value]| -> Vec<Expr> {
            values.iter().map(|value| local.get(value).copied().unwrap_or_else(|| this.get(*value))).collect()
        };
        for inst in &region.insts {
            let operands = get(self, local, &inst.operands);
            let results = self.expr_of(inst, &operands).unwrap_or_else(|| {
                let [then, otherwise] = [0, 1].map(|arm| self.inline_with(&inst.regions[arm], local));
                then.into_iter().zip(otherwise).map(|(a, b)| self.em.exprs.select(operands[0], a, b)).collect()
            });
            local.extend(inst.results.iter().copied().zip(results));
        }
        get(self, local, &region.yields)
    }

    /// A look ahead at the expression of a value that may not have been reached yet. What is not known yet, or is
    /// defined inside more than `loop_depth` loops, appears as an [`Node::Argument`] or a load through one.
    pub(super) fn preview(&mut self, value: Value, loop_depth: usize, done: &mut FxHashMap<Value, Expr>) -> Expr {
        let (facts, ty) = (&self.analysis[value], self.ty(value));
        if let Some(expr) =
            done.get(&value).copied().or(self.bindings[value.index()].filter(|_| facts.loop_depth <= loop_depth))
        {
            return expr;
        }
        let from_definition = facts.definition.filter(|inst| inst.regions.is_empty()).and_then(|inst| {
            let expr = match inst.op {
                Op::Tile(TileOp::ProgramId(axis)) => vec![self.em.lift(self.launch.ids[usize::from(axis)])],
                Op::Tile(TileOp::Dot) => return None,
                _ => {
                    let operands: Vec<Expr> =
                        inst.operands.iter().map(|&operand| self.preview(operand, loop_depth, done)).collect();
                    self.expr_of(inst, &operands)?
                }
            };
            inst.results.iter().position(|&result| result == value).map(|index| expr[index])
        });
        let exprs = &mut self.em.exprs;
        let expr = from_definition.unwrap_or_else(|| {
            if ty.is_scalar() {
                return exprs.leaf(Node::Argument(value.index()), ty.elem);
            }
            let (base, index) =
                (exprs.leaf(Node::Argument(value.index()), Elem::Ptr), exprs.position(ty.shape.size() - 1));
            let (pointer, mask) = (exprs.add_ptr(base, index, ty.elem.bytes()), exprs.truth(true));
            exprs.read(crate::expr::Access { place: Place::Global(Origins::ANY), pointer, mask, elem: ty.elem })
        });
        done.insert(value, expr);
        expr
    }
}
