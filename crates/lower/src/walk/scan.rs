//! Scans, in place in scratch. Operands keep their order, so a combiner need not commute.

use oarlock_ir::{Binary, Control, Elem, Inst, Region, Value};

use super::Walker;
use crate::analysis::is_arithmetic;
use crate::bits::{self, Bits};
use crate::emit::{Emitter, Point};
use crate::expr::{Access, Combiner, Expr};
use crate::notes::Slowdown;

struct Scan {
    arrays: Vec<Access>,
    axis: Bits,
    reverse: bool,
    /// How much of the axis is needed.
    end: Value,
}

impl<'a> Walker<'a> {
    pub(super) fn scan(&mut self, inst: &'a Inst, axis: usize, reverse: bool) {
        let results = self.scanned(inst, axis, reverse);
        self.bind_all(&inst.results, results);
    }

    pub(super) fn scanned(&mut self, inst: &'a Inst, axis: usize, reverse: bool) -> Vec<Expr> {
        let (shape, region, inputs) = (self.ty(inst.operands[0]).shape, &inst.regions[0], self.get_all(&inst.operands));
        let (along, inner) = (bits::range(shape.axis_bits(axis)), bits::range(0..shape.axis_bits(axis).start));
        if along == 0 {
            return inputs;
        }
        let combiner = is_arithmetic(region).then(|| self.combiner(region));
        let width = self.em.target.lanes_of(Elem::I32);
        let lanes = combiner.as_ref().map_or(1, |_| width.min(bits::size(if inner == 0 { along } else { inner })));
        let end = match (&combiner, reverse) {
            (Some(_), false) => self.needed_extent(&inst.results, along),
            _ => self.em.count(bits::size(along)),
        };
        let arrays: Vec<Access> = inst.operands.iter().map(|&operand| self.array_for(self.ty(operand))).collect();
        let needed = self.em.below(along, end, lanes);
        self.assign(arrays.iter().map(|&array| Access { mask: needed, ..array }).zip(inputs).collect());
        self.flush();

        let scan = Scan { arrays, axis: along, reverse, end };
        let outer = (shape.size() - 1) & !(along | inner);
        self.em.work += u64::from(shape.size() / lanes) * 8;
        self.em.scratch.enter_loop();
        let (outer_bounds, inner_bounds) =
            (self.em.up_to(bits::size(outer), 1), self.em.up_to(bits::size(inner), lanes));
        self.repeat(outer_bounds, &[], |this, outer_at, _| {
            this.repeat(inner_bounds, &[], |this, inner_at, _| {
                let point = Point::default().with(outer, outer_at).with(inner, inner_at);
                match &combiner {
                    Some(combiner) if inner == 0 => scan.across_lanes(this.em, &point, lanes, combiner),
                    Some(combiner) => scan.in_order(this, &point, lanes, |this, a, b| this.em.combine(combiner, a, b)),
                    None => scan.in_order(this, &point, 1, |this, a, b| this.combine_with_effects(region, a, b)),
                }
                vec![]
            })
        });
        self.em.scratch.leave_loop();
        scan.arrays.iter().map(|&array| self.em.exprs.read(array)).collect()
    }

    fn combine_with_effects(&mut self, region: &'a Region, left: &[Value], right: &[Value]) -> Vec<Value> {
        self.em.note(self.em.b.loc, Slowdown::ScalarLoop("a combiner with loops, loads or assertions"));
        self.call_region(region, &[left, right].concat())
    }
}

impl Scan {
    /// The position of the vector that comes `done` elements into the scan.
    fn point(&self, em: &mut Emitter, line: &Point, done: Value, positions: u32) -> Point {
        let last = em.count(bits::size(self.axis) - positions);
        line.with(self.axis, if self.reverse { em.b.binary(Binary::Sub, last, done) } else { done })
    }

    fn load(&self, em: &mut Emitter, point: &Point, lanes: u32) -> Vec<Value> {
        self.arrays.iter().map(|&array| em.load_at(array, point, lanes)).collect()
    }

    fn store(&self, em: &mut Emitter, point: &Point, values: &[Value]) {
        self.arrays.iter().zip(values).for_each(|(&array, &value)| em.store_at(array, point, value));
    }

    /// One position after another, with independent scans in the lanes.
    fn in_order<'a>(
        &self,
        walker: &mut Walker<'a>,
        line: &Point,
        lanes: u32,
        combine: impl FnOnce(&mut Walker<'a>, &[Value], &[Value]) -> Vec<Value>,
    ) {
        let (zero, one) = (walker.em.count(0), walker.em.count(1));
        let first = self.point(walker.em, line, zero, 1);
        let first = self.load(walker.em, &first, lanes);
        walker.repeat([one, self.end, one], &first, |walker, done, so_far| {
            let point = self.point(walker.em, line, done, 1);
            let next = self.load(walker.em, &point, lanes);
            let so_far = combine(walker, so_far, &next);
            self.store(walker.em, &point, &so_far);
            so_far
        });
    }

    /// Scans each vector, and puts the total of the vectors before it in front.
    fn across_lanes(&self, em: &mut Emitter, line: &Point, lanes: u32, combiner: &Combiner) {
        let vector = |em: &mut Emitter, done: Value, before: Option<&[Value]>| {
            let point = self.point(em, line, done, lanes);
            let values = self.load(em, &point, lanes);
            let values = self.within_vector(em, values, combiner);
            let last = (0..lanes).map(|_| self.lane(lanes, lanes - 1));
            let total = values.iter().map(|&all| em.b.shuffle(all, all, last.clone())).collect();
            let [results, total] = [values, total].map(|own: Vec<Value>| match before {
                Some(before) => em.combine(combiner, before, &own),
                None => own,
            });
            self.store(em, &point, &results);
            total
        };
        let (zero, step) = (em.count(0), em.count(lanes));
        let first = vector(em, zero, None);
        em.repeat([step, self.end, step], &first, |em, done, before| vector(em, done, Some(before)));
    }

    /// In groups of 2, 4, 8… lanes, the second half takes the total of the first. Few shuffles then go far.
    fn within_vector(&self, em: &mut Emitter, mut values: Vec<Value>, combiner: &Combiner) -> Vec<Value> {
        let lanes = em.b.ty(values[0]).lanes();
        let lane = |place: u32| self.lane(lanes, place);
        for half in (0..lanes.ilog2()).map(|log2| 1 << log2) {
            let middles = (0..lanes).map(|at| lane(lane(at) & !half | (half - 1)));
            let earlier: Vec<Value> = values.iter().map(|&all| em.b.shuffle(all, all, middles.clone())).collect();
            let combined = em.combine(combiner, &earlier, &values);
            let pick = (0..lanes).map(|at| if lane(at) & half == 0 { at } else { at + lanes });
            values = values.iter().zip(combined).map(|(&own, new)| em.b.shuffle(own, new, pick.clone())).collect();
        }
        values
    }

    /// Turns a lane's place in the scan into its number, and back.
    fn lane(&self, lanes: u32, place: u32) -> u32 {
        if self.reverse { lanes - 1 - place } else { place }
    }
}
