//! How much of a tile is needed. If every store that its elements can reach is masked off beyond some position
//! of an axis, whatever lies there need not be computed.

use oarlock_ir::{Binary, Inst, Op, TileOp, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Walker;
use super::recipe::view_map;
use crate::bits::{self, BitMap, Bits};
use crate::expr::{Expr, Node};
use crate::origins::flows_of;
use crate::plan::{Use, is_arithmetic};

/// A value that the tile flows into.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Trace {
    value: Value,
    /// Where the bits of the axis are in this value's index.
    axis: BitMap,
    /// What is defined inside more loops than this may have changed since the tile was made.
    loop_depth: usize,
}

impl Walker<'_> {
    /// A position along `axis` from which on no element of `tiles` matters.
    pub(super) fn needed_extent(&mut self, tiles: &[Value], axis: Bits) -> Value {
        let mut extent = self.em.count(bits::size(axis));
        for mask in self.needed_masks(tiles, axis).unwrap_or_default() {
            let bound = self.em.extent(mask, axis);
            extent = self.em.b.binary(Binary::UMin, extent, bound);
        }
        extent
    }

    /// The conditions along `axis` that all stores share; `None` if the tiles are used in another way.
    fn needed_masks(&mut self, tiles: &[Value], axis: Bits) -> Option<Vec<Expr>> {
        let start = |&value: &Value| Trace { value, axis: BitMap::moving([(axis, axis)]), loop_depth: usize::MAX };
        let (mut pending, mut seen) = (Vec::from_iter(tiles.iter().map(start)), FxHashSet::default());
        let mut shared: Option<Vec<Expr>> = None;
        while let Some(trace) = pending.pop().filter(|_| axis != 0) {
            if !seen.insert(trace) {
                continue;
            }
            for &usage in &self.plan[trace.value].uses {
                match usage {
                    Use::Operand(inst, 1) if is_plain_write(self, inst) => {
                        let masks = self.masks_along(*inst.operands.last()?, trace);
                        shared.get_or_insert(masks.clone()).retain(|mask| masks.contains(mask));
                    }
                    Use::Operand(inst, index) => pending.extend(self.through(inst, index, trace)?),
                    Use::Yield(owner) => {
                        let outside = self.plan[*owner.results.first()?].loop_depth;
                        let loop_depth =
                            if owner.op == Op::If { trace.loop_depth } else { trace.loop_depth.min(outside) };
                        pending.extend(passed_on(owner, Trace { loop_depth, ..trace }));
                    }
                }
            }
        }
        shared
    }

    /// Where an operand's elements go, if each position of the axis affects only the same one of the results.
    fn through(&self, inst: &Inst, operand: usize, trace: Trace) -> Option<Vec<Trace>> {
        let from = self.ty(trace.value).shape;
        let all = from.size() - 1;
        let all_but = |axis: usize| all & !bits::range(from.axis_bits(axis));
        let map = match inst.op {
            Op::For | Op::While => return Some(passed_on(inst, trace)),
            _ if !inst.regions.iter().all(is_arithmetic) => return None,
            Op::Map(_) => BitMap::packing(&[all]),
            Op::Tile(TileOp::Reduce { axis }) => BitMap::packing(&[all_but(axis.into())]),
            Op::Tile(TileOp::Scan { axis, .. }) => BitMap::moving([(all_but(axis.into()), all_but(axis.into()))]),
            Op::Tile(TileOp::Dot) => {
                let (to, rank) = (self.ty(inst.results[0]).shape, from.rank());
                let kept = (0..rank).filter(|&axis| operand == 2 || axis != rank - 1 - operand);
                BitMap::moving(kept.map(|axis| (bits::range(from.axis_bits(axis)), bits::range(to.axis_bits(axis)))))
            }
            _ => view_map(self.kernel, inst)?,
        };
        let axis = trace.axis.pairs().map(|(bit, place)| Some((bit, map.get(place)?))).collect::<Option<BitMap>>()?;
        Some(inst.results.iter().map(|&value| Trace { value, axis, ..trace }).collect())
    }

    /// The parts of `mask` that depend on the axis alone and are known already, under the tile's own index.
    fn masks_along(&mut self, mask: Value, trace: Trace) -> Vec<Expr> {
        let mask = self.sketch(mask, trace.loop_depth, &mut FxHashMap::default());
        let (exprs, back) =
            (&mut self.em.exprs, BitMap::from_iter(trace.axis.pairs().map(|(bit, place)| (place, bit))));
        let mut masks = exprs.conjuncts(mask);
        masks.retain(|&mask| {
            let is_known =
                exprs.parts([mask]).iter().all(|&part| !matches!(exprs[part].node, Node::Argument(_) | Node::Load(_)));
            is_known && exprs[mask].bits & !back.sources() == 0
        });
        masks.into_iter().map(|mask| exprs.reindex(mask, &back, 0)).collect()
    }
}

/// Whether the second operand only goes to memory, under the mask that is the last.
fn is_plain_write(walker: &Walker, inst: &Inst) -> bool {
    let is_write = matches!(inst.op, Op::Tile(TileOp::Store | TileOp::Atomic(..))) && inst.operands.len() == 3;
    is_write && inst.results.iter().all(|&result| walker.plan[result].uses.is_empty())
}

fn passed_on(owner: &Inst, trace: Trace) -> Vec<Trace> {
    flows_of(owner)
        .into_iter()
        .filter(|(from, _)| *from == trace.value)
        .map(|(_, value)| Trace { value, ..trace })
        .collect()
}
