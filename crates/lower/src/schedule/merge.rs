//! Whether neighbouring programs run as one.

use oarlock_ir::{Binary, Compare, Elem, Function, Inst, Op, Pointwise, TileOp, Value};

use crate::analysis::{Widths, steps_in_bytes};
use crate::cost::Costs;
use crate::target::{FastPath, Target};

pub struct Merge<'a> {
    pub widths: Widths<'a>,
    /// The most programs that run as one, a power of two.
    pub programs: u32,
}

impl<'a> Merge<'a> {
    /// `axis` is the one that the launch goes along first.
    pub fn choose(target: &Target, kernel: &'a Function, axis: usize) -> Option<Merge<'a>> {
        let widths = Widths::new(kernel, axis).filter(|_| target.allows(FastPath::MergedPrograms))?;
        // Whether a column falls into a masked loop depends on its neighbours, and must not change how it is rounded.
        if widths.block < target.costs.narrowest_merged_block || masks_may_part_products(kernel, &widths) {
            return None;
        }
        let programs = match kernel.body.any(&|inst| inst.op == Op::For) {
            true => for_strips(&target.costs, kernel, &widths, axis)?,
            false => for_flat_blocks(&target.costs, kernel, &widths)?,
        };
        (programs > 1).then_some(Merge { widths, programs })
    }
}

/// Whether a mask may come between a multiplication and an addition, which would then fuse only where it is known to hold.
fn masks_may_part_products(kernel: &Function, widths: &Widths) -> bool {
    use Compare::{FEq, FLe, FLt, FUnordered};
    let definitions = kernel.definitions();
    let is_mask = |value: &Value| {
        let op = definitions[value.index()].map(|inst| &inst.op);
        kernel.ty(*value).elem == Elem::I1
            && !matches!(op, Some(Op::Map(Pointwise::Compare(FEq | FLe | FLt | FUnordered))))
    };
    let computes_with_mask = |inst: &Inst| {
        let is_wide_number = |&value: &Value| widths.rows(value) > 0 && kernel.ty(value).elem != Elem::I1;
        matches!(inst.op, Op::Map(_)) && inst.results.iter().any(is_wide_number) && inst.operands.iter().any(is_mask)
    };
    kernel.body.any(&|inst| inst.op == Op::Map(Pointwise::Binary(Binary::FMul))) && kernel.body.any(&computes_with_mask)
}

/// A program that goes down a narrow strip of a matrix reads a few lines of each page, which memory delivers at half its
/// speed. Its neighbours read the rest of those pages.
fn for_strips(costs: &Costs, kernel: &Function, widths: &Widths, axis: usize) -> Option<u32> {
    let (steps, definitions) = (steps_in_bytes(kernel, axis), kernel.definitions());
    let op_of = |value: Value| Some(&definitions[value.index()]?.op);
    let strip_bytes = |inst: &Inst| {
        let tile = *inst.results.first().filter(|_| matches!(inst.op, Op::Tile(TileOp::Load { .. })))?;
        let bytes = widths.block * kernel.ty(tile).elem.bytes();
        let goes_on = steps[inst.operands[0].index()] == Some(bytes.into());
        (goes_on && widths.rows(tile) >= costs.fewest_jammed_rows).then_some(bytes)
    };
    // Triton makes a constant of a size that is 1.
    let leaves_few_of = |inst: &Inst, rows: u32| {
        let few = 1..=u64::from(costs.unpacked_rows);
        inst.op == Op::Map(Pointwise::Compare(Compare::SLt))
            && kernel.ty(inst.results[0]).lanes() == rows
            && matches!(op_of(inst.operands[1]), Some(Op::Const(bound)) if few.contains(bound))
    };
    // Anything heavier is bound by arithmetic, and its tile suits the caches as it is.
    let is_light = |inst: &Inst| match inst.op {
        Op::Tile(TileOp::Dot) => {
            let rows = widths.rows(inst.results[0]);
            rows <= costs.unpacked_rows || kernel.body.any(&|inst| leaves_few_of(inst, rows))
        }
        Op::Map(Pointwise::Math(_)) => widths.rows(inst.results[0]) <= 1,
        _ => true,
    };
    let (mut narrowest, mut largest, mut suits) = (None, 1, true);
    kernel.body.walk(&mut |inst| {
        largest = inst.results.iter().map(|&value| widths.rows(value) * widths.block).fold(largest, u32::max);
        let (Op::For, [body]) = (&inst.op, &inst.regions[..]) else { return };
        suits &= !body.any(&|inst| !is_light(inst));
        suits &= body.yields.iter().all(|&value| widths.rows(value) <= 1 || op_of(value) == Some(&TileOp::Dot.into()));
        narrowest = body.insts.iter().filter_map(strip_bytes).chain(narrowest).min();
    });
    suits.then_some((costs.merged_row_bytes / narrowest?).min(costs.largest_merged_tile / largest))
}

/// Each block of an element-wise kernel pays for setting out, which shows if it is short.
fn for_flat_blocks(costs: &Costs, kernel: &Function, widths: &Widths) -> Option<u32> {
    let has = |test: &dyn Fn(&Op, Value) -> bool| {
        kernel.body.any(&|inst| inst.results.iter().any(|&value| widths.rows(value) > 0 && test(&inst.op, value)))
    };
    // Integers may be indices, and what they look up is fetched only for single programs.
    let loads_integers =
        has(&|op, value| matches!(op, Op::Tile(TileOp::Load { .. })) && kernel.ty(value).elem.is_int());
    (!loads_integers && !has(&|_, value| widths.rows(value) > 1)).then_some(costs.merged_block / widths.block)
}
