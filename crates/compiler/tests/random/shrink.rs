//! Makes a failing case smaller, one instruction at a time.

use std::time::{Duration, Instant};

use oarlock_ir::{
    Binary, Elem, Function, Inst, Op, Pointwise, Region, Rewriter, TileOp, Value, remove_dead_code, rewrite,
};

use crate::case::Case;
use crate::execute::{Target, check};
use crate::oracle::trace;

#[derive(Clone, Copy)]
enum Cut {
    /// Drops an instruction's effects, and gives its results as constants.
    Constants,
    /// Gives an operand, or what a loop starts with.
    Operand(usize),
    /// Runs a region once, in place.
    Region(usize),
}

/// Combiners are left alone, since they must stay associative.
fn instructions(region: &Region) -> Vec<&Inst> {
    fn within(inst: &Inst) -> Vec<&Inst> {
        let combines = matches!(inst.op, Op::Tile(TileOp::Reduce { .. } | TileOp::Scan { .. }));
        [inst].into_iter().chain(inst.regions.iter().filter(|_| !combines).flat_map(instructions)).collect()
    }
    region.insts.iter().rev().flat_map(within).collect()
}

/// No cut may let a value that is not small reach a float sum.
fn cuts(function: &Function, inst: &Inst) -> Vec<Cut> {
    match inst.op {
        Op::Const(_) => vec![],
        Op::If => vec![Cut::Constants, Cut::Region(0), Cut::Region(1)],
        Op::For => vec![Cut::Constants, Cut::Operand(3), Cut::Region(0)],
        Op::Map(Pointwise::AddPtr(_)) => vec![Cut::Operand(0)],
        Op::Map(Pointwise::Binary(op)) if op != Binary::SRem && op != Binary::FAdd => {
            vec![Cut::Constants, Cut::Operand(0), Cut::Operand(1)]
        }
        _ if inst.results.iter().any(|&value| function.ty(value).elem == Elem::Ptr) => vec![],
        _ => vec![Cut::Constants],
    }
}

fn replacement(rewriter: &mut Rewriter, inst: &Inst, operands: &[Value], cut: Cut) -> Vec<Value> {
    let constant = |&value: &Value| match rewriter.old.ty(value) {
        ty if ty.elem.is_float() => rewriter.b.constant(ty, oarlock_interp::float::round(ty.elem, 1.0)),
        ty => rewriter.b.constant(ty, 1),
    };
    match cut {
        Cut::Constants => inst.results.iter().map(constant).collect(),
        Cut::Operand(first) => operands[first..first + inst.results.len()].to_vec(),
        Cut::Region(_) if inst.op == Op::For => {
            rewriter.inline(&inst.regions[0], &[&operands[..1], &operands[3..]].concat())
        }
        Cut::Region(index) => rewriter.inline(&inst.regions[index], &[]),
    }
}

fn apply(case: &Case, chosen: &Inst, cut: Cut) -> Case {
    let rule = |rewriter: &mut Rewriter, inst: &Inst, operands: &[Value]| {
        std::ptr::eq(inst, chosen).then(|| replacement(rewriter, inst, operands, cut))
    };
    let mut smaller = Case { function: rewrite(&case.function, &rule), ..case.clone() };
    let function = &mut smaller.function;
    remove_dead_code(function);
    for index in (0..smaller.arguments.len()).rev() {
        let param = function.body.args[index];
        let uses =
            |inst: &Inst| inst.operands.contains(&param) || inst.regions.iter().any(|r| r.yields.contains(&param));
        if !function.body.any(&uses) {
            function.body.args.remove(index);
            function.param_names.remove(index);
            smaller.arguments.remove(index);
        }
    }
    smaller
}

/// The smaller case fails at the same stage.
pub fn shrink(mut case: Case, mut failure: String, target: Target, patience: Duration) -> (Case, String) {
    let deadline = Instant::now() + patience;
    let stage = failure.split(':').next().unwrap_or_default().to_string();
    let fails = |case: Case| {
        let failure = (Instant::now() < deadline).then(|| check(&case, &trace(&case).ok()?, target).err())??;
        failure.starts_with(&stage).then_some((case, failure))
    };
    if case.grid != [1; 3] {
        (case, failure) = fails(Case { grid: [1; 3], ..case.clone() }).unwrap_or((case, failure));
    }
    // Whole statements go first, since each takes much with it.
    for statements_only in [true, false, false] {
        let mut position = 0;
        while Instant::now() < deadline
            && let Some(&inst) = instructions(&case.function.body).get(position)
        {
            let wanted = !statements_only || inst.any(&|inst| inst.op.has_effect());
            let mut cuts = cuts(&case.function, inst).into_iter().filter(|_| wanted);
            match cuts.find_map(|cut| fails(apply(&case, inst, cut))) {
                Some(smaller) => (case, failure) = smaller,
                None => position += 1,
            }
        }
    }
    (case, failure)
}
