//! Goes through a program in order. Each value becomes an expression: a scalar is computed at once, and a tile only
//! when something needs its elements.

mod atomic_sum;
mod control;
mod cursor;
mod demand;
mod in_place;
mod lazy;
mod lookahead;
mod product;
mod queue;
mod reduce;
mod row_sums;
mod scan;
mod serial;
mod updates;

use oarlock_abi::Polling;
use oarlock_ir::{
    Binary, Builder, Cast, Compare, Control, Elem, Function, Inst, LoopOp, Op, Region, TileOp, Type, Value,
};
use rustc_hash::FxHashMap;

use self::control::Iteration;
use self::queue::Queue;
use crate::analysis::{Analysis, is_arithmetic};
use crate::bits::{self, BitMap};
use crate::emit::{Emitter, Point};
use crate::expr::{Access, Expr, Node, Place};
use crate::notes::Slowdown;
use crate::schedule::{Nest, UpdateStrategy, is_costly, is_too_large};

/// The running program's place in its launch.
#[derive(Clone, Copy)]
pub struct Launch {
    pub ids: [Value; 3],
    pub grid: [Value; 3],
    /// The axes of the grid, fastest first.
    pub order: [usize; 3],
    /// Whether it does the work of some later programs too.
    pub is_merged: bool,
}

impl Launch {
    /// Counts up with carries, which is much quicker than dividing. After the last program comes the first.
    pub fn next(mut self, b: &mut Builder) -> Launch {
        let (zero, mut carry) = (b.int(Elem::I32, 0), b.int(Elem::I32, 1));
        for axis in self.order {
            let id = b.binary(Binary::Add, self.ids[axis], carry);
            let wraps = b.compare(Compare::Eq, id, self.grid[axis]);
            carry = b.cast(Cast::ZExt, wraps, Elem::I32);
            self.ids[axis] = b.select(wraps, zero, id);
        }
        self
    }

    /// The program's number, with the first axis varying fastest.
    fn program(&self, b: &mut Builder) -> Value {
        (0..3).rev().fold(b.int(Elem::I64, 0), |number, axis| {
            let [id, size] = [self.ids[axis], self.grid[axis]].map(|value| b.cast(Cast::ZExt, value, Elem::I64));
            let before = b.binary(Binary::Mul, number, size);
            b.binary(Binary::Add, before, id)
        })
    }
}

pub struct Walker<'a> {
    em: &'a mut Emitter,
    kernel: &'a Function,
    analysis: &'a Analysis<'a>,
    launch: Launch,
    /// Indexed by the kernel's values.
    bindings: Vec<Option<Expr>>,
    queue: Queue,
    /// For the atomics that are not left to the hardware, by their results.
    updates: FxHashMap<Value, UpdateStrategy>,
    /// Set while the body of a `for` is walked, but not the regions within it.
    iteration: Option<Iteration>,
    /// How many regions are being walked, the kernel's body among them.
    regions: u32,
    /// Set inside a loop that does nothing but poll.
    enclosing_wait: Option<Polling>,
}

impl AsMut<Builder> for Walker<'_> {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.em.b
    }
}

impl<'a> Walker<'a> {
    /// Emits one program.
    pub fn run(
        em: &'a mut Emitter,
        kernel: &'a Function,
        analysis: &'a Analysis<'a>,
        launch: Launch,
        arguments: &[Value],
    ) {
        let bindings = vec![None; kernel.types.len()];
        let mut walker = Walker {
            em,
            kernel,
            analysis,
            launch,
            bindings,
            queue: Queue::default(),
            updates: FxHashMap::default(),
            iteration: None,
            regions: 0,
            enclosing_wait: None,
        };
        walker.bind_scalars(&kernel.body.args, arguments);
        walker.updates = walker.update_strategies();
        walker.walk(&kernel.body, None);
        walker.flush();
    }

