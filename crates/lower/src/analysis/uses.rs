//! Who uses each value of the tile IR, and until when.
//!
//! Pointwise ops, views and loads are lazy: they run inside whichever *sink* (a store, reduction, dot, yield…)
//! comes to need them. Times count instructions in order; a region's yield has a time of its own.

use oarlock_ir::{Function, Inst, Op, Ordering, Region, TileOp, Value};
use rustc_hash::FxHashSet;

use super::{Accumulator, Origins, Provenance, accumulators, memory_use, polling};
use crate::cost::SHORT_AXIS;

#[derive(Clone, Copy)]
pub enum Use<'a> {
    Operand(&'a Inst, usize),
    /// A yield of one of this instruction's regions.
    Yield(&'a Inst),
}

#[derive(Clone, Default)]
pub struct Facts<'a> {
    pub definition: Option<&'a Inst>,
    pub defined_at: u32,
    /// How many loops enclose the definition.
    pub loop_depth: usize,
    pub uses: Vec<Use<'a>>,
    /// Whether a loop that does not enclose the definition uses the value.
    pub used_in_inner_loop: bool,
    /// The times of the first and last sinks that evaluate it. A sink in an inner loop lasts until that ends.
    pub sinks: Option<(u32, u32)>,
}

pub struct Analysis<'a> {
    function: &'a Function,
    facts: Vec<Facts<'a>>,
    provenance: Provenance,
    accumulators: Vec<Accumulator<'a>>,
    assume_disjoint: bool,
    /// When the program writes, or orders its accesses against other programs; the latter has no origins.
    writes: Vec<(u32, Option<Origins>)>,
    /// Which of those times are a plain store's.
    stores: FxHashSet<u32>,
    pub read: Origins,
    pub written: Origins,
    /// Whether programs may see each other's writes in a defined order.
    pub synchronises: bool,
    pub has_dot: bool,
    /// Whether a program may wait for another.
    pub waits: bool,
    /// When the first check is made that may stop the launch.
    pub first_stop: Option<u32>,
}

/// One use of a value.
struct Event<'a> {
    value: Value,
    time: u32,
    loops: Vec<usize>,
    /// The lazy results that pass the value on.
    passed_to: &'a [Value],
    /// A short reduction is lazy, but evaluates its operand's expression again for each position.
    is_sink: bool,
}

#[derive(Default)]
struct Timeline<'a> {
    now: u32,
    open_loops: Vec<usize>,
    loop_ends: Vec<u32>,
    events: Vec<Event<'a>>,
}

impl<'a> Timeline<'a> {
    fn add(&mut self, value: Value, passed_to: &'a [Value], is_sink: bool) {
        self.events.push(Event { value, time: self.now, loops: self.open_loops.clone(), passed_to, is_sink });
    }
}

impl<'a> Analysis<'a> {
    pub fn new(function: &'a Function, assume_disjoint: bool) -> Analysis<'a> {
        let mut analysis = Analysis {
            function,
            facts: vec![Facts::default(); function.types.len()],
            provenance: Provenance::new(function),
            accumulators: accumulators(function),
            assume_disjoint,
            writes: vec![],
            stores: FxHashSet::default(),
            read: Origins::default(),
            written: Origins::default(),
            synchronises: false,
            has_dot: function.body.any(&|inst| inst.op == Op::Tile(TileOp::Dot)),
            waits: function.body.any(&|inst| polling(function, inst).is_some()),
            first_stop: None,
        };
        let mut timeline = Timeline::default();
        analysis.scan(&function.body, None, &mut timeline);
        for Event { value, time, loops, passed_to, is_sink } in timeline.events.iter().rev() {
            let later = passed_to.iter().filter_map(|result| analysis[*result].sinks);
            let mut sinks: Vec<(u32, u32)> = later.chain(is_sink.then_some((*time, *time))).collect();
            let facts = &mut analysis.facts[value.index()];
            if let Some(&inner) = loops.get(facts.loop_depth) {
                facts.used_in_inner_loop = true;
                sinks.push((*time, timeline.loop_ends[inner]));
            }
            facts.sinks = sinks.into_iter().chain(facts.sinks).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        }
        analysis
    }

    fn scan(&mut self, region: &'a Region, owner: Option<&'a Inst>, timeline: &mut Timeline<'a>) {
        self.define(&region.args, None, timeline);
        for inst in &region.insts {
            timeline.now += 1;
            self.note_memory(inst, timeline.now);
            if matches!(inst.op, Op::Tile(TileOp::Report(_))) {
                self.first_stop.get_or_insert(timeline.now);
            }
            let passed_to = if is_lazy(self.function, inst) { &inst.results[..] } else { &[] };
            for (index, &operand) in inst.operands.iter().enumerate() {
                self.facts[operand.index()].uses.push(Use::Operand(inst, index));
                timeline.add(
                    operand,
                    passed_to,
                    passed_to.is_empty() || matches!(inst.op, Op::Tile(TileOp::Reduce { .. })),
                );
            }
            let repeats = !inst.regions.is_empty() && inst.op != Op::If;
            if repeats {
                timeline.open_loops.push(timeline.loop_ends.len());
                timeline.loop_ends.push(0);
            }
            inst.regions.iter().for_each(|region| self.scan(region, Some(inst), timeline));
            if let Some(closed) = timeline.open_loops.pop_if(|_| repeats) {
                timeline.loop_ends[closed] = timeline.now;
            }
            self.define(&inst.results, Some(inst), timeline);
        }
        timeline.now += 1;
        for &value in &region.yields {
            self.facts[value.index()].uses.extend(owner.map(Use::Yield));
            timeline.add(value, &[], true);
        }
    }

    fn define(&mut self, values: &[Value], definition: Option<&'a Inst>, timeline: &Timeline) {
        for value in values {
            let facts = &mut self.facts[value.index()];
            (facts.definition, facts.defined_at, facts.loop_depth) =
                (definition, timeline.now, timeline.open_loops.len());
        }
    }

    fn note_memory(&mut self, inst: &Inst, now: u32) {
        let (reads, writes) = memory_use(&inst.op);
        if reads {
            self.read = self.read.union(self.provenance.of(inst.operands[0]));
        }
        if inst.op == Op::Tile(TileOp::Store) {
            self.stores.insert(now);
        }
        if writes {
            self.written = self.written.union(self.provenance.of(inst.operands[0]));
            self.writes.push((now, Some(self.origins(inst.operands[0]))));
        }
        let orders = match inst.op {
            Op::Tile(TileOp::Atomic(_, ordering)) => ordering != Ordering::Relaxed || !inst.results.is_empty(),
            Op::Tile(TileOp::Load { volatile }) => volatile,
            _ => false,
        };
        if orders {
            self.synchronises = true;
            self.writes.push((now, None));
        }
    }

    /// The accumulator that `update` adds to, under no mask.
    pub fn accumulator_of(&self, update: &Inst) -> Option<&Accumulator<'a>> {
        self.accumulators.iter().find(|it| std::ptr::eq(it.update, update) && it.mask.is_none())
    }

