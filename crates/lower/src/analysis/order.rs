//! The order in which a launch goes through its grid.
//!
//! A GPU runs a whole grid at once, so authors give no thought to which axis varies fastest. One thread running
//! programs in turn does best if each goes on in memory where the last one stopped.

use oarlock_ir::{Binary, Cast, Compare, Function, Inst, Op, Pointwise, TileOp, Type, Value};

use super::memory_use;

/// How much a value grows with a program id: a constant, times at most one scalar.
#[derive(Clone, Copy, PartialEq)]
struct Slope(i64, Option<Value>);

const FLAT: Option<Slope> = Some(Slope(0, None));

struct Slopes<'a> {
    kernel: &'a Function,
    definitions: Vec<Option<&'a Inst>>,
    /// For each value and axis of the grid.
    slopes: Vec<[Option<Slope>; 3]>,
    /// The scalars that a plain range is compared with, and so the likely widths of tiles.
    widths: Vec<Value>,
}

/// The axes of the grid, fastest first.
pub fn grid_order(kernel: &Function) -> [usize; 3] {
    let (mut all, mut votes, mut is_simple) = (Slopes::new(kernel), [0; 3], [false; 3]);
    kernel.body.walk(&mut |inst| {
        all.note(inst);
        if let Some(tile) = moved_tile(inst).map(|tile| kernel.ty(tile)).filter(|tile| !tile.is_scalar()) {
            let slopes = all.slopes[inst.operands[0].index()];
            (0..3).for_each(|axis| is_simple[axis] |= slopes[axis].is_some());
            let going_on = (0..3).filter(|&axis| slopes[axis].is_some_and(|slope| all.goes_on(slope, tile)));
            going_on.for_each(|axis| votes[axis] += i64::from(tile.lanes() * tile.elem.bytes()));
        }
    });
    let mut order = [0, 1, 2];
    order.sort_by_key(|&axis| -votes[axis]);
    // After the columns come the rows, whose step is one size. That of planes or heads is a product of several.
    if votes[order[0]] > 0 {
        order[1..].sort_by_key(|&axis| (-votes[axis], !is_simple[axis]));
    }
    order
}

/// For each pointer, how far it moves from one program to the next along `axis`, if that is a constant.
pub fn steps_in_bytes(kernel: &Function, axis: usize) -> Vec<Option<i64>> {
    let mut all = Slopes::new(kernel);
    kernel.body.walk(&mut |inst| all.note(inst));
    all.slopes.iter().map(|slopes| slopes[axis].filter(|slope| slope.1.is_none()).map(|slope| slope.0)).collect()
}

fn moved_tile(inst: &Inst) -> Option<Value> {
    match memory_use(&inst.op) {
        (true, _) => Some(inst.results[0]),
        (_, true) => Some(inst.operands[1]),
        _ => None,
    }
}

impl<'a> Slopes<'a> {
    fn new(kernel: &'a Function) -> Slopes<'a> {
        let slopes = vec![[FLAT; 3]; kernel.types.len()];
        Slopes { kernel, definitions: kernel.definitions(), slopes, widths: vec![] }
    }

    /// Whether a tile that moves by `slope` bytes lands next to where it was.
    fn goes_on(&self, Slope(bytes, scalar): Slope, tile: Type) -> bool {
        match scalar {
            Some(scalar) => bytes == tile.elem.bytes().into() && self.widths.contains(&scalar),
            None => 0 < bytes && bytes <= (tile.lanes() * tile.elem.bytes()).into(),
        }
    }

    /// What `value` is only a view or a widening of, and the op that made that.
    fn source(&self, value: Value) -> (Value, Option<&Op>) {
        match self.definitions[value.index()] {
            Some(inst) if is_transparent(inst) => self.source(inst.operands[0]),
            definition => (value, definition.map(|inst| &inst.op)),
        }
    }

    fn note(&mut self, inst: &Inst) {
        if inst.op == Op::Map(Pointwise::Compare(Compare::SLt))
            && self.source(inst.operands[0]).1 == Some(&TileOp::Iota.into())
        {
            self.widths.push(self.source(inst.operands[1]).0);
        }
        for result in &inst.results {
            self.slopes[result.index()] = [0, 1, 2].map(|axis| self.slope(inst, axis));
        }
    }

    fn slope(&self, inst: &Inst, axis: usize) -> Option<Slope> {
        let operands: Vec<Option<Slope>> =
            inst.operands.iter().map(|operand| self.slopes[operand.index()][axis]).collect();
        match (&inst.op, &operands[..]) {
            (Op::Tile(TileOp::ProgramId(id)), _) => Some(Slope((usize::from(*id) == axis).into(), None)),
            _ if operands.iter().all(|&operand| operand == FLAT) => FLAT,
            _ if is_transparent(inst) => operands[0],
            (Op::Map(Pointwise::AddPtr(scale)), &[pointer, offset]) => sum(pointer?, offset?, (*scale).into()),
            (Op::Map(Pointwise::Binary(op)), &[a, b]) => match op {
                Binary::Add => sum(a?, b?, 1),
                Binary::Sub => sum(a?, b?, -1),
                Binary::Mul if b == FLAT => self.product(a?, inst.operands[1]),
                Binary::Mul if a == FLAT => self.product(b?, inst.operands[0]),
                Binary::SRem | Binary::URem if b == FLAT => a,
                _ => None,
            },
            _ => None,
        }
    }

    fn product(&self, Slope(constant, scalar): Slope, factor: Value) -> Option<Slope> {
        match self.source(factor) {
            (value, Some(&Op::Const(bits))) => {
                Some(Slope(constant.checked_mul(self.kernel.ty(value).elem.signed(bits))?, scalar))
            }
            (value, _) => scalar.is_none().then_some(Slope(constant, Some(value))),
        }
    }
}

fn is_transparent(inst: &Inst) -> bool {
    matches!(
        inst.op,
        Op::Map(Pointwise::Cast(Cast::SExt | Cast::ZExt))
            | Op::Tile(TileOp::Broadcast | TileOp::Reshape | TileOp::Permute(_))
    )
}

/// `a + b * factor`.
fn sum(a: Slope, b: Slope, factor: i64) -> Option<Slope> {
    let constant = a.0.checked_add(b.0.checked_mul(factor)?)?;
    (a.0 == 0 || b.0 == 0 || a.1 == b.1).then_some(Slope(constant, a.1.or(b.1)))
}