    fn walk(&mut self, region: &'a Region, iteration: Option<Iteration>) {
        let (outer, loc) = (std::mem::replace(&mut self.iteration, iteration), self.em.b.loc);
        self.regions += 1;
        for inst in &region.insts {
            self.em.scratch.tick();
            self.em.at(inst.loc);
            self.inst(inst);
        }
        self.em.at(loc);
        (self.iteration, self.regions) = (outer, self.regions - 1);
    }

    fn ty(&self, value: Value) -> Type {
        self.kernel.ty(value)
    }

    fn get(&mut self, value: Value) -> Expr {
        if self.bindings[value.index()].is_none() {
            self.flush();
        }
        self.bindings[value.index()].expect("only a queued reduction leaves a value unknown")
    }

    fn get_all(&mut self, values: &[Value]) -> Vec<Expr> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    fn scalar(&mut self, value: Value) -> Value {
        let expr = self.get(value);
        self.compute(expr)
    }

    /// Evaluates an expression that is the same at every position.
    fn compute(&mut self, expr: Expr) -> Value {
        self.flush_writes_to(expr);
        self.em.value_at(expr, &Point::default())
    }

    fn bind(&mut self, value: Value, expr: Expr) {
        let (target, exprs) = (&self.em.target, &self.em.exprs);
        let materialise = self.ty(value).is_scalar()
            || is_too_large(target, exprs, expr)
            || (self.analysis.is_shared(value) && is_costly(target, exprs, expr, target.costs.materialise_shared));
        let extent = if materialise { self.needed_rows(&[value]) } else { None };
        self.bindings[value.index()] = Some(if materialise { self.materialise_within(expr, extent) } else { expr });
    }

    fn bind_all(&mut self, values: &[Value], bindings: Vec<Expr>) {
        values.iter().zip(bindings).for_each(|(&value, expr)| self.bind(value, expr));
    }

    fn bind_scalars(&mut self, values: &[Value], scalars: &[Value]) {
        values
            .iter()
            .zip(scalars)
            .for_each(|(value, &scalar)| self.bindings[value.index()] = Some(self.em.lift(scalar)));
    }

    fn materialise_if_costly(&mut self, expr: Expr, threshold: u32) -> Expr {
        if is_costly(&self.em.target, &self.em.exprs, expr, threshold) { self.materialise(expr) } else { expr }
    }

    fn inst(&mut self, inst: &'a Inst) {
        let op = match &inst.op {
            Op::If => return self.branch_on(inst),
            Op::For => return self.for_loop(inst),
            Op::While => return self.while_loop(inst),
            Op::Tile(op) => op,
            _ => return self.lazy(inst),
        };
        match *op {
            TileOp::ProgramId(axis) => self.bind_scalars(&inst.results, &[self.launch.ids[usize::from(axis)]]),
            TileOp::NumPrograms(axis) => self.bind_scalars(&inst.results, &[self.launch.grid[usize::from(axis)]]),
            TileOp::Load { volatile } => self.load(inst, volatile),
            TileOp::Store => self.store(inst),
            TileOp::Reduce { axis } => self.reduce(inst, axis.into()),
            TileOp::Scan { axis, reverse } => self.scan(inst, axis.into(), reverse),
            TileOp::Dot => self.dot(inst),
            TileOp::Gather { axis } => self.gather(inst, axis.into()),
            TileOp::Atomic(atomic, ordering) => self.atomic(inst, atomic, ordering),
            TileOp::Histogram => self.histogram(inst),
            TileOp::Report(ref kind) => self.report(inst, kind),
            TileOp::Clock => self.clock(inst),
            TileOp::ForEachLane if is_arithmetic(&inst.regions[0]) => {
                let operands = self.get_all(&inst.operands);
                let results = self.inline(&inst.regions[0], &operands);
                self.bind_all(&inst.results, results);
            }
            TileOp::ForEachLane => self.for_each_lane(inst),
            _ => self.lazy(inst),
        }
    }

