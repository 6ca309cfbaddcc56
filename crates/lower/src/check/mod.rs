//! Checked mode, as a rewrite of tile IR: each access is preceded by a report of its offending lanes. The checks are
//! ordinary tile ops, so they are vectorised, and cost a few steps a row where addresses are affine.

mod access;
mod bounds;
mod races;
mod unwritten;

use std::cell::RefCell;

use oarlock_abi::{Checks, Watch};
use oarlock_ir::{Atomic, Cast, Elem, Function, Inst, Op, Rewriter, TileOp, Value};

use self::access::{Access, Storage, params_of};
use self::races::Races;
use crate::analysis::{Analysis, memory_use};

struct Pass<'a> {
    kernel: &'a Function,
    analysis: &'a Analysis<'a>,
    races: Races<'a>,
    keeps_marks: bool,
    /// The first tag, and what is passed for each parameter. Known once the new function has its parameters.
    passed: RefCell<(Value, Vec<Option<Storage>>)>,
}

pub fn add_checks(kernel: &Function, watch: Watch, assume_disjoint: bool) -> (Function, Checks) {
    let analysis = &Analysis::new(kernel, assume_disjoint);
    let checks_all = watch == Watch::BoundsAndRaces;
    let races = if checks_all { Races::find(kernel, analysis) } else { Races::default() };
    let writes_anywhere =
        kernel.body.any(&|inst| memory_use(&inst.op).1 && params_of(kernel, analysis, inst.operands[0]).is_empty());
    let keeps_marks = checks_all && !writes_anywhere;
    let pass = Pass { kernel, analysis, races, keeps_marks, passed: RefCell::new((Value(0), vec![])) };

    let rule = |rewriter: &mut Rewriter, inst: &Inst, operands: &[Value]| pass.check(rewriter, inst, operands);
    let mut rewriter = Rewriter::new(kernel, &rule);
    let b = &mut rewriter.b;
    let first_tag = b.param("first_tag", Elem::I32);
    let storage = |&param: &Value| (kernel.ty(param).elem == Elem::Ptr).then(|| Storage::declare(b));
    *pass.passed.borrow_mut() = (first_tag, kernel.body.args.iter().map(storage).collect());
    rewriter.copy_insts(&kernel.body.insts);
    (rewriter.b.finish(), Checks { keeps_marks, ..pass.races.checks(kernel.body.args.len()) })
}

impl Pass<'_> {
    fn check(&self, rewriter: &mut Rewriter, inst: &Inst, operands: &[Value]) -> Option<Vec<Value>> {
        let (reads, writes) = memory_use(&inst.op);
        let params = params_of(self.kernel, self.analysis, *inst.operands.first().filter(|_| reads || writes)?);
        if params.is_empty() {
            return None;
        }
        let (first_tag, storages) = &*self.passed.borrow();
        let is_load = matches!(inst.op, Op::Tile(TileOp::Load { .. }));
        let access = Access {
            address: rewriter.b.cast(Cast::Bitcast, operands[0], Elem::I64),
            mask: if is_load { operands[1] } else { *operands.last()? },
            elem: self.kernel.ty(if reads { inst.results[0] } else { inst.operands[1] }).elem,
            storages: params.into_iter().filter_map(|param| Some((param as u32, storages[param]?))).collect(),
        };
        let meant = bounds::unwrapped(rewriter, self.analysis, inst.operands[0]);
        let b = &mut rewriter.b;
        bounds::check(b, &access, meant, writes);
        if self.keeps_marks {
            let only_replaces = matches!(inst.op, Op::Tile(TileOp::Atomic(Atomic::Exchange, _)))
                && self.analysis[inst.results[0]].uses.is_empty();
            unwritten::check(b, &access, reads && !only_replaces);
        }
        self.races.check(b, inst, operands, &access, *first_tag)
    }
}
