//! One iteration of a vector loop: the values of expressions in its lanes.

use oarlock_ir::{Binary, Cast, Compare, Elem, Type, Value};
use rustc_hash::FxHashMap;

use crate::emit::{Affine, Emitter, Form, Partition};
use crate::expr::{Expr, Node};

/// What a guard around the loop has established.
#[derive(Default)]
pub struct Assumed {
    pub true_masks: Vec<Expr>,
    /// Pointers that step by one element.
    pub contiguous: Vec<Expr>,
    /// Loads that need no mask, each with its address at the start of the partition.
    pub redirected: Vec<(Expr, Value)>,
    /// Whether the stores are aligned, and should bypass the caches.
    pub streams: bool,
    /// Reads whose vectors, from the start of the row, are loaded already.
    pub hoisted: Vec<(Expr, Vec<Value>)>,
}

#[derive(Clone)]
pub struct Step<'a> {
    pub(super) partition: &'a Partition<'a>,
    /// How far into the partition the first lane is.
    pub(super) offset: Value,
    /// Those of the partition's axes, or a multiple.
    pub(super) lanes: u32,
    /// How many positions from the first lane on are still inside the partition, unless all are.
    pub(super) inside: Option<Value>,
    pub(super) assumed: Option<&'a Assumed>,
    values: FxHashMap<Expr, Value>,
}

impl<'a> Step<'a> {
    pub fn new(partition: &'a Partition<'a>, offset: Value) -> Step<'a> {
        Step {
            partition,
            offset,
            lanes: partition.axes.lanes,
            inside: None,
            assumed: None,
            values: FxHashMap::default(),
        }
    }

    pub fn value(&mut self, em: &mut Emitter, expr: Expr) -> Value {
        if let Some(&value) = self.values.get(&expr) {
            return value;
        }
        let ty = Type::vector(em.exprs[expr].elem, self.lanes);
        let value = match (self.partition.known(expr), em.exprs[expr].node) {
            _ if self.is_assumed(em, expr) => em.b.int(ty, 1),
            _ if let Some(hoisted) = self.hoisted(em, expr) => hoisted,
            (Form::Uniform(value), _) => em.b.splat(*value, ty.lanes()),
            (Form::Affine(affine), _) => self.affine(em, affine),
            (_, Node::Map(op)) => {
                let args: Vec<Value> = em.exprs[expr].args.clone().into_iter().map(|arg| self.value(em, arg)).collect();
                em.b.op(op, &args, ty)
            }
            _ => self.load(em, expr),
        };
        self.values.insert(expr, value);
        value
    }

    fn hoisted(&self, em: &Emitter, read: Expr) -> Option<Value> {
        let (_, vectors) = self.assumed?.hoisted.iter().find(|(hoisted, _)| *hoisted == read)?;
        Some(vectors[(em.b.bits_of(self.offset)? / u64::from(self.lanes)) as usize])
    }

    fn is_assumed(&self, em: &mut Emitter, expr: Expr) -> bool {
        let Some(assumed) = self.assumed.filter(|_| em.exprs[expr].elem == Elem::I1) else { return false };
        em.exprs.conjuncts(expr).iter().all(|conjunct| assumed.true_masks.contains(conjunct))
    }

    /// The mask of a vector's first `count` positions.
    pub(super) fn lanes_before(&self, em: &mut Emitter, count: Value) -> Value {
        let (lanes, minor_lanes) = (self.lanes, self.partition.axes.minor_lanes());
        let count = em.b.cast(Cast::Trunc, count, Elem::I32);
        let count = em.b.splat(count, lanes);
        let positions = em.b.lanes(Elem::I32, (0..lanes).map(|lane| (lane / minor_lanes).into()));
        em.b.compare(Compare::SLt, positions, count)
    }

    fn affine(&self, em: &mut Emitter, affine: &Affine) -> Value {
        let (lanes, minor_lanes) = (self.lanes, self.partition.axes.minor_lanes());
        let elem = em.b.ty(affine.step).elem;
        let positions = em.b.lanes(elem, (0..lanes).map(|lane| (lane / minor_lanes).into()));
        let minor = em.b.lanes(elem, (0..lanes).map(|lane| affine.minor[(lane % minor_lanes) as usize]));
        let step = em.b.splat(affine.step, lanes);
        let spread = em.b.binary(Binary::Mul, positions, step);
        let spread = em.b.binary(Binary::Add, spread, minor);
        let first = affine.at(em, self.offset);
        let first = em.b.splat(first, lanes);
        add(em, first, spread)
    }
}

fn add(em: &mut Emitter, base: Value, offset: Value) -> Value {
    if em.b.ty(base).elem == Elem::Ptr { em.b.add_ptr(base, offset, 1) } else { em.b.binary(Binary::Add, base, offset) }
}

/// The parts of a mask that are constant along the partition.
pub fn uniform_conjuncts(em: &mut Emitter, partition: &Partition, mask: Expr) -> Vec<(Expr, Value)> {
    em.exprs.conjuncts(mask).into_iter().filter_map(|part| Some((part, partition.uniform(part)?))).collect()
}
