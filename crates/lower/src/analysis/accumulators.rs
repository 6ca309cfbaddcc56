//! Finds the values that a `for` loop only accumulates into. No iteration looks at them, so updates may be put off.

use oarlock_ir::{Function, Inst, Op, Pointwise, TileOp, Value};

/// `carried = update(carried, …)`, perhaps only where a mask holds.
#[derive(Clone, Copy)]
pub struct Accumulator<'a> {
    /// A binary op or a dot, whose result goes nowhere else.
    pub update: &'a Inst,
    /// The update's first operand that is not the accumulator.
    pub term: Value,
    pub mask: Option<Value>,
    /// The loop's variable, and its result for this accumulator.
    pub variable: Value,
    pub result: Value,
}

pub fn accumulators(kernel: &Function) -> Vec<Accumulator<'_>> {
    let (definitions, mut uses) = (kernel.definitions(), vec![0; kernel.types.len()]);
    kernel.body.walk(&mut |inst| {
        let yields = inst.regions.iter().flat_map(|region| &region.yields);
        inst.operands.iter().chain(yields).for_each(|value| uses[value.index()] += 1);
    });
    let used_once = |value: Value| definitions[value.index()].filter(|_| uses[value.index()] == 1);
    let accumulator = |variable: Value, carried: Value, next: Value, result: Value| {
        let last = used_once(next)?;
        let (update, mask) = match (&last.op, &last.operands[..]) {
            (Op::Map(Pointwise::Select), &[mask, new, old]) if old == carried => (used_once(new)?, Some(mask)),
            _ => (last, None),
        };
        let term = match (&update.op, &update.operands[..]) {
            (Op::Map(Pointwise::Binary(_)), &([sum, term] | [term, sum])) if sum == carried => term,
            (Op::Tile(TileOp::Dot), &[a, _, sum]) if sum == carried => a,
            _ => return None,
        };
        let is_unseen = uses[carried.index()] == 1 + usize::from(mask.is_some());
        is_unseen.then_some(Accumulator { update, term, mask, variable, result })
    };
    let mut found = vec![];
    kernel.body.walk(&mut |inst| {
        if let (Op::For, [body]) = (&inst.op, &inst.regions[..]) {
            let slots = body.args[1..].iter().zip(&body.yields).zip(&inst.results);
            let each = |((&carried, &next), &result)| accumulator(body.args[0], carried, next, result);
            found.extend(slots.filter_map(each));
        }
    });
    found
}
