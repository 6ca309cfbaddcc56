//! Checked mode, as a rewrite of tile IR: each access is preceded by a report of its offending lanes. The checks are
//! ordinary tile ops, so they are vectorised, and cost a few steps a row where addresses are affine.

use std::cell::RefCell;

use oarlock_abi::{Checks, SiteKind};
use oarlock_ir::{
    Binary, Builder, Cast, Compare, Control, Elem, Function, Inst, Op, Region, Rewriter, TileOp, Type, Value,
};

use crate::analysis::{Origins, Provenance, memory_use};

/// What the runtime passes for a pointer parameter; see [`Checks`].
#[derive(Clone, Copy)]
struct Storage {
    start: Value,
    size: Value,
    shadow: Value,
}

struct Pass<'a> {
    kernel: &'a Function,
    provenance: Provenance,
    /// The stores that are watched for races, each with its parameter.
    watched: Vec<(&'a Inst, usize)>,
    checks: Checks,
    /// The first tag, and what is passed for each parameter. Known once the new function has its parameters.
    passed: RefCell<(Value, Vec<Option<Storage>>)>,
}

pub fn add_checks(kernel: &Function, races: bool) -> (Function, Checks) {
    let checks = Checks { stores: 0, shadow_scales: vec![0; kernel.body.args.len()] };
    let passed = RefCell::new((Value(0), vec![]));
    let mut pass = Pass { kernel, provenance: Provenance::new(kernel), watched: vec![], checks, passed };
    if races {
        pass.find_unordered_stores(&kernel.body, &results_in_use(kernel), &mut false);
    }
    let rule = |rewriter: &mut Rewriter, inst: &Inst, operands: &[Value]| pass.check(&mut rewriter.b, inst, operands);
    let mut rewriter = Rewriter::new(kernel, &rule);
    let b = &mut rewriter.b;
    let first_tag = b.param("first_tag", Elem::I32);
    let storage = |&param: &Value| {
        (kernel.ty(param).elem == Elem::Ptr).then(|| Storage {
            start: b.param("start", Elem::I64),
            size: b.param("size", Elem::I64),
            shadow: b.param("shadow", Elem::Ptr),
        })
    };
    *pass.passed.borrow_mut() = (first_tag, kernel.body.args.iter().map(storage).collect());
    rewriter.copy_insts(&kernel.body.insts);
    (rewriter.b.finish(), pass.checks.clone())
}

fn results_in_use(kernel: &Function) -> Vec<bool> {
    let mut used = vec![false; kernel.types.len()];
    kernel.body.walk(&mut |inst| {
        let yields = inst.regions.iter().flat_map(|region| &region.yields);
        inst.operands.iter().chain(yields).for_each(|value| used[value.index()] = true);
    });
    used
}

impl<'a> Pass<'a> {
    /// The parameters that a pointer may come from; none if it was read from memory or made from an integer.
    fn params(&self, pointer: Value) -> Vec<usize> {
        let (origins, params) = (self.provenance.of(pointer), &self.kernel.body.args);
        let is_origin = |&index: &usize| {
            self.kernel.ty(params[index]).elem == Elem::Ptr && self.provenance.of(params[index]).meets(origins)
        };
        (0..params.len()).filter(|_| origins != Origins::ANY).filter(is_origin).collect()
    }

    /// Once a program has looked at the result of an atomic, it may hold a lock or have waited its turn, and what it
    /// stores then is no race.
    fn find_unordered_stores(&mut self, region: &'a Region, used: &[bool], ordered: &mut bool) {
        let observes = |inst: &Inst| {
            matches!(inst.op, Op::Tile(TileOp::Atomic(..) | TileOp::Load { volatile: true }))
                && inst.results.iter().any(|result| used[result.index()])
        };
        for inst in &region.insts {
            *ordered |= if inst.op == Op::If { false } else { inst.any(&observes) };
            inst.regions.iter().for_each(|region| self.find_unordered_stores(region, used, ordered));
            if let (Op::Tile(TileOp::Store), false) = (&inst.op, *ordered)
                && let [param] = self.params(inst.operands[0])[..]
            {
                let scale = (4 / self.kernel.ty(inst.operands[1]).elem.bytes()).max(1);
                self.checks.shadow_scales[param] = self.checks.shadow_scales[param].max(scale);
                self.checks.stores += 1;
                self.watched.push((inst, param));
            }
        }
    }

