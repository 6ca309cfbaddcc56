//! Branches and loops, with carried tiles that swap or feed each other.

use oarlock_ir::{Binary::*, Cast, Compare, Control, Elem, Op, Shape, Value};

use super::addresses::{Lanes, Place};
use super::{Generator, Want};

/// Pointers that a loop carries, and what is needed to move and read them.
#[derive(Clone, Copy)]
struct Cursor {
    start: Place,
    want: Want,
    step: Value,
    /// Whether each iteration stores over what it loaded.
    writes: bool,
}

impl Generator {
    /// Forgets the values that `build` made, since its region ends.
    pub(super) fn scoped<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        let (values, iterations) = (self.pool.len(), self.iterations.len());
        let result = build(self);
        self.pool.truncate(values);
        self.iterations.truncate(iterations);
        result
    }

    pub(super) fn branches(&mut self, wants: &[Want]) -> Vec<Value> {
        let condition = self.value(Want::any(Elem::I1, Shape::SCALAR));
        self.branch(condition, |this, taken| {
            this.scoped(|this| {
                if this.rng.percent(if taken && wants.is_empty() { 100 } else { 20 }) {
                    this.statement();
                }
                wants.iter().map(|&want| this.value(want)).collect()
            })
        })
    }

    fn cursor(&mut self, want: Want) -> Cursor {
        let (elem, shape) = (want.ty.elem, want.ty.shape);
        let writes = self.rng.percent(30);
        let base = self.new_pointer(elem, false);
        let start = if writes { self.work_place(elem, shape) } else { self.place(base, elem, shape, Lanes::Free) };
        let distance = self.rng.pick(&[shape.size().into(), shape.size().into(), 1, -7, 0, 1000]);
        let step =
            if self.odd() { self.value(Want::small(Elem::I32, shape)) } else { self.scalar(Elem::I32, distance) };
        Cursor { start, want, step, writes }
    }

    /// A loop that carries these values, and often others beside them.
    pub(super) fn loop_over(&mut self, wants: &[Want]) -> Vec<Value> {
        if self.iterations.len() >= 2 {
            return wants.iter().map(|&want| self.value(want)).collect();
        }
        let mut wants = wants.to_vec();
        for _ in 0..self.rng.pick(&[0, 0, 1, 1, 2]) {
            let fresh = Want::any(self.elem(), self.shape());
            wants.push(self.rng.recent(&wants).filter(|_| self.rng.percent(70)).unwrap_or(fresh));
        }
        let mut initial: Vec<Value> = wants.iter().map(|&want| self.value(want)).collect();
        let cursor = wants.first().filter(|want| want.ty.elem != Elem::I1 && self.rng.percent(40));
        let cursor = cursor.map(|&want| self.cursor(want));
        initial.extend(cursor.map(|cursor| cursor.start.pointers));
        let iteration = |this: &mut Self, index, carried: &[Value]| {
            this.scoped(|this| this.iteration(index, carried, &wants, cursor))
        };
        let mut results = if self.rng.percent(75) {
            self.for_loop(&initial, iteration)
        } else {
            self.while_loop(&initial, iteration)
        };
        self.pool.extend(results.iter().copied().zip(wants.iter().copied()));
        if let Some(Cursor { start, want, .. }) = cursor.filter(|_| self.odd()) {
            let beyond = self.load_from(Place { pointers: results[wants.len()], ..start }, want);
            results[0] = self.arithmetic(results[0], beyond);
        }
        results.truncate(wants.len());
        results
    }

    pub(super) fn for_loop(
        &mut self,
        initial: &[Value],
        iteration: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let elem = if self.odd() { Elem::I64 } else { Elem::I32 };
        let (first, step) = (self.rng.pick(&[0, 0, 0, 1, -2]), self.rng.pick(&[1, 1, 1, 2, 3]));
        let end = first + step * self.rng.pick(&[0, 1, 2, 2, 3, 3, 4]);
        let mut bounds = [first, end, step].map(|bound| self.scalar(elem, bound));
        if self.rng.percent(15) {
            let program = self.program();
            bounds[0] = self.b.cast(Cast::SExt, program, elem);
        }
        self.repeat(bounds, initial, |this, index, carried| {
            let index = this.b.resize(Cast::SExt, index, Elem::I32);
            iteration(this, index, carried)
        })
    }

    fn while_loop(
        &mut self,
        initial: &[Value],
        iteration: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let count = self.rng.between(0, 4);
        let (limit, initial) = (self.scalar(Elem::I32, count), [initial, &[self.b.int(Elem::I32, 0)]].concat());
        let (types, last) = (self.b.types(&initial), initial.len() - 1);
        let step = |this: &mut Self, carried: &[Value]| {
            [iteration(this, carried[last], &carried[..last]), vec![this.b.binary_int(Add, carried[last], 1)]].concat()
        };
        if self.rng.percent(30) {
            return self.do_while(&initial, |this, carried| {
                (this.b.compare(Compare::SLt, carried[last], limit), step(this, carried))
            });
        }
        let mut carried = self.b.open(&types);
        let go_on = self.b.compare(Compare::SLt, carried[last], limit);
        if last >= 2 && types[0] == types[1] && self.odd() {
            carried.swap(0, 1);
        }
        let head = self.b.close([vec![go_on], carried].concat());
        let passed = self.b.open(&types);
        let next = step(self, &passed);
        let body = self.b.close(next);
        self.b.push(Op::While, &initial, &types, vec![head, body])
    }

    fn iteration(&mut self, index: Value, carried: &[Value], wants: &[Want], cursor: Option<Cursor>) -> Vec<Value> {
        self.iterations.push(index);
        self.pool.extend(carried.iter().copied().zip(wants.iter().copied()));
        let mut next = carried.to_vec();
        if let Some(Cursor { start, want, step, writes }) = cursor {
            let mut place = Place { pointers: carried[wants.len()], ..start };
            if let Some(axis) = want.ty.shape.rank().checked_sub(1).filter(|_| self.rng.percent(50)) {
                let size = want.ty.shape.dim(axis);
                let (done, length) =
                    (self.b.binary_int(Mul, index, size.into()), self.rng.between(1, 3 * i64::from(size)));
                let total = self.scalar(Elem::I32, length);
                let in_range = self.below(size, done, total);
                place.mask = self.spread(in_range, axis, want.ty.shape);
            }
            let loaded = self.load_from(place, want);
            next[0] = self.arithmetic(carried[0], loaded);
            if writes {
                let value = self.rng.pick(&[next[0], carried[0]]);
                self.store(place, value);
            }
            next[wants.len()] = self.advance(place.pointers, step, want.ty.elem);
        }
        for (slot, &want) in wants.iter().enumerate().skip(cursor.is_some().into()) {
            let alike = (0..wants.len()).filter(|&other| wants[other] == want);
            let peers: Vec<Value> = alike.flat_map(|other| [carried[other], next[other]]).collect();
            let peer = self.rng.pick(&peers);
            next[slot] = match self.rng.below(8) {
                0 => peer,
                1 => self.value(want),
                2 => self.arithmetic(carried[slot], peer),
                4 if want.ty.elem.is_int() => {
                    let (step, op) = (self.literal(want), self.rng.pick(&[Add, Add, Sub]));
                    self.commuted(op, carried[slot], step)
                }
                3 if want.ty.shape.size() > 1 => {
                    // Lanes that read other lanes of the tile cannot be updated in place.
                    let turned = self.reshape(peer, &[2, want.ty.lanes() / 2]);
                    let turned = self.permute(turned, &[1, 0]);
                    let turned = self.reshape(turned, &want.ty.shape.dims());
                    self.arithmetic(turned, carried[slot])
                }
                _ => self.combine(carried[slot]),
            };
        }
        if wants.is_empty() || self.rng.percent(30) {
            self.statement();
        }
        next
    }
}
