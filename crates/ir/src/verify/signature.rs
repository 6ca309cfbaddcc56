//! The types that each op may have.

use oarlock_abi::SiteKind;
use oarlock_scalar::Kind;

use super::{Signature, is_scalar};
use crate::Elem::{self, *};
use crate::{Atomic, Binary, Cast, Compare, LoopOp, MathFn, Native, Op, Pointwise, Shape, TileOp, Type, Unary};

pub(super) fn fits(op: &Op, own: &Signature, regions: &[Signature]) -> bool {
    let (inputs, outputs) = (&own.inputs[..], &own.outputs[..]);
    match (op, inputs, outputs, regions) {
        (Op::Const(bits), [], [ty], []) => *bits <= ty.elem.ones(),
        (Op::Map(op), _, [ty], []) => shaped(inputs, ty.shape) && pointwise(*op, &elems(inputs), ty.elem),
        (Op::If, &[condition], _, [then, otherwise]) => {
            is_scalar(condition, I1) && then.is(&[], outputs) && otherwise.is(&[], outputs)
        }
        (Op::For, &[start, end, step, ..], _, [body]) => {
            let bounds = start.is_scalar() && start.elem.is_int() && start == end && start == step;
            bounds && &inputs[3..] == outputs && body.is(&inputs[2..], outputs)
        }
        (Op::While, _, _, [head, body]) => {
            head.is(inputs, &[&[I1.into()], outputs].concat()) && body.is(outputs, inputs)
        }
        (Op::Tile(op), [_, ..], _, [region]) => tile_with_region(op, inputs, outputs, region),
        (Op::Tile(op), _, _, []) => tile(op, inputs, outputs),
        (Op::Loop(op), _, _, []) => vector(op, inputs, outputs),
        _ => false,
    }
}

fn shaped(types: &[Type], shape: Shape) -> bool {
    types.iter().all(|ty| ty.shape == shape)
}

fn elems(types: &[Type]) -> Vec<Elem> {
    types.iter().map(|ty| ty.elem).collect()
}

fn scalars(types: &[Type]) -> Vec<Type> {
    types.iter().map(|ty| ty.elem.into()).collect()
}

fn is_kind(elem: Elem, float: bool) -> bool {
    if float { elem.is_float() } else { elem.is_int() }
}

fn takes_floats(op: Binary) -> bool {
    use Binary::*;
    matches!(op, FAdd | FSub | FMul | FDiv | FMinNum | FMaxNum | FMinimum | FMaximum)
}

fn pointwise(op: Pointwise, inputs: &[Elem], result: Elem) -> bool {
    let uniform = inputs.iter().all(|&elem| elem == result);
    match (op, inputs) {
        (Pointwise::Unary(op), [_]) => {
            use Unary::*;
            uniform && is_kind(result, !matches!(op, Abs | LeadingZeros | TrailingZeros | CountOnes | ReverseBits))
        }
        (Pointwise::Binary(op), [_, _]) => uniform && is_kind(result, takes_floats(op)),
        (Pointwise::Compare(op), &[a, b]) => {
            a == b && result == I1 && a.is_float() != matches!(op, Compare::Eq | Compare::SLt | Compare::ULt)
        }
        (Pointwise::Cast(op), &[from]) => cast(op, from, result),
        (Pointwise::Math(function), _) => math(function, inputs, result),
        (Pointwise::Select, &[I1, a, b]) => a == result && b == result,
        (Pointwise::Fma | Pointwise::MulAdd, [_, _, _]) => uniform && result.is_float(),
        (Pointwise::AddPtr(_), &[Ptr, offset]) => offset.is_int() && result == Ptr,
        _ => false,
    }
}

fn math(function: MathFn, inputs: &[Elem], result: Elem) -> bool {
    let signature = function.signature();
    let float = inputs.iter().copied().find(|elem| elem.is_float()).unwrap_or(result);
    let elem = |kind: &Kind| if *kind == Kind::Float { float } else { I32 };
    float.is_float()
        && signature.operands.iter().map(elem).eq(inputs.iter().copied())
        && elem(&signature.result) == result
}

fn cast(op: Cast, from: Elem, to: Elem) -> bool {
    match op {
        Cast::Trunc => from.is_int() && to.is_int() && to.bits() < from.bits(),
        Cast::SExt | Cast::ZExt => from.is_int() && to.is_int() && to.bits() > from.bits(),
        Cast::Bitcast => from.bits() == to.bits(),
        Cast::Float | Cast::FloatTowardZero => from.is_float() && to.is_float(),
        Cast::FloatToSigned | Cast::FloatToUnsigned => from.is_float() && to.is_int(),
        Cast::SignedToFloat | Cast::UnsignedToFloat => from.is_int() && to.is_float(),
    }
}

