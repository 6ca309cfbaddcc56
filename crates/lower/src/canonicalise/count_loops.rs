//! Turns `while i < end: …; i += step` into a `for`, where `end` and `step` do not change in the loop. So too with
//! `>`, `<=`, `>=` and `-=`.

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
    let (less, is_inclusive) = match operands_of(head, head.yields[0], Pointwise::Binary(Binary::Xor)) {
        Some(&[less, ones]) if rewriter.old.definitions()[ones.index()]?.op == Op::Const(1) => (less, true),
        _ => (head.yields[0], false),
    };
    let &[left, right] = operands_of(head, less, Pointwise::Compare(Compare::SLt))? else { return None };
    let (index, end) = if head.args.contains(&left) { (left, right) } else { (right, left) };
    let (slot, falls) = (head.args.iter().position(|&arg| arg == index)?, (index == left) == is_inclusive);

    let is_index =
        |value: Value| body.args.iter().zip(&head.yields[1..]).any(|(&arg, &passed)| arg == value && passed == index);
    let update = definition(body, body.yields[slot])?;
    let (step, subtracts) = match (&update.op, &update.operands[..]) {
        (Op::Map(Pointwise::Binary(Binary::Add)), &([value, step] | [step, value])) if is_index(value) => (step, false),
        (Op::Map(Pointwise::Binary(Binary::Sub)), &[value, step]) if is_index(value) => (step, true),
        _ => return None,
    };
    let (end, step) = (hoisted(rewriter, head, end)?, hoisted(rewriter, body, step)?);

    // Flipping all bits reverses the order, and turns adding into subtracting. An inclusive end that has no
    // successor is never passed, so only a loop that never ends is changed.
    let (b, flip) = (&mut rewriter.b, -i64::from(falls));
    let [start, end] = [initial[slot], end].map(|value| b.binary_int(Binary::Xor, value, flip));
    let end = b.binary_int(Binary::Add, end, is_inclusive.into());
    let step = b.binary_int(Binary::Mul, step, if subtracts == falls { 1 } else { -1 });
    let types = b.types(&[&[end], initial].concat());
    let args = b.open(&types);
    let mut carried = args[1..].to_vec();
    carried[slot] = b.binary_int(Binary::Xor, args[0], flip);
    let passed = rewriter.inline(head, &carried);
    let next = rewriter.inline(body, &passed[1..]);
    let region = rewriter.b.close(next);
    let last = rewriter.b.push(Op::For, &[&[start, end, step], initial].concat(), &types[1..], vec![region]);
    Some(rewriter.inline(head, &last)[1..].to_vec())
}

fn definition(region: &Region, value: Value) -> Option<&Inst> {
    region.insts.iter().find(|inst| inst.results.contains(&value))
}

fn operands_of(region: &Region, value: Value, op: Pointwise) -> Option<&[Value]> {
    definition(region, value).filter(|inst| inst.op == Op::Map(op)).map(|inst| &inst.operands[..])
}

/// Computes a value of `region` before the loop, if it is the same in every iteration.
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
