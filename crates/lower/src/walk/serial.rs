//! The ops that take one lane at a time: atomics, reports, histograms and regions with loops or effects.

use oarlock_abi::{Helper, SiteKind};
use oarlock_ir::{Atomic, Binary, Cast, Compare, Control, Elem, Inst, LoopOp, Ordering, Region, Type, Value};

use super::Walker;
use crate::emit::Point;
use crate::expr::{Access, Combiner, Expr};
use crate::nest;
use crate::notes::Slowdown;
use crate::schedule::{Nest, Reduction, Writeback};

impl<'a> Walker<'a> {
    /// Runs `body` on each lane of `operands` in order, with the lane's number. It returns that lane of each of
    /// the instruction's results, if `results` are wanted.
    pub(super) fn each_lane(
        &mut self,
        lanes: u32,
        operands: &[Expr],
        results: &[Value],
        mut body: impl FnMut(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) {
        let operands: Vec<Expr> = operands
            .iter()
            .map(|&operand| self.materialise_if_costly(operand, self.em.target.costs.materialise_serial))
            .collect();
        self.flush();
        self.em.work += u64::from(lanes) * 16;
        let mut lane = |this: &mut Self, lane: Value| {
            let point = Point::default().with(lanes - 1, lane);
            let values: Vec<Value> = operands.iter().map(|&operand| this.em.value_at(operand, &point)).collect();
            (body(this, lane, &values), point)
        };
        let bounds = self.em.up_to(lanes, 1);
        if lanes == 1 {
            let (scalars, _) = lane(self, bounds[0]);
            return self.bind_scalars(results, &scalars);
        }
        let arrays: Vec<Access> = results.iter().map(|&result| self.array_for(self.ty(result))).collect();
        self.em.scratch.enter_loop();
        self.repeat(bounds, &[], |this, at, _| {
            let (scalars, point) = lane(this, at);
            arrays.iter().zip(scalars).for_each(|(&array, scalar)| this.em.store_at(array, &point, scalar));
            vec![]
        });
        self.em.scratch.leave_loop();
        let reads = arrays.into_iter().map(|array| self.em.exprs.read(array)).collect();
        self.bind_all(results, reads);
    }

    fn lanes_of(&mut self, inst: &Inst, what: &'static str) -> u32 {
        let lanes = self.ty(inst.operands[0]).lanes();
        if lanes > 1 {
            self.em.note(inst.loc, Slowdown::ScalarLoop(what));
        }
        lanes
    }

    pub(super) fn atomic(&mut self, inst: &Inst, atomic: Atomic, ordering: Ordering) {
        if let Atomic::Update(op) = atomic
            && let Some(&strategy) = self.updates.get(&inst.results[0])
        {
            return self.update(inst, op, strategy);
        }
        let (lanes, operands) = (self.lanes_of(inst, "an atomic"), self.get_all(&inst.operands));
        let is_used = inst.results.iter().any(|&result| !self.analysis[result].uses.is_empty());
        if let (Atomic::Update(Binary::FAdd), &[pointer, term, mask]) = (atomic, &operands[..])
            && !is_used
            && self.can_add_in_blocks(self.ty(inst.operands[1]))
        {
            return self.add_in_blocks(self.ty(inst.operands[1]), [pointer, term, mask], ordering);
        }
        let types: Vec<Type> = inst.results.iter().map(|&result| self.ty(result).elem.into()).collect();
        self.each_lane(lanes, &operands, if is_used { &inst.results } else { &[] }, |this, _, values| {
            let (&mask, operands) = values.split_last().expect("an atomic has a mask");
            this.em.b.branch(mask, |b, on| match on {
                true => b.push(LoopOp::Atomic(atomic, ordering).into(), operands, &types, vec![]),
                false => types.iter().map(|&ty| b.int(ty, 0)).collect(),
            })
        });
    }

    pub(super) fn for_each_lane(&mut self, inst: &'a Inst) {
        let (lanes, operands) =
            (self.lanes_of(inst, "a mapped function with loops or effects"), self.get_all(&inst.operands));
        self.each_lane(lanes, &operands, &inst.results, |this, _, values| this.call_region(&inst.regions[0], values));
    }

    pub(super) fn call_region(&mut self, region: &'a Region, arguments: &[Value]) -> Vec<Value> {
        self.bind_scalars(&region.args, arguments);
        self.walk(region, None);
        self.flush();
        region.yields.iter().map(|&value| self.scalar(value)).collect()
    }

    pub(super) fn histogram(&mut self, inst: &Inst) {
        let (lanes, operands) = (self.lanes_of(inst, "a histogram"), self.get_all(&inst.operands));
        let ty = self.ty(inst.results[0]);
        let (counts, zero) = (self.array_for(ty), self.em.exprs.int(ty.elem, 0));
        self.assign(vec![(counts, zero)]);
        self.each_lane(lanes, &operands, &[], |this, _, values| {
            let em = &mut *this.em;
            let bin = em.b.cast(Cast::ZExt, values[0], Elem::I64);
            let counted = em.b.compare_int(Compare::ULt, bin, ty.lanes().into());
            let counted = em.b.binary(Binary::And, counted, values[1]);
            em.when(counted, |em| {
                let pointer = em.value_at(counts.pointer, &Point::default().with(ty.lanes() - 1, bin));
                let count = em.b.load(pointer, ty.elem);
                let count = em.b.binary_int(Binary::Add, count, 1);
                em.b.store(pointer, count);
            });
            vec![]
        });
        let counts = self.em.exprs.read(counts);
        self.bind(inst.results[0], counts);
    }

    pub(super) fn report(&mut self, inst: &Inst, kind: &SiteKind) {
        let (shape, operands) = (self.ty(inst.operands[0]).shape, self.get_all(&inst.operands));
        let values: Vec<Elem> = inst.operands[1..].iter().map(|&value| self.ty(value).elem).collect();
        let words = self.em.allocate(8 * values.len() as u64 + 8);
        let site = self.em.add_site(kind.clone(), inst.loc, shape.dims(), values);
        self.flush();
        // Checks nearly always pass, so they are first made on whole vectors.
        let (any, work) = (self.any(operands[0]), self.em.work);
        self.when(any, |this| {
            this.each_lane(shape.size(), &operands, &[], |this, lane, values| {
                this.when(values[0], |this| {
                    let words = this.em.address(words);
                    let b = &mut this.em.b;
                    for (index, &value) in values[1..].iter().enumerate() {
                        let bits = b.cast(Cast::Bitcast, value, b.ty(value).elem.as_int());
                        let (word, address) =
                            (b.cast(Cast::ZExt, bits, Elem::I64), b.add_bytes(words, 8 * index as i64));
                        b.store(address, word);
                    }
                    let words = b.cast(Cast::Bitcast, words, Elem::I64);
                    let program = this.launch.program(b);
                    this.call_or_stop(Helper::Report, &[site, program, lane, words]);
                });
                vec![]
            });
        });
        self.em.work = work;
    }

    fn any(&mut self, mask: Expr) -> Value {
        let bits = self.em.exprs[mask].bits;
        if bits == 0 {
            return self.compute(mask);
        }
        let combiner = Combiner::of_op(&mut self.em.exprs, Binary::Or, Elem::I1);
        let reduction = Reduction { inputs: vec![mask], combiner, to: vec![], writeback: Writeback::Replace };
        nest::emit(self.em, Nest::reduction(&self.em.exprs, bits, reduction))[0]
    }

    pub(super) fn clock(&mut self, inst: &Inst) {
        self.flush();
        let now = self.em.b.op(LoopOp::Call(Helper::Clock), &[self.em.env.context], Elem::I64);
        self.bind_scalars(&inst.results, &[now]);
    }
}
