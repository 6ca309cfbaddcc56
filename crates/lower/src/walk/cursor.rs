//! Indirect prefetch of small tiles, such as the rows of an embedding table, from program to program.
//!
//! A cursor goes through the same programs and iterations as the kernel does, but some way ahead, and notes in a ring
//! where each tile lies. It moves in bursts and touches each tile at once. Every such tile misses the TLB, and the
//! processor overlaps those page walks only if few instructions lie between them.

use oarlock_ir::{Binary, Cast, Compare, Control, Elem, LoopOp, Value};

use super::lookahead::Future;
use super::{Launch, Walker};
use crate::emit::Point;
use crate::expr::{Access, Expr};
use crate::nest::tile_origin;
use crate::schedule::CursorPlan;

/// The loop that a cursor goes through: its variable and its start, end and step, as the kernel has them.
type Loop = Option<(Value, [Value; 3])>;

impl Walker<'_> {
    /// The pointers of a later tile of `access`, in this program or another. `pointer` is the kernel's value for them.
    pub(super) fn across_programs(&mut self, pointer: Value, access: Access, plan: CursorPlan) -> Option<Expr> {
        // Every program must get here, or to the loop.
        let (through, index) = match &self.iteration {
            _ if self.launch.is_merged => return None,
            None if self.regions == 1 => (None, None),
            Some(it) if self.regions == 2 => (Some((it.variable, it.operands)), Some(it.progress.index)),
            _ => return None,
        };
        // A cursor is the program ids, and then the loop's index.
        let here = Vec::from_iter(self.launch.ids.into_iter().chain(index));
        let mut trial = self.future_at(&here, through);
        let bounds = through.into_iter().flat_map(|(_, bounds)| bounds);
        bounds.chain([pointer]).try_for_each(|value| self.later(value, &mut trial).map(drop))?;

        let (state, size) = (self.em.call_state(8), (plan.lead + plan.burst + 1).next_power_of_two());
        let (first, ring, b) = (self.em.address(state), self.em.cells(size)[0], &mut self.em.b);
        let [count_cell, lead_cell] = [0, 1].map(|word| b.add_bytes(first, 8 * word));
        let cells = Vec::from_iter((2..).take(here.len()).map(|word| b.add_bytes(first, 8 * word)));
        let entry = |this: &mut Self, count: Value, lead: Value| {
            let position = this.em.b.binary(Binary::Add, count, lead);
            let position = this.em.b.binary_int(Binary::And, position, i64::from(size) - 1);
            this.em.b.add_ptr(ring, position, 8)
        };
        // How many tiles have been read, and by how many the cursor led the last one.
        let [count, led] = [count_cell, lead_cell].map(|cell| b.load(cell, Elem::I64));
        let (count, lead) = (b.binary_int(Binary::Add, count, 1), b.binary_int(Binary::Sub, led, 1));
        let is_due = b.compare_int(Compare::SLt, lead, plan.lead.into());
        b.store(count_cell, count);
        b.store(lead_cell, lead);
        self.when(is_due, |this| {
            let b = &mut this.em.b;
            let (is_behind, lead) = (b.compare_int(Compare::Eq, led, 0), b.binary_int(Binary::SMax, lead, 0));
            let resumed = |(&cell, &here): (&Value, &Value)| {
                let saved = b.load(cell, b.ty(here));
                b.select(is_behind, here, saved)
            };
            let start = Vec::from_iter([lead].into_iter().chain(cells.iter().zip(&here).map(resumed)));
            let steps = [lead, this.em.count(plan.lead + plan.burst), this.em.count(1)];
            let end = this.repeat(steps, &start, |this, _, state| {
                let (cursor, exists) = this.advance(&state[1..], through);
                let gained = this.em.b.cast(Cast::ZExt, exists, Elem::I64);
                let lead = this.em.b.binary(Binary::Add, state[0], gained);
                this.when(exists, |this| {
                    let mut future = this.future_at(&cursor, through);
                    let (origin, entry) = (this.evaluate(pointer, &mut future), entry(this, count, lead));
                    this.em.b.effect(LoopOp::Prefetch { level: plan.level, write: false }, &[origin]);
                    this.em.b.store(entry, origin);
                });
                [vec![lead], cursor].concat()
            });
            [lead_cell].iter().chain(&cells).zip(end).for_each(|(&cell, word)| this.em.b.store(cell, word));
        });

        // After many empty loops the entry is stale, which does no harm to a prefetch.
        let (lead, origin) = (self.em.count(plan.lead), tile_origin(self.em, access));
        let entry = entry(self, count, lead);
        let later = self.em.b.load(entry, Elem::I64);
        let distance = self.em.b.binary(Binary::Sub, later, origin);
        let distance = self.em.lift(distance);
        Some(self.em.exprs.add_ptr(access.pointer, distance, 1))
    }

    /// The next iteration, or else the start of the next program's loop, and whether that iteration exists.
    fn advance(&mut self, cursor: &[Value], through: Loop) -> (Vec<Value>, Value) {
        let Some((_, [start, end, step])) = through else {
            return (self.launch_of(cursor).next(&mut self.em.b).ids.into(), self.em.b.int(Elem::I1, 1));
        };
        let [last, step] = [end, step].map(|bound| self.in_program(cursor, bound));
        let next = self.em.b.binary(Binary::Add, cursor[3], step);
        let conditions = [cursor[3], next].map(|index| self.em.b.compare(Compare::SLt, index, last));
        let goes_on = self.em.all(conditions);
        let moved = self.branch(goes_on, |this, goes_on| {
            if goes_on {
                return [&cursor[..3], &[next]].concat();
            }
            let ids = this.launch_of(cursor).next(&mut this.em.b).ids;
            [&ids[..], &[this.in_program(&ids, start)]].concat()
        });
        let last = self.in_program(&moved, end);
        let exists = self.em.b.compare(Compare::SLt, moved[3], last);
        (moved, exists)
    }

    fn launch_of(&self, cursor: &[Value]) -> Launch {
        Launch { ids: [cursor[0], cursor[1], cursor[2]], ..self.launch }
    }

    fn future_at(&mut self, cursor: &[Value], through: Loop) -> Future {
        Future::of_program(self.launch_of(cursor), through.map(|(variable, _)| (variable, self.em.lift(cursor[3]))))
    }

    /// A bound of the loop, in the cursor's program.
    fn in_program(&mut self, cursor: &[Value], bound: Value) -> Value {
        let mut future = self.future_at(cursor, None);
        self.evaluate(bound, &mut future)
    }

    /// The first element of `value`.
    fn evaluate(&mut self, value: Value, future: &mut Future) -> Value {
        let later = self.later(value, future).expect("it has been tried");
        self.em.value_at(later.expr, &Point::default())
    }
}
