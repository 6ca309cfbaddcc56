//! How much of a tile is needed. An element that is masked off in every store or `where` that it can reach need not
//! be computed, and may hold anything.

use oarlock_ir::{Binary, Inst, Op, Pointwise, TileOp, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Walker;
use super::lazy::view_map;
use crate::analysis::{Use, flows_of, is_arithmetic};
use crate::bits::{self, BitMap, Bits};
use crate::expr::{Access, Expr, Node};
use crate::target::FastPath;

/// A value that the tile flows into.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Flow {
    value: Value,
    /// Where the bits in question are in this value's index.
    bits: BitMap,
    /// What is defined inside more loops than this may have changed since the tile was made.
    loop_depth: usize,
    /// Conditions, under the tile's own index, without which an element does not get this far.
    masks: Vec<Expr>,
}

impl Walker<'_> {
    /// The first axis of some matrices, and how much of it is needed. A dot wants sixteen rows on a GPU, so kernels
    /// with dots often carry more rows than they use.
    pub(super) fn needed_rows(&mut self, tiles: &[Value]) -> Option<(Bits, Value)> {
        let shape = Some(self.ty(tiles[0]).shape).filter(|shape| shape.rank() == 2 && self.analysis.has_dot)?;
        let rows = bits::range(shape.axis_bits(0));
        let extent = self.needed_extent(tiles, rows);
        self.em.b.bits_of(extent).is_none_or(|known| known < shape.dim(0).into()).then_some((rows, extent))
    }

    /// `array` is to hold one of `tiles`. Merged programs often fill only a part of it, and the rest is masked off.
    pub(super) fn needed_part(&mut self, tiles: &[Value], array: Access) -> Access {
        let bits = if self.launch.is_merged { self.em.exprs[array.pointer].bits } else { 0 };
        let masks = self.needed_masks(tiles, bits);
        Access {
            mask: masks.into_iter().fold(array.mask, |all, mask| self.em.exprs.binary(Binary::And, all, mask)),
            ..array
        }
    }

    /// A position along `axis` from which on no element of `tiles` matters.
    pub(super) fn needed_extent(&mut self, tiles: &[Value], axis: Bits) -> Value {
        let masks = self.needed_masks(tiles, axis);
        masks.into_iter().fold(self.em.count(bits::size(axis)), |extent, mask| {
            let bound = self.em.extent(mask, axis);
            self.em.b.binary(Binary::UMin, extent, bound)
        })
    }

    /// Conditions on `bits` alone that hold for every element of `tiles` that matters.
    pub(super) fn needed_masks(&mut self, tiles: &[Value], bits: Bits) -> Vec<Expr> {
        let bits = BitMap::moving([(bits, bits)]);
        let start = |&value: &Value| Flow { value, bits, loop_depth: usize::MAX, masks: vec![] };
        let (mut pending, mut seen) = (Vec::from_iter(tiles.iter().map(start)), FxHashSet::default());
        let mut shared: Option<Vec<Expr>> = None;
        while let Some(flow) = pending.pop() {
            let gives_up =
                seen.len() > self.em.target.costs.most_demand_flows || !self.em.target.allows(FastPath::Demand);
            if bits.sources() == 0 || gives_up || shared.as_ref().is_some_and(Vec::is_empty) {
                return vec![];
            }
            if !seen.insert(flow.clone()) {
                continue;
            }
            for &usage in &self.analysis[flow.value].uses {
                let flow = self.masked(usage, flow.clone());
                match self.onward(usage, &flow) {
                    Some(next) => pending.extend(next),
                    None => shared.get_or_insert(flow.masks.clone()).retain(|mask| flow.masks.contains(mask)),
                }
            }
        }
        shared.unwrap_or_default()
    }

    /// Adds the parts of a use's mask that depend on the bits in question alone, and are known already.
    fn masked(&mut self, usage: Use, mut flow: Flow) -> Flow {
        let Use::Operand(inst, index) = usage else { return flow };
        let (mask, negated) = match (&inst.op, index, &inst.operands[..]) {
            (Op::Map(Pointwise::Select), 1 | 2, &[condition, ..]) => (condition, index == 2),
            (Op::Tile(TileOp::Store | TileOp::Atomic(..)), 1, &[_, _, mask]) => (mask, false),
            _ => return flow,
        };
        let mask = self.preview(mask, flow.loop_depth, &mut FxHashMap::default());
        let (exprs, back) = (&mut self.em.exprs, BitMap::from_iter(flow.bits.pairs().map(|(bit, place)| (place, bit))));
        let mask = if negated { exprs.not(mask) } else { mask };
        for part in exprs.conjuncts(mask) {
            let is_unknown = |part: &Expr| matches!(exprs[*part].node, Node::Argument(_) | Node::Load(_));
            if exprs[part].bits & !back.sources() == 0 && !exprs.parts([part]).iter().any(is_unknown) {
                flow.masks.push(exprs.reindex(part, &back, 0));
            }
        }
        flow.masks.sort();
        flow.masks.dedup();
        flow
    }

    /// Where the elements go next, if each position affects only the same one there.
    fn onward(&self, usage: Use, flow: &Flow) -> Option<Vec<Flow>> {
        let passed_on = |owner: &Inst, loop_depth: usize| {
            let flows = flows_of(owner).into_iter().filter(|(from, _)| *from == flow.value);
            Some(flows.map(|(_, value)| Flow { value, loop_depth, ..flow.clone() }).collect())
        };
        let (inst, operand) = match usage {
            Use::Yield(owner) if owner.op == Op::If => return passed_on(owner, flow.loop_depth),
            Use::Yield(owner) => {
                return passed_on(owner, flow.loop_depth.min(self.analysis[*owner.results.first()?].loop_depth));
            }
            Use::Operand(inst, operand) => (inst, operand),
        };
        let from = self.ty(flow.value).shape;
        let all = from.size() - 1;
        let all_but = |axis: usize| all & !bits::range(from.axis_bits(axis));
        let map = match inst.op {
            Op::For | Op::While => return passed_on(inst, flow.loop_depth),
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
        let bits = flow.bits.pairs().map(|(bit, place)| Some((bit, map.get(place)?))).collect::<Option<BitMap>>()?;
        Some(inst.results.iter().map(|&value| Flow { value, bits, ..flow.clone() }).collect())
    }
}