    fn lazy(&mut self, inst: &Inst) {
        let (mut operands, costs) = (self.get_all(&inst.operands), self.em.target.costs);
        match inst.op {
            Op::Tile(TileOp::Broadcast) => {
                operands[0] = self.materialise_if_costly(operands[0], costs.materialise_broadcast)
            }
            Op::Tile(TileOp::Split) => operands[0] = self.materialise_if_costly(operands[0], costs.materialise_split),
            _ => {}
        }
        let results = self.expr_of(inst, &operands).expect("every other op has an expression");
        self.bind_all(&inst.results, results);
    }

    fn load(&mut self, inst: &Inst, volatile: bool) {
        let (result, operands) = (inst.results[0], self.get_all(&inst.operands));
        if volatile {
            self.flush();
        }
        if volatile && self.ty(result).is_scalar() {
            let (ty, [pointer, mask, other]) = (self.ty(result), [0, 1, 2].map(|index| self.compute(operands[index])));
            let load = |em: &mut Emitter| em.b.op(LoopOp::Load { volatile }, &[pointer], ty);
            let value = self.em.branch(mask, |em, on| vec![if on { load(em) } else { other }]);
            return self.bind_scalars(&inst.results, &value);
        }
        let mut expr = self.expr_of(inst, &operands).expect("a load has an expression")[0];
        if let Some(access) = self.em.exprs.as_load(expr) {
            self.look_ahead(inst, access);
        }
        if volatile || !self.analysis.can_defer(inst) {
            if self.em.exprs[expr].bits != 0 && !volatile {
                self.em.note(inst.loc, Slowdown::Buffered);
            }
            expr = self.materialise(expr);
        }
        self.bind(result, expr);
    }

    fn store(&mut self, inst: &Inst) {
        let [pointer, value, mask] = [0, 1, 2].map(|index| self.get(inst.operands[index]));
        let to = Access {
            place: Place::Global(self.analysis.origins(inst.operands[0])),
            pointer,
            mask,
            elem: self.em.exprs[value].elem,
        };
        let mut nest = Nest::store(&mut self.em.exprs, to, value);
        self.materialise_overwritten(&mut nest);
        // What the kernel reads is in the cache anyway, and a release would not order a streaming store.
        nest.stores[0].may_stream =
            !self.analysis.synchronises && !self.analysis.derived_from(inst.operands[0]).meets(self.analysis.read);
        self.enqueue(nest);
    }

    fn gather(&mut self, inst: &Inst, axis: usize) {
        let (source, result) = (self.ty(inst.operands[0]), self.ty(inst.results[0]));
        let (values, indices) = (self.get(inst.operands[0]), self.get(inst.operands[1]));
        let array = self.array_for(source);
        self.assign(vec![(array, values)]);

        let exprs = &mut self.em.exprs;
        let others = (0..source.shape.rank()).filter(|&other| other != axis);
        let others = others
            .map(|other| (bits::range(result.shape.axis_bits(other)), bits::range(source.shape.axis_bits(other))));
        let others = exprs.leaf(Node::Index(BitMap::moving(others)), Elem::I32);
        let along =
            exprs.cast(if exprs[indices].elem == Elem::I64 { Cast::Trunc } else { Cast::ZExt }, indices, Elem::I32);
        let along = exprs.binary_int(Binary::And, along, i64::from(source.shape.dim(axis)) - 1);
        let along = exprs.binary_int(Binary::Shl, along, source.shape.axis_bits(axis).start.into());
        let index = exprs.binary(Binary::Add, others, along);
        let picked = self.em.element(array.buffer(), source.elem, index);
        let picked = self.em.exprs.read(picked);
        self.bind(inst.results[0], picked);
    }

    /// A new row-major array for a tile.
    fn array_for(&mut self, ty: Type) -> Access {
        self.em.array(ty.elem, &[ty.shape.size() - 1])
    }
}
