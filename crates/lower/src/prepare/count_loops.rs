//! Turns `while i < end: …; i += step` into a `for`, where `end` and `step` do not change in the loop.

use oarlock_ir::{Binary, Compare, Function, Inst, Op, Pointwise, Region, Rewriter, Value, rewrite};

pub fn run(kernel: &Function) -> Function {
    rewrite(kernel, &|rewriter, inst, initial| {
        if inst.op == Op::While { counted(rewriter, inst, initial) } else { None }
    })
}

fn counted(rewriter: &mut Rewriter, inst: &Inst, initial: &[Value]) -> Option<Vec<Value>> {
    let (head, body) = (&inst.regions[0], &inst.regions[1]);
    if !head.insts.iter().all(|inst| inst.op.is_pure()) {
        return None;
    }
    let &[index, end] = operands_of(head, head.yields[0], Pointwise::Compare(Compare::SLt))? else { return None };
    let slot = head.args.iter().position(|&arg| arg == index)?;
    let is_index =
        |value: Value| body.args.iter().zip(&head.yields[1..]).any(|(&arg, &passed)| arg == value && passed == index);
    let step = match *operands_of(body, body.yields[slot], Pointwise::Binary(Binary::Add))? {
        [value, step] | [step, value] if is_index(value) => step,
        _ => return None,
    };
    let (end, step) = (hoisted(rewriter, head, end)?, hoisted(rewriter, body, step)?);

    let types = rewriter.b.types(&[&[end], initial].concat());
    let args = rewriter.b.open(&types);
    let mut carried = args[1..].to_vec();
    carried[slot] = args[0];
    let passed = rewriter.inline(head, &carried);
    let next = rewriter.inline(body, &passed[1..]);
    let region = rewriter.b.close(next);
    let last = rewriter.b.push(Op::For, &[&[initial[slot], end, step], initial].concat(), &types[1..], vec![region]);
    Some(rewriter.inline(head, &last)[1..].to_vec())
}

fn definition(region: &Region, value: Value) -> Option<&Inst> {
    region.insts.iter().find(|inst| inst.results.contains(&value))
}

fn operands_of(region: &Region, value: Value, op: Pointwise) -> Option<&[Value]> {
    definition(region, value).filter(|inst| inst.op == Op::Map(op)).map(|inst| &inst.operands[..])
}

/// Computes a value of `region` before the loop, if it is the same in every turn.
fn hoisted(rewriter: &mut Rewriter, region: &Region, value: Value) -> Option<Value> {
    let (mut needed, mut insts) = (vec![value], vec![]);
    for inst in region.insts.iter().rev() {
        if inst.results.iter().any(|result| needed.contains(result)) {
            needed.extend(&inst.operands);
            insts.insert(0, inst.clone());
        }
    }
    (insts.iter().all(|inst| inst.op.is_pure()) && !region.args.iter().any(|arg| needed.contains(arg))).then(|| {
        rewriter.copy_insts(&insts);
        rewriter.get(value)
    })
}