    fn check(&self, b: &mut Builder, inst: &Inst, operands: &[Value]) -> Option<Vec<Value>> {
        let (reads, write) = memory_use(&inst.op);
        let params = self.params(*inst.operands.first().filter(|_| reads || write)?);
        let is_load = matches!(inst.op, Op::Tile(TileOp::Load { .. }));
        let mask = if is_load { operands[1] } else { *operands.last()? };
        let bytes = self.kernel.ty(if reads { inst.results[0] } else { inst.operands[1] }).elem.bytes();
        let address = b.cast(Cast::Bitcast, operands[0], Elem::I64);
        let mut outside = mask;
        for &param in &params {
            let Storage { start, size, .. } = self.passed.borrow().1[param]?;
            let places = b.binary_int(Binary::Sub, size, i64::from(bytes) - 1);
            let places = b.binary_int(Binary::SMax, places, 0);
            let (start, places) = (spread(b, start, address), spread(b, places, address));
            let offset = b.binary(Binary::Sub, address, start);
            let inside = b.compare(Compare::ULt, offset, places);
            let not_inside = b.not(inside);
            outside = b.binary(Binary::And, outside, not_inside);
        }
        if !params.is_empty() {
            let params = params.iter().map(|&param| param as u32).collect();
            b.effect(TileOp::Report(SiteKind::OutOfBounds { params, write, bytes }), &[outside, address]);
        }
        let store = self.watched.iter().position(|(watched, _)| std::ptr::eq(*watched, inst))?;
        self.store_watching_races(b, store, operands);
        Some(vec![])
    }

    /// Looks at the shadow, tags it and stores, all under one lock on its addresses, so that no race slips between them.
    fn store_watching_races(&self, b: &mut Builder, store: usize, operands: &[Value]) {
        let (&[pointer, value, mask], param) = (operands, self.watched[store].1) else {
            unreachable!("a store has three operands")
        };
        let (first_tag, Some(Storage { start, shadow, .. })) = (self.passed.borrow().0, self.passed.borrow().1[param])
        else {
            unreachable!("only pointers are stored through")
        };
        let (ty, stores) = (b.ty(value), i64::from(self.checks.stores));
        let program = (0..3).rev().fold(b.int(Elem::I32, 0), |number, axis| {
            let [id, size] = [TileOp::ProgramId(axis), TileOp::NumPrograms(axis)].map(|op| b.op(op, &[], Elem::I32));
            let before = b.binary(Binary::Mul, number, size);
            b.binary(Binary::Add, before, id)
        });
        let own_first = b.binary_int(Binary::Mul, program, stores);
        let own_first = b.binary(Binary::Add, first_tag, own_first);
        let own = b.binary_int(Binary::Add, own_first, store as i64);
        let unknown = b.compare_int(Compare::Eq, shadow, 0);
        let known = b.not(unknown);
        let [start, shadow, known, first_tag, own_first, own] =
            [start, shadow, known, first_tag, own_first, own].map(|scalar| spread(b, scalar, value));
        let address = b.cast(Cast::Bitcast, pointer, Elem::I64);
        let offset = b.binary(Binary::Sub, address, start);
        let (cells, tracked) =
            (b.add_ptr(shadow, offset, self.checks.shadow_scales[param]), b.binary(Binary::And, mask, known));

        let (always, untagged) = (b.int(Elem::I1, 1), b.int(ty.with_elem(Elem::I32), 0));
        let [first, last] = [(Binary::UMin, -1), (Binary::UMax, 0)].map(|(op, neutral)| {
            let neutral = b.int(b.ty(address), neutral);
            let active = b.select(mask, address, neutral);
            reduce_all(b, op, active)
        });
        b.effect(TileOp::Report(SiteKind::Lock), &[always, first, last]);
        let tags = b.op(TileOp::Load { volatile: false }, &[cells, tracked, untagged], b.ty(untagged));
        let (is_old, from_own) = (b.compare(Compare::ULt, tags, first_tag), b.binary(Binary::Sub, tags, own_first));
        let is_own = b.compare_int(Compare::ULt, from_own, stores);
        let is_harmless = b.binary(Binary::Or, is_old, is_own);
        let contested = b.not(is_harmless);
        let any_contested = reduce_all(b, Binary::Or, contested);
        b.when(any_contested, |b| {
            let held = b.op(TileOp::Load { volatile: false }, &[pointer, contested, value], ty);
            let [held, value] = [held, value].map(|either| b.cast(Cast::Bitcast, either, ty.elem.as_int()));
            let same = b.compare(Compare::Eq, held, value);
            let differs = b.not(same);
            let kind = SiteKind::Race { param: param as u32, store: store as u32, bytes: ty.elem.bytes() };
            b.effect(TileOp::Report(kind), &[differs, address, tags]);
        });
        b.effect(TileOp::Store, &[cells, own, tracked]);
        b.effect(TileOp::Store, operands);
        b.effect(TileOp::Report(SiteKind::Unlock), &[always, first, last]);
    }
}

/// A scalar in the shape of `like`.
fn spread(b: &mut Builder, scalar: Value, like: Value) -> Value {
    b.op(TileOp::Broadcast, &[scalar], b.ty(like).with_elem(b.ty(scalar).elem))
}

fn reduce_all(b: &mut Builder, op: Binary, tile: Value) -> Value {
    let elem = b.ty(tile).elem;
    let flat = b.op(TileOp::Reshape, &[tile], Type::tile(elem, &[b.ty(tile).lanes()]));
    let pair = b.open(&[elem.into(); 2]);
    let combined = b.binary(op, pair[0], pair[1]);
    let combiner = b.close(vec![combined]);
    b.push(TileOp::Reduce { axis: 0 }.into(), &[flat], &[elem.into()], vec![combiner])[0]
}
