//! Counts a program's arithmetic and memory traffic in tile IR, for profiles. It has no effect on the code.

use std::collections::{HashMap, HashSet};

use oarlock_abi::{Counts, Formula, Operator};
use oarlock_ir::{Binary, Cast, Compare, Elem, Function, Inst, Op, Pointwise, Region, TileOp, Value};

/// A formula is a tree, so shared values are repeated. One value is followed through at most this many.
const MOST_STEPS: u32 = 200;
/// Larger counts are left out, since they are stored with each kernel and nest as deep as they are large.
const MOST_NODES: usize = 4000;
/// JSON readers refuse to nest much deeper.
const MOST_DEPTH: usize = 32;

pub fn count(kernel: &Function) -> Counts {
    let mut counter =
        Counter { kernel, definitions: kernel.definitions(), indices: HashSet::new(), masks: HashMap::new() };
    let mut stores = vec![];
    kernel.body.walk(&mut |inst| match inst.op {
        Op::For => _ = counter.indices.insert(inst.regions[0].args[0]),
        Op::Tile(TileOp::Store) => stores.push(inst),
        _ => {}
    });
    for store in stores {
        for dot in counter.dots_behind(store.operands[1]) {
            counter.masks.entry(dot).or_default().push(store.operands[2]);
        }
    }
    let total =
        |amount| counter.total(&kernel.body, amount).filter(|total| *total != Formula::Const(0) && is_small(total));
    Counts { flops: total(Counter::flops), bytes: total(Counter::bytes) }
}

fn is_small(formula: &Formula) -> bool {
    fn depth(formula: &Formula) -> usize {
        1 + formula.parts().iter().map(depth).max().unwrap_or(0)
    }
    let mut nodes = 0;
    let is_large = formula.any(&mut |_| {
        nodes += 1;
        nodes > MOST_NODES
    });
    !is_large && depth(formula) <= MOST_DEPTH
}

fn apply(operator: Operator, a: Formula, b: Formula) -> Formula {
    use {Formula::Const, Operator::*};
    match (operator, a, b) {
        (Add, Const(a), Const(b)) => Const(a.wrapping_add(b)),
        (Mul, Const(a), Const(b)) => Const(a.wrapping_mul(b)),
        (Add, Const(0), other) | (Add | Sub, other, Const(0)) => other,
        (_, a, b) => Formula::Apply(operator, Box::new([a, b])),
    }
}

/// Balanced, so that an unrolled loop makes no deep formula.
fn sum(mut terms: Vec<Formula>) -> Formula {
    match terms.len() {
        0 | 1 => terms.pop().unwrap_or(Formula::Const(0)),
        count => apply(Operator::Add, sum(terms.split_off(count / 2)), sum(terms)),
    }
}

/// A tile whose elements are `base`, plus their position along `axis` if there is one.
struct Ramp {
    base: Formula,
    axis: Option<usize>,
}

/// An axis, and how many leading positions along it may be active.
type Bound = (usize, Formula);

struct Counter<'a> {
    kernel: &'a Function,
    definitions: Vec<Option<&'a Inst>>,
    /// Those of `for` loops.
    indices: HashSet<Value>,
    /// The masks of the stores that each dot's result reaches.
    masks: HashMap<Value, Vec<Value>>,
}

