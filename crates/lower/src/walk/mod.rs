//! Goes through a program in order. Each value becomes a recipe: a scalar is computed at once, and a tile only
//! when something needs its elements.

mod atomic_sum;
mod control;
mod demand;
mod foresee;
mod in_place;
mod product;
mod queue;
mod recipe;
mod reduce;
mod row_sums;
mod scan;
mod serial;

use oarlock_abi::Polling;
use oarlock_ir::{
    Binary, Builder, Cast, Compare, Control, Elem, Function, Inst, LoopOp, Op, Region, TileOp, Type, Value,
};

use self::control::Turn;
use self::queue::Queue;
use crate::bits::{self, BitMap};
use crate::emitter::Emitter;
use crate::expr::{Access, Expr, Node, Place};
use crate::nest::{Nest, Point, Stride};
use crate::notes::Slowdown;
use crate::plan::{Plan, is_arithmetic};

/// A recipe that costs this much is kept in scratch rather than followed by several sinks…
const WORTH_KEEPING: u32 = 8;
/// …or, from this much, rather than followed again for each copy of a broadcast.
const WORTH_KEEPING_FOR_BROADCAST: u32 = 3;
/// …or, from this much, rather than copied for both halves of a split. Each stage of a butterfly would double it.
const WORTH_KEEPING_FOR_SPLIT: u32 = 16;
/// Recipes are followed by recursion…
const DEEPEST_RECIPE: u32 = 256;
/// …and their code is repeated in each version of a loop. Views of one tile can double the parts at every step.
const MOST_PARTS: usize = 1024;

/// The running program's place in its launch.
#[derive(Clone, Copy)]
pub struct Launch {
    pub ids: [Value; 3],
    pub grid: [Value; 3],
    /// The axes of the grid, fastest first.
    pub order: [usize; 3],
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
    plan: &'a Plan<'a>,
    launch: Launch,
    /// Indexed by the kernel's values.
    recipes: Vec<Option<Expr>>,
    queue: Queue,
    /// Set while the body of a `for` is walked, but not the regions within it.
    turn: Option<Turn>,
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
    pub fn run(em: &'a mut Emitter, kernel: &'a Function, plan: &'a Plan<'a>, launch: Launch, arguments: &[Value]) {
        let recipes = vec![None; kernel.types.len()];
        let mut walker = Walker {
            em,
            kernel,
            plan,
            launch,
            recipes,
            queue: Queue::default(),
            turn: None,
            regions: 0,
            enclosing_wait: None,
        };
        walker.bind_scalars(&kernel.body.args, arguments);
        walker.walk(&kernel.body, None);
        walker.flush();
    }

    fn walk(&mut self, region: &'a Region, turn: Option<Turn>) {
        let (outer, loc) = (std::mem::replace(&mut self.turn, turn), self.em.b.loc);
        self.regions += 1;
        for inst in &region.insts {
            self.em.scratch.tick();
            self.em.at(inst.loc);
            self.inst(inst);
        }
        self.em.at(loc);
        (self.turn, self.regions) = (outer, self.regions - 1);
    }

    fn ty(&self, value: Value) -> Type {
        self.kernel.ty(value)
    }

    fn get(&mut self, value: Value) -> Expr {
        if self.recipes[value.index()].is_none() {
            self.flush();
        }
        self.recipes[value.index()].expect("only a queued reduction leaves a value unknown")
    }

    fn get_all(&mut self, values: &[Value]) -> Vec<Expr> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    fn scalar(&mut self, value: Value) -> Value {
        let recipe = self.get(value);
        self.compute(recipe)
    }

    /// Follows a recipe that is the same at every position.
    fn compute(&mut self, recipe: Expr) -> Value {
        self.flush_writes_to(recipe);
        self.em.value_at(recipe, &Point::default())
    }

    fn bind(&mut self, value: Value, recipe: Expr) {
        let data = &self.em.exprs[recipe];
        let keep = self.ty(value).is_scalar()
            || data.depth > DEEPEST_RECIPE
            || self.em.exprs.parts([recipe]).len() > MOST_PARTS
            || (data.elem != Elem::Ptr && self.plan.is_shared(value) && self.cost(recipe) >= WORTH_KEEPING);
        let extent = if keep { self.needed_rows(&[value]) } else { None };
        self.recipes[value.index()] = Some(if keep { self.keep_within(recipe, extent) } else { recipe });
    }

    fn bind_all(&mut self, values: &[Value], recipes: Vec<Expr>) {
        values.iter().zip(recipes).for_each(|(&value, recipe)| self.bind(value, recipe));
    }

    fn bind_scalars(&mut self, values: &[Value], scalars: &[Value]) {
        values
            .iter()
            .zip(scalars)
            .for_each(|(value, &scalar)| self.recipes[value.index()] = Some(self.em.lift(scalar)));
    }

    /// Roughly the instructions per vector that following `recipe` takes.
    fn cost(&self, recipe: Expr) -> u32 {
        let exprs = &self.em.exprs;
        let cost_of = |part: Expr| match exprs.as_load(part) {
            _ if exprs[part].bits == 0 => 0,
            Some(access)
                if bits::each(exprs[access.pointer].bits)
                    .all(|bit| exprs.stride(access, 1 << bit) == Stride::Irregular) =>
            {
                16
            }
            _ => exprs.own_cost(part),
        };
        exprs.parts([recipe]).into_iter().map(cost_of).sum()
    }

    fn keep_if_costly(&mut self, recipe: Expr, threshold: u32) -> Expr {
        let is_costly = self.em.exprs[recipe].elem != Elem::Ptr && self.cost(recipe) >= threshold;
        if is_costly { self.keep(recipe) } else { recipe }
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
        let mut operands = self.get_all(&inst.operands);
        match inst.op {
            Op::Tile(TileOp::Broadcast) => operands[0] = self.keep_if_costly(operands[0], WORTH_KEEPING_FOR_BROADCAST),
            Op::Tile(TileOp::Split) => operands[0] = self.keep_if_costly(operands[0], WORTH_KEEPING_FOR_SPLIT),
            _ => {}
        }
        let results = self.recipe_of(inst, &operands).expect("every other op has a recipe");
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
        let mut recipe = self.recipe_of(inst, &operands).expect("a load has a recipe")[0];
        self.foresee(inst, recipe);
        if volatile || !self.plan.can_defer(inst) {
            if self.em.exprs[recipe].bits != 0 && !volatile {
                self.em.note(inst.loc, Slowdown::Buffered);
            }
            recipe = self.keep(recipe);
        }
        self.bind(result, recipe);
    }

    fn store(&mut self, inst: &Inst) {
        let [pointer, value, mask] = [0, 1, 2].map(|index| self.get(inst.operands[index]));
        let to = Access {
            place: Place::Global(self.plan.origins(inst.operands[0])),
            pointer,
            mask,
            elem: self.em.exprs[value].elem,
        };
        let mut nest = Nest::store(&mut self.em.exprs, to, value);
        self.keep_overwritten(&mut nest);
        // What the kernel reads is in the cache anyway, and a release would not order a streaming store.
        nest.stores[0].may_stream =
            !self.plan.synchronises && !self.plan.derived_from(inst.operands[0]).meets(self.plan.read);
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
