//! Where a loop or branch only moves a tile of pointers or integers by scalars, passes the scalar through it
//! instead. The tile keeps its pattern, and needs no scratch.

use std::cell::Cell;

use oarlock_ir::{
    Binary, Cast, Elem, Function, Inst, Op, Pointwise, Region, Rewriter, TileOp, Type, Value, remove_dead_code, rewrite,
};

/// Pointers that advance through more nested loops than this are carried as tiles.
const MOST_ROUNDS: usize = 8;

/// Each round frees one level of nesting, from the inside out.
pub fn run(kernel: &Function) -> Function {
    let mut kernel = kernel.clone();
    for _ in 0..MOST_ROUNDS {
        let Some(next) = round(&kernel) else { break };
        kernel = next;
        remove_dead_code(&mut kernel);
    }
    kernel
}

/// `None` if there is nothing to change.
fn round(kernel: &Function) -> Option<Function> {
    let pass = Pass { kernel, definitions: kernel.definitions(), changed: Cell::new(false) };
    let rewritten = rewrite(kernel, &|rewriter, inst, operands| match inst.op {
        Op::For => pass.for_loop(rewriter, inst, operands),
        Op::While => pass.while_loop(rewriter, inst, operands),
        Op::If => pass.branch(rewriter, inst, operands),
        _ => None,
    });
    pass.changed.get().then_some(rewritten)
}

struct Pass<'a> {
    kernel: &'a Function,
    definitions: Vec<Option<&'a Inst>>,
    changed: Cell<bool>,
}

/// A tile as another one plus uniform tiles, each with its factor.
struct Moved {
    base: Value,
    moves: Vec<(Value, i64)>,
}

/// Longer chains of uniform arithmetic are not looked through.
const DEEPEST: u32 = 6;

