//! Finds the tiles that would widen if neighbouring programs ran as one.
//!
//! That takes a program id which is only used as in `id * BLOCK + arange(BLOCK)`, and no op that mixes the positions
//! along that range. Several programs are then the same kernel with a longer range.

use oarlock_ir::{Atomic, Binary, Cast, Function, Inst, Op, Pointwise, TileOp, Value};
use rustc_hash::FxHashMap;

use super::{flows_of, is_arithmetic};

/// How a value depends on the program id.
#[derive(Clone, Copy, PartialEq)]
enum Dependence {
    Id,
    /// The id times the block.
    Start(u32),
    /// The next program's tile would go on along this axis.
    Along(usize),
}

pub struct Widths<'a> {
    kernel: &'a Function,
    definitions: Vec<Option<&'a Inst>>,
    dependences: FxHashMap<Value, Dependence>,
    /// The size of each such axis.
    pub block: u32,
}

impl<'a> Widths<'a> {
    /// `None` if the programs along this axis of the grid cannot run as one.
    pub fn new(kernel: &'a Function, axis: usize) -> Option<Widths<'a>> {
        let mut all = Widths { kernel, definitions: kernel.definitions(), dependences: FxHashMap::default(), block: 0 };
        // A loop passes values back to its start.
        loop {
            let (known, mut is_possible) = (all.dependences.len(), true);
            kernel.body.walk(&mut |inst| is_possible &= all.note(inst, axis).is_some());
            if !is_possible || all.dependences.len() == known {
                return (is_possible && all.block > 0).then_some(all);
            }
        }
    }

    /// The axis along which `value` widens, if it does.
    pub fn axis_of(&self, value: Value) -> Option<usize> {
        if let Dependence::Along(axis) = self.dependences.get(&value)? { Some(*axis) } else { None }
    }

    /// How many blocks `value` holds, or 0 if it does not widen.
    pub fn rows(&self, value: Value) -> u32 {
        self.axis_of(value).map_or(0, |_| self.kernel.ty(value).lanes() / self.block)
    }

    /// Which operand of `inst` is the start of the block, if the other is the range.
    pub fn start_in(&self, inst: &Inst) -> Option<usize> {
        let is_start = |value: &Value| matches!(self.dependences.get(value), Some(Dependence::Start(_)));
        inst.operands.iter().position(is_start).filter(|_| inst.op == Op::Map(Pointwise::Binary(Binary::Add)))
    }

    fn set(&mut self, value: Value, dependence: Dependence) -> Option<()> {
        (*self.dependences.entry(value).or_insert(dependence) == dependence).then_some(())
    }

    fn note(&mut self, inst: &Inst, grid_axis: usize) -> Option<()> {
        use Dependence::*;
        let of = |value: &Value| self.dependences.get(value).copied();
        let operands: Vec<Option<Dependence>> = inst.operands.iter().map(of).collect();
        let result = match (&inst.op, &operands[..]) {
            (Op::Tile(TileOp::ProgramId(axis)), _) if usize::from(*axis) == grid_axis => Id,
            (Op::If, [None]) | (Op::For, [None, None, None, ..]) => return self.note_flows(inst),
            (Op::While | Op::Tile(TileOp::Load { volatile: true } | TileOp::Report(_) | TileOp::Clock), _) => None?,
            _ if !inst
                .regions
                .iter()
                .all(|region| is_arithmetic(region) && region.yields.iter().all(|it| of(it).is_none())) =>
            {
                None?
            }
            // Each program must have its own effect.
            _ if operands.iter().all(Option::is_none) => return (!inst.op.has_effect()).then_some(()),
            (Op::Map(Pointwise::Cast(Cast::SExt | Cast::ZExt)), [Some(Id)]) => Id,
            (Op::Map(Pointwise::Binary(Binary::Mul)), [Some(Id), None] | [None, Some(Id)]) => {
                let factor = inst.operands[usize::from(operands[0].is_some())];
                let Op::Const(block) = self.definitions[factor.index()]?.op else { return None };
                Start(block.try_into().ok().filter(|&block| block > 1)?)
            }
            (Op::Tile(TileOp::Broadcast | TileOp::Reshape), &[Some(start @ Start(_))]) => start,
            (Op::Map(Pointwise::Binary(Binary::Add)), &([Some(Start(block)), None] | [None, Some(Start(block))])) => {
                let range = inst.operands[usize::from(operands[0].is_some())];
                let axis = self.range_axis(range, block).filter(|_| [0, block].contains(&self.block))?;
                self.block = block;
                Along(axis)
            }
            _ => Along(self.result_axis(inst)?),
        };
        inst.results.iter().try_for_each(|&value| self.set(value, result))
    }

    fn note_flows(&mut self, inst: &Inst) -> Option<()> {
        for (from, to) in flows_of(inst) {
            if self.dependences.contains_key(&from) {
                self.set(to, Dependence::Along(self.axis_of(from)?))?;
            }
        }
        Some(())
    }

    /// The axis along which `value` counts from 0 to `block`, if it is nothing but that range.
    fn range_axis(&self, value: Value, block: u32) -> Option<usize> {
        let inst = self.definitions[value.index()]?;
        match inst.op {
            Op::Tile(TileOp::Iota) => (self.kernel.ty(value).lanes() == block).then_some(0),
            Op::Map(Pointwise::Cast(Cast::SExt | Cast::ZExt)) => self.range_axis(inst.operands[0], block),
            _ => self.viewed_axis(inst, self.range_axis(*inst.operands.first()?, block)?),
        }
    }

    /// Where a view puts `axis` of its operand.
    fn viewed_axis(&self, inst: &Inst, axis: usize) -> Option<usize> {
        let [from, to] = [inst.operands[0], *inst.results.first()?].map(|value| self.kernel.ty(value).shape);
        match &inst.op {
            Op::Tile(TileOp::Broadcast) => Some(axis),
            Op::Tile(TileOp::Reshape) => (0..to.rank()).find(|&new| to.axis_bits(new) == from.axis_bits(axis)),
            Op::Tile(TileOp::Permute(order)) => order.iter().position(|&old| usize::from(old) == axis),
            _ => None,
        }
    }

    fn result_axis(&self, inst: &Inst) -> Option<usize> {
        let mut axes = inst.operands.iter().filter(|it| self.dependences.contains_key(it)).map(|&it| self.axis_of(it));
        let first = axes.next()?;
        let axis = first.filter(|_| axes.all(|other| other == first))?;
        match inst.op {
            Op::Map(_) | Op::Tile(TileOp::Load { .. } | TileOp::Store | TileOp::Atomic(Atomic::Update(_), _)) => {
                Some(axis)
            }
            Op::Tile(TileOp::Reduce { axis: reduced }) if usize::from(reduced) != axis => {
                Some(axis - usize::from(usize::from(reduced) < axis))
            }
            Op::Tile(TileOp::Dot) => {
                let is_columns = axis + 1 == self.kernel.ty(inst.results[0]).shape.rank();
                (is_columns && self.axis_of(inst.operands[0]).is_none()).then_some(axis)
            }
            _ => self.viewed_axis(inst, axis),
        }
    }
}
