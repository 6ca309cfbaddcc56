//! The state that all loop generators share.

mod batch;
mod combining;
mod locks;
mod partition;
mod scratch;

use oarlock_abi::{Helper, Site, SiteKind};
use oarlock_ir::{Binary, Builder, Cast, Compare, Elem, Loc, LoopOp, Native, Type, Value};
use rustc_hash::FxHashMap;

pub use self::batch::{Batch, Progress};
pub use self::combining::CombiningCache;
pub use self::partition::{Affine, Form, Partition, Point};
use self::scratch::Scratch;
use crate::analysis::Origins;
use crate::bits::{self, BitMap, Bits};
use crate::expr::{Access, Buffer, Combiner, Expr, Exprs, Node, Place};
use crate::notes::{Decision, Slowdown};
use crate::schedule::PrefetchPlan;
use crate::target::Target;

/// What the entry point is given, and the fields that it reads from its [`oarlock_abi::Context`].
#[derive(Clone, Copy)]
pub struct Environment {
    pub context: Value,
    pub arena: Value,
    pub streaming: Value,
    pub cache_bytes: Value,
    pub zeros: Value,
    pub locks: Value,
}

/// Where the kernel's loops keep the tiles that they carry.
pub struct CarriedTiles {
    pub arena: Value,
    /// By the index of the emitted loop.
    pub loops: FxHashMap<Value, Vec<Buffer>>,
}

pub struct Emitter {
    pub b: Builder,
    pub exprs: Exprs,
    pub scratch: Scratch,
    pub carried: CarriedTiles,
    pub target: Target,
    pub env: Environment,
    /// What the launch may write.
    pub written: Origins,
    pub prefetch_plan: PrefetchPlan,
    /// How many operands of dots cache their panels so far.
    pub panel_caches: usize,
    /// The buffers that must be zeroed at the start of a launch, with their sizes in words…
    pub launch_states: Vec<(Buffer, u32)>,
    /// …and at each call of the entry point.
    pub call_states: Vec<(Buffer, u32)>,
    /// To be drained when a thread leaves the launch.
    pub combining_caches: Vec<CombiningCache>,
    pub takes_locks: bool,
    pub sites: Vec<Site>,
    report_guards: bool,
    pub slowdowns: Vec<(Loc, Slowdown)>,
    pub decisions: Vec<Decision>,
    /// See [`oarlock_abi::KernelInfo::work`].
    pub work: u64,
}

impl AsMut<Builder> for Emitter {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.b
    }
}

impl Emitter {
    pub fn new(
        b: Builder,
        target: Target,
        env: Environment,
        written: Origins,
        prefetch_plan: PrefetchPlan,
        report_guards: bool,
    ) -> Emitter {
        Emitter {
            b,
            exprs: Exprs::default(),
            scratch: Scratch::default(),
            carried: CarriedTiles { arena: env.arena, loops: FxHashMap::default() },
            target,
            env,
            written,
            prefetch_plan,
            panel_caches: 0,
            launch_states: vec![],
            call_states: vec![],
            combining_caches: vec![],
            takes_locks: false,
            sites: vec![],
            report_guards,
            slowdowns: vec![],
            decisions: vec![],
            work: 0,
        }
    }

    pub fn at(&mut self, loc: Loc) {
        (self.b.loc, self.exprs.loc) = (loc, loc);
    }

    /// An `I64`, the type of every loop counter.
    pub fn count(&mut self, value: impl Into<i64>) -> Value {
        self.b.int(Elem::I64, value.into())
    }

    /// The bounds of a loop over `0..end`.
    pub fn up_to(&mut self, end: impl Into<i64>, step: u32) -> [Value; 3] {
        [self.count(0), self.count(end), self.count(step)]
    }

    pub fn all(&mut self, conditions: impl IntoIterator<Item = Value>) -> Value {
        let (always, mut conditions) = (self.b.int(Elem::I1, 1), Vec::from_iter(conditions));
        conditions.sort();
        conditions.dedup();
        conditions.into_iter().fold(always, |all, condition| self.b.binary(Binary::And, all, condition))
    }

    /// The same condition, with a hint that it seldom holds.
    pub fn rarely(&mut self, condition: Value) -> Value {
        match self.b.bits_of(condition) {
            Some(_) => condition,
            None => self.b.op(LoopOp::Native(Native::Rarely), &[condition], Elem::I1),
        }
    }

    pub fn combine(&mut self, combiner: &Combiner, left: &[Value], right: &[Value]) -> Vec<Value> {
        combiner.on_vectors(&self.exprs, &mut self.b, left, right)
    }

    /// A scalar of the loop IR as an expression.
    pub fn lift(&mut self, value: Value) -> Expr {
        let node = self.b.bits_of(value).map_or(Node::Scalar(value), Node::Const);
        self.exprs.leaf(node, self.b.ty(value).elem)
    }

    pub fn allocate(&mut self, bytes: u64) -> Buffer {
        self.scratch.allocate(bytes, self.b.loc)
    }

