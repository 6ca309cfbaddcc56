//! Makes `argmax` and `argmin` ignore NaNs, as `max` and `min` do.
//!
//! Their combiner keeps its left side only if that compares greater, or less. A NaN on the right would replace the best
//! so far, and then lose to any later value. So it is compared as the worst of numbers, which is one instruction, and
//! none that the next step waits for.

use oarlock_ir::{Binary, Compare, Function, Inst, Op, Pointwise, Region, TileOp, Value, rewrite};

pub fn run(kernel: &Function) -> Function {
    rewrite(kernel, &|rewriter, inst, operands| {
        let (Op::Tile(TileOp::Reduce { .. }), [combiner]) = (&inst.op, &inst.regions[..]) else { return None };
        let (keeps_left, key, greatest) = selects_by_key(combiner)?;
        let types = |values: &[Value]| Vec::from_iter(values.iter().map(|&value| kernel.ty(value)));
        let args = rewriter.b.open(&types(&combiner.args));
        let (left, right) = args.split_at(operands.len());
        let (op, worst) =
            if greatest { (Binary::FMaxNum, f64::NEG_INFINITY) } else { (Binary::FMinNum, f64::INFINITY) };
        let worst = rewriter.b.float(kernel.ty(combiner.args[key]), worst);
        let mut compared = args.clone();
        compared[left.len() + key] = rewriter.b.binary(op, right[key], worst);
        rewriter.inline(combiner, &compared);
        let (keeps_left, b) = (rewriter.get(keeps_left), &mut rewriter.b);
        let winners = left.iter().zip(right).map(|(&left, &right)| b.select(keeps_left, left, right)).collect();
        let combiner = b.close(winners);
        Some(b.push(inst.op.clone(), operands, &types(&inst.results), vec![combiner]))
    })
}

/// The condition under which the combiner keeps its whole left side, which input that compares, and whether the
/// greater wins. The condition must be a strict comparison of floats, or that and a tie, so that it says nothing of NaNs itself.
fn selects_by_key(combiner: &Region) -> Option<(Value, usize, bool)> {
    let operands = |value: Value, op: Pointwise| {
        let defines = |inst: &&Inst| inst.op == Op::Map(op) && inst.results == [value];
        combiner.insts.iter().find(defines).map(|inst| &inst.operands[..])
    };
    let (left, right) = combiner.args.split_at(combiner.yields.len());
    let condition = operands(*combiner.yields.first()?, Pointwise::Select)?[0];
    let selects =
        |at: usize| operands(combiner.yields[at], Pointwise::Select) == Some(&[condition, left[at], right[at]]);
    let compared = |value: Value, op: Compare| {
        let sides = operands(value, Pointwise::Compare(op))?;
        let key = (0..left.len()).find(|&at| sides == [left[at], right[at]] || sides == [right[at], left[at]])?;
        Some((key, sides[0] == right[key]))
    };
    let with_tie = |strict: Value, tie: Value| {
        let (key, parts) = (compared(strict, Compare::FLt)?, operands(tie, Pointwise::Binary(Binary::And))?);
        parts.iter().any(|&part| compared(part, Compare::FEq).is_some_and(|tied| tied.0 == key.0)).then_some(key)
    };
    let key = match operands(condition, Pointwise::Binary(Binary::Or)) {
        Some(&[a, b]) => with_tie(a, b).or_else(|| with_tie(b, a)),
        _ => compared(condition, Compare::FLt),
    };
    key.filter(|_| (0..left.len()).all(selects)).map(|(key, greatest)| (condition, key, greatest))
}