/// Whether these are the pointers and the mask of an access to `data`.
fn lane_access(pointers: Type, mask: Type, data: Type) -> bool {
    data.elem != I1 && pointers == data.with_elem(Ptr) && mask == data.with_elem(I1)
}

/// `inputs` are the pointer and the values.
fn atomic(kind: Atomic, inputs: &[Type], outputs: &[Type]) -> bool {
    let Some((&pointer, values)) = inputs.split_first() else { return false };
    let Some(&data) = values.first().or(outputs.first()) else { return false };
    let known = match kind {
        Atomic::Update(op) => {
            use Binary::*;
            matches!(op, Add | And | Or | Xor | FAdd | SMin | SMax | UMin | UMax) && is_kind(data.elem, op == FAdd)
        }
        _ => true,
    };
    let counts = values.len() == kind.values() && outputs.len() == usize::from(kind != Atomic::Store);
    let uniform = values.iter().chain(outputs).all(|&ty| ty == data);
    known && counts && uniform && data.elem != I1 && pointer == data.with_elem(Ptr)
}

fn tile_with_region(op: &TileOp, inputs: &[Type], outputs: &[Type], region: &Signature) -> bool {
    let (shape, lane) = (inputs[0].shape, scalars(inputs));
    let combines = |axis: u8| usize::from(axis) < shape.rank() && region.is(&lane.repeat(2), &lane);
    shaped(inputs, shape)
        && match *op {
            TileOp::Reduce { axis } => {
                combines(axis) && scalars(outputs) == lane && shaped(outputs, shape.without(axis.into()))
            }
            TileOp::Scan { axis, .. } => combines(axis) && outputs == inputs,
            TileOp::ForEachLane => shaped(outputs, shape) && region.is(&lane, &scalars(outputs)),
            _ => false,
        }
}

fn joins(half: Type, whole: Type) -> bool {
    half.elem == whole.elem && whole.shape.dims() == [half.shape.dims(), vec![2]].concat()
}

fn dot(a: Type, b: Type, c: Type) -> bool {
    let shapes = match (&a.shape.dims()[..], &b.shape.dims()[..], &c.shape.dims()[..]) {
        ([m, k], rhs @ [_, n], result) => rhs == [*k, *n] && result == [*m, *n],
        ([batch, m, k], rhs @ [_, _, n], result) => rhs == [*batch, *k, *n] && result == [*batch, *m, *n],
        _ => false,
    };
    shapes && [a, b, c].iter().all(|ty| ty.elem != I1 && is_kind(ty.elem, c.elem.is_float()))
}

fn tile(op: &TileOp, inputs: &[Type], outputs: &[Type]) -> bool {
    use TileOp as T;
    match (op, inputs, outputs) {
        (T::ProgramId(axis) | T::NumPrograms(axis), [], &[ty]) => *axis < 3 && is_scalar(ty, I32),
        (T::Iota, [], &[ty]) => ty.elem == I32 && ty.shape.rank() == 1,
        (T::Broadcast, &[from], &[to]) => {
            let stretches = |axis| [1, to.shape.dim(axis)].contains(&from.shape.dim(axis));
            let rank = to.shape.rank();
            from.elem == to.elem && (from.is_scalar() || from.shape.rank() == rank && (0..rank).all(stretches))
        }
        (T::Reshape, &[from], &[to]) => from.elem == to.elem && from.lanes() == to.lanes(),
        (T::Permute(order), &[from], &[to]) => {
            let rank = from.shape.rank();
            let permutes = order.len() == rank && (0..rank as u8).all(|axis| order.contains(&axis));
            permutes
                && from.elem == to.elem
                && order.iter().map(|&axis| from.shape.dim(axis.into())).eq(to.shape.dims())
        }
        (T::Join, &[a, b], &[whole]) | (T::Split, &[whole], &[a, b]) => a == b && joins(a, whole),
        (T::Load { .. }, &[pointers, mask, other], &[ty]) => other == ty && lane_access(pointers, mask, ty),
        (T::Store, &[pointers, values, mask], []) => lane_access(pointers, mask, values),
        (T::Atomic(kind, _), [operands @ .., mask], _) => {
            atomic(*kind, operands, outputs) && *mask == operands[0].with_elem(I1)
        }
        (T::Dot, &[a, b, c], &[ty]) => c == ty && dot(a, b, c),
        (&T::Gather { axis }, &[source, indices], &[ty]) => {
            let (axis, rank) = (usize::from(axis), source.shape.rank());
            let within = |other| other == axis || indices.shape.dim(other) <= source.shape.dim(other);
            let shapes = axis < rank && indices.shape.rank() == rank && (0..rank).all(within);
            shapes && indices.elem.is_int() && ty == indices.with_elem(source.elem)
        }
        (T::Histogram, &[values, mask], &[ty]) => {
            values.elem.is_int() && mask == values.with_elem(I1) && ty.elem.is_int() && ty.shape.rank() == 1
        }
        (T::Report(kind), [mask, values @ ..], []) => {
            let described = !matches!(kind, SiteKind::Print { signed, .. } if signed.len() != values.len());
            described && mask.elem == I1 && shaped(values, mask.shape)
        }
        (T::Clock, [], &[ty]) => is_scalar(ty, I64),
        _ => false,
    }
}