    /// The parameters that `pointer` may be derived from.
    pub fn derived_from(&self, pointer: Value) -> Origins {
        self.provenance.of(pointer)
    }

    /// The parameters whose storage `pointer` may point into.
    pub fn origins(&self, pointer: Value) -> Origins {
        if self.assume_disjoint { self.provenance.of(pointer) } else { Origins::ANY }
    }

    /// Whether memory is sure to hold what this load would read now, until its last sink has ended. A store that is
    /// that sink does not count: it sees to what it would overwrite itself.
    pub fn can_defer(&self, load: &Inst) -> bool {
        let (facts, origins) = (&self[load.results[0]], self.origins(load.operands[0]));
        let last = facts.sinks.map_or(0, |(_, last)| last);
        let after = &self.writes[self.writes.partition_point(|(time, _)| *time <= facts.defined_at)..];
        let mut between =
            after.iter().take_while(|(time, _)| *time < last || (*time == last && !self.stores.contains(time)));
        !between.any(|(_, written)| written.unwrap_or(self.written).meets(origins))
    }

    /// Whether this load reads the same at any time, and no check comes before it.
    pub fn can_anticipate(&self, load: &Inst) -> bool {
        load.op == Op::Tile(TileOp::Load { volatile: false })
            && !self.origins(load.operands[0]).meets(self.written)
            && self.first_stop.is_none_or(|stop| self[load.results[0]].defined_at < stop)
    }

    /// Whether the expression of `value` would be evaluated more than once, and no single user is the better place
    /// to stop that.
    pub fn is_shared(&self, value: Value) -> bool {
        let facts = &self[value];
        facts.used_in_inner_loop || (facts.uses.len() > 1 && facts.sinks.is_some_and(|(first, last)| first != last))
    }
}

impl<'a> std::ops::Index<Value> for Analysis<'a> {
    type Output = Facts<'a>;

    fn index(&self, value: Value) -> &Facts<'a> {
        &self.facts[value.index()]
    }
}

/// Whether the results of `inst` may be expressions that still hold those of its operands.
fn is_lazy(function: &Function, inst: &Inst) -> bool {
    let gives_tiles = inst.results.first().is_some_and(|&result| !function.ty(result).is_scalar());
    let only_computes = inst.regions.iter().all(is_arithmetic);
    let length = |axis: u8| function.ty(inst.operands[0]).shape.dim(axis.into());
    gives_tiles
        && match &inst.op {
            Op::Map(_) => true,
            // A single element is passed on as it is, whatever the combiner.
            Op::Tile(TileOp::Reduce { axis } | TileOp::Scan { axis, .. }) if length(*axis) == 1 => true,
            Op::Tile(TileOp::Reduce { axis }) => only_computes && is_short_axis(length(*axis)),
            Op::Tile(TileOp::ForEachLane) => only_computes,
            Op::Tile(op) => op.is_view() || matches!(op, TileOp::Load { volatile: false } | TileOp::Gather { .. }),
            _ => false,
        }
}

/// Whether a reduction over this many elements is unrolled instead of looped over.
pub fn is_short_axis(size: u32) -> bool {
    size <= SHORT_AXIS
}

/// Whether a scalar region only computes, so that it can be applied to all lanes at once.
pub fn is_arithmetic(region: &Region) -> bool {
    !region.any(&|inst| !matches!(inst.op, Op::Const(_) | Op::Map(_) | Op::If))
}
