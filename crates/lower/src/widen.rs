//! Rewrites a kernel so that one program does the work of several neighbours.

use oarlock_ir::{
    Binary, Builder, Cast, Compare, Elem, Function, Inst, Op, Region, Rewriter, TileOp, Type, Value, remove_dead_code,
};

use crate::analysis::memory_use;
use crate::schedule::Merge;

/// The new kernel has one more parameter: how many programs to do, from its own on. The tiles' rest is masked off.
pub fn widen(kernel: &Function, merge: &Merge) -> Function {
    let rule = |rewriter: &mut Rewriter, inst: &Inst, operands: &[Value]| {
        Pass { kernel, merge }.inst(rewriter, inst, operands)
    };
    let mut rewriter = Rewriter::new(kernel, &rule);
    rewriter.b.param("programs", Elem::I32);
    rewriter.copy_insts(&kernel.body.insts);
    let mut widened = rewriter.b.finish();
    remove_dead_code(&mut widened);
    widened
}

struct Pass<'a> {
    kernel: &'a Function,
    merge: &'a Merge<'a>,
}

impl Pass<'_> {
    fn widened(&self, ty: Type, axis: usize) -> Type {
        let mut dims = ty.shape.dims();
        dims[axis] = self.merge.widths.block * self.merge.programs;
        Type::tile(ty.elem, &dims)
    }

    fn new_type(&self, old: Value) -> Type {
        let ty = self.kernel.ty(old);
        self.merge.widths.axis_of(old).map_or(ty, |axis| self.widened(ty, axis))
    }

    /// A tile that is the same for all the programs is repeated for each.
    fn fit(&self, b: &mut Builder, value: Value, axis: Option<usize>) -> Value {
        let ty = b.ty(value);
        let Some(axis) = axis.filter(|&axis| self.widened(ty, axis) != ty) else { return value };
        let inner = 1 << ty.shape.axis_bits(axis).end;
        let shaped = |copies: u32| Type::tile(ty.elem, &[ty.lanes() / inner, copies, inner]);
        let single = b.op(TileOp::Reshape, &[value], shaped(1));
        let copies = b.op(TileOp::Broadcast, &[single], shaped(self.merge.programs));
        b.op(TileOp::Reshape, &[copies], self.widened(ty, axis))
    }

    fn range(&self, b: &mut Builder) -> Value {
        b.op(TileOp::Iota, &[], Type::tile(Elem::I32, &[self.merge.widths.block * self.merge.programs]))
    }

    /// Lays a one-dimensional tile along `axis` of a tile like `ty`.
    fn spread(&self, b: &mut Builder, line: Value, axis: usize, ty: Type) -> Value {
        let elem = b.ty(line).elem;
        let laid = b.op(TileOp::Reshape, &[line], self.widened(Type::tile(elem, &vec![1; ty.shape.rank()]), axis));
        b.op(TileOp::Broadcast, &[laid], ty.with_elem(elem))
    }

    /// The positions that belong to programs which are to be done.
    fn inside(&self, b: &mut Builder) -> Value {
        let (range, programs) = (self.range(b), b.params()[self.kernel.body.args.len()]);
        let end = b.binary_int(Binary::Mul, programs, self.merge.widths.block.into());
        let end = b.op(TileOp::Broadcast, &[end], b.ty(range));
        b.compare(Compare::SLt, range, end)
    }

    fn inst(&self, rewriter: &mut Rewriter, inst: &Inst, operands: &[Value]) -> Option<Vec<Value>> {
        let (widths, mut operands) = (&self.merge.widths, operands.to_vec());
        let types = Vec::from_iter(inst.results.iter().map(|&old| self.new_type(old)));
        let own_axis = inst.operands.iter().chain(&inst.results).find_map(|&old| widths.axis_of(old));
        let (b, axis) = (&mut rewriter.b, own_axis?);
        let fitted = match inst.op {
            Op::If | Op::For => {
                let initial = operands.iter_mut().skip(3).zip(&inst.results);
                initial.for_each(|(value, &result)| *value = self.fit(b, *value, widths.axis_of(result)));
                &mut []
            }
            Op::Tile(TileOp::Dot) => &mut operands[1..],
            _ => &mut operands[..],
        };
        fitted.iter_mut().for_each(|value| *value = self.fit(b, *value, own_axis));
        if let Some(start) = widths.start_in(inst) {
            let range = self.range(b);
            let range = b.resize(Cast::SExt, range, types[0].elem);
            operands[1 - start] = self.spread(b, range, axis, types[0]);
        }
        if let Some(mask) = match memory_use(&inst.op) {
            (_, true) => Some(2),
            (reads, _) => reads.then_some(1),
        } {
            let inside = self.inside(b);
            let inside = self.spread(b, inside, axis, b.ty(operands[mask]));
            operands[mask] = b.binary(Binary::And, operands[mask], inside);
        }
        if let ([ty], []) = (&types[..], &inst.regions[..]) {
            return Some(vec![b.op(inst.op.clone(), &operands, *ty)]);
        }
        let regions = inst.regions.iter().map(|region| self.region(rewriter, inst, region)).collect();
        Some(rewriter.b.push(inst.op.clone(), &operands, &types, regions))
    }

    fn region(&self, rewriter: &mut Rewriter, owner: &Inst, region: &Region) -> Region {
        let args = rewriter.b.open(&Vec::from_iter(region.args.iter().map(|&old| self.new_type(old))));
        let mut yields = rewriter.inline(region, &args);
        if matches!(owner.op, Op::If | Op::For) {
            for (value, &result) in yields.iter_mut().zip(&owner.results) {
                *value = self.fit(&mut rewriter.b, *value, self.merge.widths.axis_of(result));
            }
        }
        rewriter.b.close(yields)
    }
}