fn vector(op: &LoopOp, inputs: &[Type], outputs: &[Type]) -> bool {
    use LoopOp as L;
    let access = |pointer: Type, data: Type| is_scalar(pointer, Ptr) && data.elem != I1;
    match (op, inputs, outputs) {
        (L::Lanes(lanes), [], &[ty]) => {
            lanes.len() == ty.lanes() as usize && lanes.iter().all(|&bits| bits <= ty.elem.ones())
        }
        (L::Splat, &[from], &[to]) => is_scalar(from, to.elem),
        (L::Shuffle(lanes), &[a, b], &[ty]) => {
            let picks = lanes.len() == ty.lanes() as usize && lanes.iter().all(|&lane| lane < 2 * a.lanes());
            picks && a == b && a.elem == ty.elem
        }
        (L::Reinterpret, &[from], &[to]) => {
            let plain = [from, to].iter().all(|ty| !matches!(ty.elem, I1 | Ptr));
            plain && from.lanes() * from.elem.bits() == to.lanes() * to.elem.bits()
        }
        (L::Any, &[mask], &[ty]) => mask.elem == I1 && is_scalar(ty, I1),
        (L::Buffer(_), &[arena], &[ty]) => is_scalar(arena, Ptr) && ty == arena,
        (L::Load { .. }, &[pointer], &[data]) | (L::Store | L::StreamingStore, &[pointer, data], []) => {
            access(pointer, data)
        }
        (L::MaskedLoad, &[pointer, mask, other], &[ty]) => {
            other == ty && access(pointer, ty) && mask == ty.with_elem(I1)
        }
        (L::MaskedStore, &[pointer, data, mask], []) => access(pointer, data) && mask == data.with_elem(I1),
        (L::Gather, &[pointers, mask, other], &[ty]) => other == ty && lane_access(pointers, mask, ty),
        (L::Scatter, &[pointers, data, mask], []) => lane_access(pointers, mask, data),
        (L::Prefetch { level: 1 | 2, .. }, &[pointer], []) => is_scalar(pointer, Ptr),
        (L::Atomic(Atomic::Update(Binary::FAdd), _), &[pointer, terms], &[ty]) if !ty.is_scalar() => {
            is_scalar(pointer, Ptr) && terms == ty && matches!(ty.elem, F32 | F64) && ty.lanes() * ty.elem.bytes() == 16
        }
        (L::Atomic(kind, _), _, _) => shaped(inputs, Shape::SCALAR) && atomic(*kind, inputs, outputs),
        (L::Call(_), [context, words @ ..], &[ty]) => {
            let words = words.len() <= 5 && words.iter().all(|&word| is_scalar(word, I64));
            words && is_scalar(*context, Ptr) && is_scalar(ty, I64)
        }
        (L::StopIf, &[condition], []) => is_scalar(condition, I1),
        (&L::Native(op), _, &[ty]) => shaped(inputs, ty.shape) && native(op, &elems(inputs), ty),
        _ => false,
    }
}

fn native(op: Native, inputs: &[Elem], result: Type) -> bool {
    use Native::*;
    match (op, inputs, result.elem) {
        (DotPairsBf16, [F32, I32, I32], F32) | (DotPairsI16 | DotQuadsI8, [I32, I32, I32], I32) => true,
        (Rarely, [I1], I1) => result.is_scalar(),
        (Scale, [F32, F32], F32) | (Scale, [F64, F64], F64) => true,
        (Fraction | Exponent | Mantissa | RsqrtEstimate, &[input], F32 | F64) => input == result.elem,
        (IsSubnormal, [F32], I1) | (FlushToBf16, [F32], BF16) => true,
        _ => false,
    }
}
