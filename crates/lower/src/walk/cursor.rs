//! Indirect prefetch in a loop that may be short, such as one over the rows of an embedding bag.
//!
//! A cursor goes through the same programs and iterations as the kernel does, but some iterations ahead.

use oarlock_ir::{Binary, Cast, Compare, Control, Elem, Value};

use super::lookahead::{Future, Later};
use super::{Launch, Walker};
use crate::emit::Point;

impl Walker<'_> {
    /// `value` as it will be `lead` iterations later, in this program or another. Every program must reach the loop.
    pub(super) fn across_programs(&mut self, value: Value, lead: u32) -> Option<Later> {
        let iteration = self.iteration.as_ref().filter(|_| self.regions == 2)?;
        let (index, variable, bounds) = (iteration.progress.index, iteration.variable, iteration.operands);
        let mut trial = Future::of_program(self.launch, Some((variable, self.em.lift(index))));
        bounds.into_iter().chain([value]).try_for_each(|value| self.later(value, &mut trial).map(drop))?;

        // The cursor's program ids and index, and by how many iterations it led the last one.
        let state = self.em.call_state(8);
        let (first, [x, y, z], b) = (self.em.address(state), self.launch.ids, &mut self.em.b);
        let here = [x, y, z, index, b.int(Elem::I64, 0)];
        let cells = [0, 1, 2, 3, 4].map(|word| b.add_bytes(first, 8 * word));
        let mut cursor: Vec<Value> = cells.iter().zip(here).map(|(&cell, like)| b.load(cell, b.ty(like))).collect();
        let is_behind = b.compare_int(Compare::Eq, cursor[4], 0);
        cursor[4] = b.binary_int(Binary::Sub, cursor[4], 1);
        cursor.iter_mut().zip(here).for_each(|(word, here)| *word = b.select(is_behind, here, *word));

        let steps = [cursor[4], self.em.count(lead), self.em.count(1)];
        let cursor = self.repeat(steps, &cursor, |this, _, cursor| this.advance(cursor, bounds));
        cells.into_iter().zip(&cursor).for_each(|(cell, &word)| self.em.b.store(cell, word));

        let exists = self.exists(&cursor, bounds);
        let [x, y, z, index] = [0, 1, 2, 3].map(|word| self.em.b.select(exists, cursor[word], here[word]));
        let (launch, index) = (Launch { ids: [x, y, z], ..self.launch }, self.em.lift(index));
        self.later(value, &mut Future::of_program(launch, Some((variable, index))))
    }

    /// The next iteration, or else the start of the next program's loop, which may be empty.
    fn advance(&mut self, cursor: &[Value], bounds @ [start, end, step]: [Value; 3]) -> Vec<Value> {
        let [end, step] = [end, step].map(|bound| self.in_program(cursor, bound));
        let next = self.em.b.binary(Binary::Add, cursor[3], step);
        let conditions = [cursor[3], next].map(|index| self.em.b.compare(Compare::SLt, index, end));
        let goes_on = self.em.all(conditions);
        let mut moved = self.branch(goes_on, |this, goes_on| {
            if goes_on {
                return [&cursor[..3], &[next]].concat();
            }
            let ids = this.launch_of(cursor).next(&mut this.em.b).ids;
            [&ids[..], &[this.in_program(&ids, start)]].concat()
        });
        let exists = self.exists(&moved, bounds);
        let gained = self.em.b.cast(Cast::ZExt, exists, Elem::I64);
        moved.push(self.em.b.binary(Binary::Add, cursor[4], gained));
        moved
    }

    fn exists(&mut self, cursor: &[Value], [_, end, _]: [Value; 3]) -> Value {
        let end = self.in_program(cursor, end);
        self.em.b.compare(Compare::SLt, cursor[3], end)
    }

    fn launch_of(&self, cursor: &[Value]) -> Launch {
        Launch { ids: [cursor[0], cursor[1], cursor[2]], ..self.launch }
    }

    /// A bound of the loop, in the cursor's program.
    fn in_program(&mut self, cursor: &[Value], bound: Value) -> Value {
        let later = self.later(bound, &mut Future::of_program(self.launch_of(cursor), None));
        self.em.value_at(later.expect("it has been tried").expr, &Point::default())
    }
}
