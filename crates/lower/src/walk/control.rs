//! Branches and loops. Scalars pass through them as values, and tiles through arrays that are updated in place.

use oarlock_abi::{Helper, Polling};
use oarlock_ir::{Binary, Compare, Control, Elem, Inst, LoopOp, Op, Region, TileOp, Value};

use super::Walker;
use super::product::InPlace;
use crate::analysis::polling;
use crate::emit::Progress;
use crate::expr::{Access, Place};
use crate::notes::Slowdown;

/// Where a `for` loop stands.
pub struct Iteration {
    pub progress: Progress,
    /// The kernel's loop variable.
    pub variable: Value,
    /// The start, end and step in loop IR, and as the kernel has them.
    pub bounds: [Value; 3],
    pub operands: [Value; 3],
    pub loop_depth: usize,
    pub in_place: Vec<InPlace>,
}

/// An array for each tile in a list of values, and `None` for each scalar.
type Slots = Vec<Option<Access>>;

impl<'a> Walker<'a> {
    fn slots(&mut self, values: &[Value]) -> Slots {
        let slot = |&value: &Value| {
            let ty = self.ty(value);
            if ty.elem == Elem::Ptr && ty.lanes() > 1 {
                self.em.note(self.em.b.loc, Slowdown::CarriedPointers);
            }
            (!ty.is_scalar()).then(|| self.array_for(ty))
        };
        values.iter().map(slot).collect()
    }

    /// Writes the tiles among `values` to their slots, and returns the scalars.
    fn pass(&mut self, values: &[Value], slots: &Slots) -> Vec<Value> {
        let (mut scalars, mut tiles) = (vec![], vec![]);
        for (&value, slot) in values.iter().zip(slots) {
            match slot {
                Some(array) => tiles.push((self.needed_part(&[value], *array), self.get(value))),
                None => scalars.push(self.scalar(value)),
            }
        }
        self.assign(tiles);
        self.flush();
        scalars
    }

    fn receive(&mut self, values: &[Value], slots: &Slots, scalars: &[Value]) {
        let mut scalars = scalars.iter();
        for (value, slot) in values.iter().zip(slots) {
            self.bindings[value.index()] = Some(match slot {
                Some(array) => self.em.exprs.read(*array),
                None => self.em.lift(*scalars.next().expect("each scalar was passed")),
            });
        }
    }

    /// A region's expressions hold scalars that do not outlive it, so a later look at its masks must not find them.
    fn forget(&mut self, region: &Region) {
        let defined = region.insts.iter().flat_map(|inst| &inst.results).chain(&region.args);
        defined.for_each(|value| self.bindings[value.index()] = None);
    }

    pub(super) fn branch_on(&mut self, inst: &'a Inst) {
        let condition = self.scalar(inst.operands[0]);
        self.flush();
        let slots = self.slots(&inst.results);
        let scalars = self.branch(condition, |this, taken| {
            let arm = &inst.regions[usize::from(!taken)];
            this.walk(arm, None);
            let scalars = this.pass(&arm.yields, &slots);
            this.forget(arm);
            scalars
        });
        self.receive(&inst.results, &slots, &scalars);
    }

    pub(super) fn for_loop(&mut self, inst: &'a Inst) {
        let (body, bounds) = (&inst.regions[0], [0, 1, 2].map(|index| self.scalar(inst.operands[index])));
        self.flush();
        let mut slots = self.slots(&inst.results);
        let in_place = self.dots_in_place(inst, &mut slots);
        let initial = [vec![self.em.count(0)], self.pass(&inst.operands[3..], &slots)].concat();
        self.em.scratch.enter_loop();
        let outside = self.em.prefetch_plan.lookahead.len();
        let last = self.repeat(bounds, &initial, |this, index, carried| {
            this.offer_for_promotion(body, index, &slots);
            let b = &mut this.em.b;
            let next_index = b.binary(Binary::Add, index, bounds[2]);
            let goes_on = b.compare(Compare::SLt, next_index, bounds[1]);
            let (number, is_last, next_number) = (carried[0], b.not(goes_on), b.binary_int(Binary::Add, carried[0], 1));
            this.bind_scalars(&body.args[..1], &[index]);
            this.receive(&body.args[1..], &slots, &carried[1..]);
            let (variable, operands) = (body.args[0], [0, 1, 2].map(|index| inst.operands[index]));
            let loop_depth = this.analysis[variable].loop_depth;
            let progress = Progress { number, is_last, index };
            this.walk(body, Some(Iteration { progress, variable, bounds, operands, loop_depth, in_place }));
            [vec![next_number], this.pass(&body.yields, &slots)].concat()
        });
        self.forget(body);
        self.em.prefetch_plan.lookahead.truncate(outside);
        self.em.scratch.leave_loop();
        self.receive(&inst.results, &slots, &last[1..]);
    }