impl Pass<'_> {
    fn is_uniform(&self, value: Value, depth: u32) -> bool {
        self.kernel.ty(value).is_scalar()
            || self.definitions[value.index()].is_some_and(|inst| {
                let keeps =
                    matches!(inst.op, Op::Const(_) | Op::Map(_) | Op::Tile(TileOp::Broadcast | TileOp::Reshape));
                keeps && depth < DEEPEST && inst.operands.iter().all(|&operand| self.is_uniform(operand, depth + 1))
            })
    }

    fn scalar(&self, rewriter: &mut Rewriter, uniform: Value) -> Value {
        let ty = self.kernel.ty(uniform);
        let Some(inst) = self.definitions[uniform.index()].filter(|_| !ty.is_scalar()) else {
            return rewriter.get(uniform);
        };
        let operands: Vec<Value> = inst.operands.iter().map(|&operand| self.scalar(rewriter, operand)).collect();
        rewriter.b.op(inst.op.clone(), &operands, ty.elem)
    }

    fn split(&self, tile: Value) -> Option<Moved> {
        let ty = self.kernel.ty(tile);
        let mut moved = Moved { base: tile, moves: vec![] };
        while let Some(Inst { op: Op::Map(op), operands, .. }) = self.definitions[moved.base.index()] {
            let (base, by, factor) = match (*op, &operands[..]) {
                (Pointwise::AddPtr(scale), &[base, by]) => (base, by, scale.into()),
                (Pointwise::Binary(Binary::Add), &[by, base]) if self.is_uniform(by, 0) => (base, by, 1),
                (Pointwise::Binary(Binary::Add), &[base, by]) => (base, by, 1),
                (Pointwise::Binary(Binary::Sub), &[base, by]) => (base, by, -1),
                _ => break,
            };
            if !self.is_uniform(by, 0) {
                break;
            }
            moved.base = base;
            moved.moves.push((by, factor));
        }
        (!ty.is_scalar() && !ty.elem.is_float()).then_some(moved)
    }

    /// Copies a region, and yields `offset` plus its moves in place of each tile that has them.
    fn yields(
        &self,
        rewriter: &mut Rewriter,
        region: &Region,
        args: &[Value],
        moved: &[Option<Moved>],
        offsets: &[Value],
    ) -> Vec<Value> {
        let mut yields = rewriter.inline(region, args);
        for ((slot, moved), &offset) in yields.iter_mut().zip(moved).zip(offsets) {
            let Some(moved) = moved else { continue };
            *slot = offset;
            for &(by, factor) in &moved.moves {
                let (by, b) = (self.scalar(rewriter, by), &mut rewriter.b);
                let by = b.cast(Cast::SExt, by, b.ty(offset).elem);
                let by = b.binary_int(Binary::Mul, by, factor);
                *slot = b.binary(Binary::Add, *slot, by);
            }
            self.changed.set(true);
        }
        yields
    }

    fn for_loop(&self, rewriter: &mut Rewriter, inst: &Inst, operands: &[Value]) -> Option<Vec<Value>> {
        let (body, initial) = (&inst.regions[0], &operands[3..]);
        let moved_from = |(&next, &arg): (&Value, &Value)| self.split(next).filter(|moved| moved.base == arg);
        let moved: Vec<Option<Moved>> = body.yields.iter().zip(&body.args[1..]).map(moved_from).collect();
        let (bases, initial) = starts(rewriter, &moved, initial);

        let types = rewriter.b.types(&[&operands[..1], &initial].concat());
        let args = rewriter.b.open(&types);
        let seen = [vec![args[0]], with_bases(rewriter, &bases, &args[1..])].concat();
        let yields = self.yields(rewriter, body, &seen, &moved, &args[1..]);
        let region = rewriter.b.close(yields);
        let results = rewriter.b.push(Op::For, &[&operands[..3], &initial].concat(), &types[1..], vec![region]);
        Some(with_bases(rewriter, &bases, &results))
    }

    fn while_loop(&self, rewriter: &mut Rewriter, inst: &Inst, initial: &[Value]) -> Option<Vec<Value>> {
        let (head, body) = (&inst.regions[0], &inst.regions[1]);
        // For each value that the head passes on unchanged, its place among the carried ones.
        let sources: Vec<Option<usize>> =
            head.yields[1..].iter().map(|value| head.args.iter().position(|arg| arg == value)).collect();
        let moved_from = |(slot, &next): (usize, &Value)| {
            self.split(next).filter(|moved| {
                body.args.iter().zip(&sources).any(|(&arg, &source)| arg == moved.base && source == Some(slot))
            })
        };
        let moved: Vec<Option<Moved>> = body.yields.iter().enumerate().map(moved_from).collect();
        let (bases, initial) = starts(rewriter, &moved, initial);
        let passed_bases: Vec<Option<Value>> = sources.iter().map(|source| bases[(*source)?]).collect();

        let carried = rewriter.b.open(&rewriter.b.types(&initial));
        let seen = with_bases(rewriter, &bases, &carried);
        let mut yields = rewriter.inline(head, &seen);
        for ((value, source), base) in yields[1..].iter_mut().zip(&sources).zip(&passed_bases) {
            *value = source.filter(|_| base.is_some()).map_or(*value, |slot| carried[slot]);
        }
        let types = rewriter.b.types(&yields[1..]);
        let new_head = rewriter.b.close(yields);

        let passed = rewriter.b.open(&types);
        let offset_of = |slot: usize| {
            sources.iter().position(|&source| source == Some(slot)).map_or(initial[slot], |at| passed[at])
        };
        let (offsets, seen) =
            (Vec::from_iter((0..initial.len()).map(offset_of)), with_bases(rewriter, &passed_bases, &passed));
        let yields = self.yields(rewriter, body, &seen, &moved, &offsets);
        let new_body = rewriter.b.close(yields);
        let results = rewriter.b.push(Op::While, &initial, &types, vec![new_head, new_body]);
        Some(with_bases(rewriter, &passed_bases, &results))
    }

    fn branch(&self, rewriter: &mut Rewriter, inst: &Inst, operands: &[Value]) -> Option<Vec<Value>> {
        let (mut moved, mut bases, mut offsets) = ([vec![], vec![]], vec![], vec![]);
        for (&then, &otherwise) in inst.regions[0].yields.iter().zip(&inst.regions[1].yields) {
            // What both arms start from is defined before the branch.
            let (then, otherwise) =
                self.split(then).zip(self.split(otherwise)).filter(|(a, b)| a.base == b.base).unzip();
            let base = then.as_ref().map(|moved| rewriter.get(moved.base));
            offsets.push(base.map_or(operands[0], |base| no_offset(rewriter, rewriter.b.ty(base))));
            bases.push(base);
            moved[0].push(then);
            moved[1].push(otherwise);
        }
        let regions = [0, 1].map(|arm| {
            rewriter.b.open(&[]);
            let yields = self.yields(rewriter, &inst.regions[arm], &[], &moved[arm], &offsets);
            rewriter.b.close(yields)
        });
        let results = rewriter.b.push(Op::If, operands, &rewriter.b.types(&regions[0].yields), regions.into());
        Some(with_bases(rewriter, &bases, &results))
    }
}

/// The base of each carried tile that only moves, and what the loop now starts from.
fn starts(rewriter: &mut Rewriter, moved: &[Option<Moved>], initial: &[Value]) -> (Vec<Option<Value>>, Vec<Value>) {
    let start = |(moved, &value): (&Option<Moved>, &Value)| match moved {
        Some(_) => (Some(value), no_offset(rewriter, rewriter.b.ty(value))),
        None => (None, value),
    };
    moved.iter().zip(initial).map(start).unzip()
}

/// A pointer's offset counts bytes.
fn no_offset(rewriter: &mut Rewriter, tile: Type) -> Value {
    rewriter.b.int(tile.elem.as_int(), 0)
}

/// Adds each offset among `values` to its base.
fn with_bases(rewriter: &mut Rewriter, bases: &[Option<Value>], values: &[Value]) -> Vec<Value> {
    let b = &mut rewriter.b;
    let add = |(base, &value): (&Option<Value>, &Value)| {
        let Some(base) = *base else { return value };
        let offset = b.op(TileOp::Broadcast, &[value], b.ty(base).with_elem(b.ty(value).elem));
        if b.ty(base).elem == Elem::Ptr { b.add_ptr(base, offset, 1) } else { b.binary(Binary::Add, base, offset) }
    };
    bases.iter().zip(values).map(add).collect()
}