impl Counter<'_> {
    fn total(&self, region: &Region, amount: fn(&Self, &Inst) -> Formula) -> Option<Formula> {
        let term = |inst: &Inst| {
            let inner: Vec<_> = inst.regions.iter().map(|region| self.total(region, amount)).collect::<Option<_>>()?;
            let scalar = |index: usize| Some(self.ramp(inst.operands[index], &mut MOST_STEPS.clone())?.base);
            match (&inst.op, &inner[..]) {
                _ if inner.iter().all(|total| *total == Formula::Const(0)) => Some(amount(self, inst)),
                (Op::If, [then, otherwise]) if then == otherwise => Some(then.clone()),
                (Op::If, [then, otherwise]) => {
                    Some(Formula::If(Box::new([scalar(0)?, then.clone(), otherwise.clone()])))
                }
                (Op::For, [body]) => {
                    let parts = [scalar(0)?, scalar(1)?, scalar(2)?, body.clone()];
                    Some(Formula::Sum(inst.regions[0].args[0].0, Box::new(parts)))
                }
                _ => None,
            }
        };
        let terms = region.insts.iter().map(term).filter(|term| *term != Some(Formula::Const(0)));
        terms.collect::<Option<_>>().map(sum)
    }

    fn bytes(&self, inst: &Inst) -> Formula {
        let size = |value: &Value| {
            let ty = self.kernel.ty(*value);
            i64::from(ty.lanes()) * i64::from(ty.elem.bytes())
        };
        Formula::Const(match inst.op {
            Op::Tile(TileOp::Load { .. }) => size(&inst.results[0]),
            Op::Tile(TileOp::Store) => size(&inst.operands[1]),
            Op::Tile(TileOp::Atomic(..)) => 2 * size(inst.results.first().unwrap_or(&inst.operands[1])),
            _ => 0,
        })
    }

    fn flops(&self, inst: &Inst) -> Formula {
        if inst.op != Op::Tile(TileOp::Dot) {
            return Formula::Const(0);
        }
        let (a, b, result) = (inst.operands[0], inst.operands[1], inst.results[0]);
        // The result's axes, and then the depth.
        let mut sizes = self.kernel.ty(result).shape.dims();
        let (rows, columns, depth) = (sizes.len() - 2, sizes.len() - 1, sizes.len());
        sizes.push(self.kernel.ty(a).shape.dim(columns));
        let loaded = |operand, inner| {
            let bounds = self.loaded_bounds(operand, &mut MOST_STEPS.clone());
            bounds.into_iter().map(move |(axis, bound)| (if axis == inner { depth } else { axis }, bound))
        };
        let stored = match self.masks.get(&result).map(Vec::as_slice) {
            Some(&[mask]) => self.bounds(mask, &mut MOST_STEPS.clone()),
            _ => vec![],
        };
        let mut bounds: Vec<Bound> = vec![];
        for bound in loaded(a, columns).chain(loaded(b, rows)).chain(stored) {
            if !bounds.contains(&bound) {
                bounds.push(bound);
            }
        }
        let extent = |(axis, size): (usize, u32)| {
            let along = bounds.iter().filter(|(along, _)| *along == axis);
            match along
                .fold(Formula::Const(size.into()), |least, (_, bound)| apply(Operator::Min, least, bound.clone()))
            {
                whole @ Formula::Const(_) => whole,
                least => apply(Operator::Max, least, Formula::Const(0)),
            }
        };
        sizes.into_iter().enumerate().map(extent).fold(Formula::Const(2), |a, b| apply(Operator::Mul, a, b))
    }

    /// The results of the dots that `stored` is made of, element by element.
    fn dots_behind(&self, stored: Value) -> Vec<Value> {
        let (mut dots, mut seen, mut pending) = (vec![], HashSet::new(), vec![stored]);
        while let Some(value) = pending.pop() {
            let Some(inst) = self.definitions[value.index()].filter(|_| seen.insert(value)) else { continue };
            let place = inst.results.iter().position(|&result| result == value).unwrap_or(0);
            match inst.op {
                Op::Map(_) => pending.extend(&inst.operands),
                Op::If => pending.extend(inst.regions.iter().map(|region| region.yields[place])),
                Op::For => pending.extend([inst.regions[0].yields[place], inst.operands[3 + place]]),
                Op::Tile(TileOp::Dot) => {
                    dots.push(value);
                    pending.push(inst.operands[2]);
                }
                _ => {}
            }
        }
        dots
    }

    /// The bounds on the loads that a tile is made of, element by element.
    fn loaded_bounds(&self, tile: Value, steps: &mut u32) -> Vec<Bound> {
        let Some(inst) = self.step(tile, steps) else { return vec![] };
        match inst.op {
            Op::Tile(TileOp::Load { .. }) => self.bounds(inst.operands[1], steps),
            Op::Map(_) => inst.operands.iter().flat_map(|&operand| self.loaded_bounds(operand, steps)).collect(),
            Op::Tile(TileOp::Permute(_)) => self.through_view(inst, self.loaded_bounds(inst.operands[0], steps)),
            _ => vec![],
        }
    }

    fn bounds(&self, mask: Value, steps: &mut u32) -> Vec<Bound> {
        let Some(inst) = self.step(mask, steps) else { return vec![] };
        match inst.op {
            Op::Map(Pointwise::Binary(Binary::And)) => {
                inst.operands.iter().flat_map(|&operand| self.bounds(operand, steps)).collect()
            }
            Op::Map(Pointwise::Compare(Compare::SLt | Compare::ULt)) => {
                match (self.ramp(inst.operands[0], steps), self.ramp(inst.operands[1], steps)) {
                    (Some(Ramp { base, axis: Some(axis) }), Some(Ramp { base: end, axis: None })) => {
                        vec![(axis, apply(Operator::Sub, end, base))]
                    }
                    _ => vec![],
                }
            }
            Op::Tile(TileOp::Broadcast | TileOp::Reshape | TileOp::Permute(_)) => {
                self.through_view(inst, self.bounds(inst.operands[0], steps))
            }
            _ => vec![],
        }
    }

    fn through_view(&self, view: &Inst, bounds: Vec<Bound>) -> Vec<Bound> {
        bounds.into_iter().filter_map(|(axis, bound)| Some((self.axis_after(view, axis)?, bound))).collect()
    }

    /// Where an axis of a view's operand is in its result, if it is there whole.
    fn axis_after(&self, view: &Inst, axis: usize) -> Option<usize> {
        let [from, to] = [view.operands[0], view.results[0]].map(|value| self.kernel.ty(value).shape);
        match &view.op {
            Op::Tile(TileOp::Broadcast) => (from.dim(axis) == to.dim(axis)).then_some(axis),
            Op::Tile(TileOp::Permute(order)) => order.iter().position(|&source| usize::from(source) == axis),
            _ => (0..to.rank()).find(|&other| to.axis_bits(other) == from.axis_bits(axis)),
        }
    }

    fn step(&self, value: Value, steps: &mut u32) -> Option<&Inst> {
        *steps = steps.checked_sub(1)?;
        self.definitions[value.index()]
    }

    fn ramp(&self, value: Value, steps: &mut u32) -> Option<Ramp> {
        let uniform = |base| Some(Ramp { base, axis: None });
        let elem = Some(self.kernel.ty(value).elem).filter(|elem| elem.is_int())?;
        if let Some(param) = self.kernel.body.args.iter().position(|&arg| arg == value) {
            return uniform(Formula::Param(param as u32));
        }
        if self.indices.contains(&value) {
            return uniform(Formula::Index(value.0));
        }
        let inst = self.step(value, steps)?;
        let mut operand = |index: usize| self.ramp(inst.operands[index], steps);
        match inst.op {
            Op::Const(bits) => uniform(Formula::Const(if elem == Elem::I1 { bits as i64 } else { elem.signed(bits) })),
            Op::Tile(TileOp::ProgramId(axis)) => uniform(Formula::ProgramId(axis)),
            Op::Tile(TileOp::NumPrograms(axis)) => uniform(Formula::NumPrograms(axis)),
            Op::Tile(TileOp::Iota) => Some(Ramp { base: Formula::Const(0), axis: Some(0) }),
            Op::Tile(TileOp::Broadcast | TileOp::Reshape | TileOp::Permute(_)) => match operand(0)? {
                Ramp { base, axis: Some(axis) } => Some(Ramp { base, axis: Some(self.axis_after(inst, axis)?) }),
                ramp => Some(ramp),
            },
            Op::Map(Pointwise::Cast(Cast::SExt | Cast::ZExt | Cast::Trunc)) => operand(0),
            Op::Map(Pointwise::Select) => {
                let mut scalar = |index| operand(index).filter(|ramp| ramp.axis.is_none()).map(|ramp| ramp.base);
                uniform(Formula::If(Box::new([scalar(0)?, scalar(1)?, scalar(2)?])))
            }
            Op::Map(op) => {
                let (operator, a, b) = (operator(op)?, operand(0)?, operand(1)?);
                let axis = match (operator, a.axis, b.axis) {
                    (_, None, None) => None,
                    (Operator::Add | Operator::Sub, axis, None) | (Operator::Add, None, axis) => axis,
                    _ => return None,
                };
                Some(Ramp { base: apply(operator, a.base, b.base), axis })
            }
            _ => None,
        }
    }
}

/// Sizes and indices are neither negative nor near overflow, so signs and widths make no difference.
fn operator(op: Pointwise) -> Option<Operator> {
    Some(match op {
        Pointwise::Compare(Compare::Eq) => Operator::Equal,
        Pointwise::Compare(Compare::SLt | Compare::ULt) => Operator::Less,
        Pointwise::Binary(op) => match op {
            Binary::Add => Operator::Add,
            Binary::Sub => Operator::Sub,
            Binary::Mul => Operator::Mul,
            Binary::SDiv | Binary::UDiv => Operator::Div,
            Binary::SRem | Binary::URem => Operator::Rem,
            Binary::SMin | Binary::UMin => Operator::Min,
            Binary::SMax | Binary::UMax => Operator::Max,
            Binary::And => Operator::And,
            Binary::Or => Operator::Or,
            Binary::Xor => Operator::Xor,
            Binary::Shl => Operator::Shl,
            Binary::AShr | Binary::LShr => Operator::Shr,
            _ => return None,
        },
        _ => return None,
    })
}