    /// A dot's microkernel needs all the registers.
    fn offer_for_promotion(&mut self, body: &Region, index: Value, slots: &Slots) {
        let buffer = |array: &Access| if let Place::Scratch(buffer) = array.place { Some(buffer) } else { None };
        let buffers = Vec::from_iter(slots.iter().flatten().filter_map(buffer));
        if !buffers.is_empty() && !body.any(&|inst| inst.op == Op::Tile(TileOp::Dot)) {
            self.em.carried.loops.insert(index, buffers);
        }
    }

    pub(super) fn while_loop(&mut self, inst: &'a Inst) {
        let (head, body) = (&inst.regions[0], &inst.regions[1]);
        let (carried, mut passed) = (self.slots(&head.args), self.slots(&inst.results));
        for (slot, value) in passed.iter_mut().zip(&head.yields[1..]) {
            if let Some(index) = head.args.iter().position(|arg| arg == value) {
                *slot = carried[index];
            }
        }
        let mut initial = self.pass(&inst.operands, &carried);
        // A loop that polls also carries the count of its iterations, as its last scalar.
        // One inside another, as for a lock around the polled value, continues that wait and has no first iteration.
        let enclosing = self.enclosing_wait;
        let polling = polling(self.kernel, inst).map(|own| enclosing.unwrap_or(own));
        initial.extend(polling.map(|_| self.em.b.int(Elem::I64, enclosing.is_some().into())));
        self.enclosing_wait = enclosing.or(polling.filter(|&polling| polling != Polling::WhileWorking));
        self.em.scratch.enter_loop();
        let new_head = self.region(head, &carried, &self.em.b.types(&initial), |this, scalars| {
            let mut yields = [vec![this.scalar(head.yields[0])], this.pass(&head.yields[1..], &passed)].concat();
            yields.extend(polling.and(scalars.last()));
            yields
        });
        let types = self.em.b.types(&new_head.yields[1..]);
        let new_body = self.region(body, &passed, &types, |this, scalars| {
            let mut next = this.pass(&body.yields, &carried);
            if let Some((polling, &count)) = polling.zip(scalars.last()) {
                let b = &mut this.em.b;
                let words = [b.int(Elem::I64, polling as i64), b.binary_int(Binary::Add, count, 1)];
                this.call_or_stop(Helper::Wait, &words);
                next.push(words[1]);
            }
            next
        });
        self.em.scratch.leave_loop();
        self.enclosing_wait = enclosing;
        let scalars = self.em.b.push(Op::While, &initial, &types, vec![new_head, new_body]);
        self.receive(&inst.results, &passed, &scalars);
    }

    /// `end` gets the new region's arguments, and returns what it yields.
    fn region(
        &mut self,
        old: &'a Region,
        slots: &Slots,
        types: &[oarlock_ir::Type],
        end: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Region {
        let scalars = self.em.b.open(types);
        self.receive(&old.args, slots, &scalars);
        self.walk(old, None);
        let yields = end(self, &scalars);
        self.forget(old);
        self.em.b.close(yields)
    }

    /// Calls a helper whose answer says whether to stop.
    pub(super) fn call_or_stop(&mut self, helper: Helper, words: &[Value]) {
        let (b, context) = (&mut self.em.b, self.em.env.context);
        let answer = b.op(LoopOp::Call(helper), &[&[context], words].concat(), Elem::I64);
        let go_on = b.compare_int(Compare::Eq, answer, 0);
        let stop = b.not(go_on);
        b.effect(LoopOp::StopIf, &[stop]);
    }
}