    pub fn address(&mut self, buffer: Buffer) -> Value {
        self.scratch.touch(buffer);
        self.b.op(LoopOp::Buffer(buffer.0), &[self.env.arena], Elem::Ptr)
    }

    /// The addresses of some words that last from program to program. At first they hold anything.
    pub fn cells(&mut self, words: u32) -> Vec<Value> {
        let buffer = self.allocate(8 * u64::from(words));
        self.scratch.outlive_program(buffer);
        let first = self.address(buffer);
        (0..words).map(|word| self.b.add_bytes(first, (8 * word).into())).collect()
    }

    /// Words that last from program to program, and are 0 when a thread joins a launch.
    pub fn launch_state(&mut self, words: u32) -> Buffer {
        let buffer = self.allocate(8 * u64::from(words));
        self.scratch.outlive_program(buffer);
        self.launch_states.push((buffer, words));
        buffer
    }

    /// Words that last from program to program, and are 0 at the start of each range of programs.
    pub fn call_state(&mut self, words: u32) -> Buffer {
        let buffer = self.allocate(8 * u64::from(words));
        self.scratch.outlive_program(buffer);
        self.call_states.push((buffer, words));
        buffer
    }

    /// A new dense array with an element for each position of `order`, whose first set varies fastest.
    pub fn array(&mut self, elem: Elem, order: &[Bits]) -> Access {
        let layout = BitMap::packing(order);
        let buffer = self.allocate(u64::from(bits::size(layout.sources())) * u64::from(elem.bytes()));
        let index = self.exprs.leaf(Node::Index(layout), Elem::I64);
        self.element(buffer, elem, index)
    }

    /// The elements of `buffer` that `index` picks.
    pub fn element(&mut self, buffer: Buffer, elem: Elem, index: Expr) -> Access {
        let base = self.exprs.leaf(Node::Base(buffer), Elem::Ptr);
        let pointer = self.exprs.add_ptr(base, index, elem.bytes());
        Access { place: Place::Scratch(buffer), pointer, mask: self.exprs.truth(true), elem }
    }

    /// Loads a scalar or a contiguous vector from an array.
    pub fn load_at(&mut self, array: Access, point: &Point, lanes: u32) -> Value {
        let pointer = self.value_at(array.pointer, point);
        let stored =
            self.b.load(pointer, Type::vector(if array.elem == Elem::I1 { Elem::I8 } else { array.elem }, lanes));
        self.b.cast(Cast::Trunc, stored, array.elem)
    }

    /// Stores a scalar or a contiguous vector into an array.
    pub fn store_at(&mut self, array: Access, point: &Point, value: Value) {
        let value = if array.elem == Elem::I1 { self.b.cast(Cast::ZExt, value, Elem::I8) } else { value };
        let pointer = self.value_at(array.pointer, point);
        self.b.store(pointer, value);
    }

    /// A mask of the positions along `axis` below `extent`, rounded up to a multiple of `granule`.
    pub fn below(&mut self, axis: Bits, extent: Value, granule: u32) -> Expr {
        let extent = self.b.binary_int(Binary::Add, extent, i64::from(granule) - 1);
        let extent = self.b.binary_int(Binary::And, extent, -i64::from(granule));
        if granule >= bits::size(axis) || self.b.int_of(extent) >= Some(bits::size(axis).into()) {
            return self.exprs.truth(true);
        }
        let (position, extent) = (self.exprs.position(axis), self.lift(extent));
        self.exprs.compare(Compare::SLt, position, extent)
    }

    /// Returns the site's number.
    pub fn add_site(&mut self, kind: SiteKind, loc: Loc, shape: Vec<u32>, values: Vec<Elem>) -> Value {
        let current = std::mem::replace(&mut self.b.loc, loc);
        self.sites.push(Site { kind, location: self.b.location().clone(), shape, values });
        self.b.loc = current;
        self.count(self.sites.len() as u32 - 1)
    }

    /// Marks the path that is taken when an access turns out not to be contiguous.
    pub fn guard_failed(&mut self, loc: Loc) {
        self.note(loc, Slowdown::StrideGuard);
        if self.report_guards {
            let site = self.add_site(SiteKind::FailedGuard, loc, vec![], vec![]);
            self.b.op(LoopOp::Call(Helper::Report), &[self.env.context, site], Elem::I64);
        }
    }

    /// Records a schedule, for `oarlock explain`.
    pub fn decided(&mut self, loc: Loc, text: String) {
        let current = std::mem::replace(&mut self.b.loc, loc);
        let decision = Decision { location: self.b.location().clone(), text };
        self.b.loc = current;
        if !self.decisions.contains(&decision) {
            self.decisions.push(decision);
        }
    }

    pub fn note(&mut self, loc: Loc, slowdown: Slowdown) {
        if !self.slowdowns.contains(&(loc, slowdown)) {
            self.slowdowns.push((loc, slowdown));
        }
    }
}
