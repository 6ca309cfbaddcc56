//! Translates `tt.dot_scaled`: both operands are decoded and scaled in `f32`, then multiplied by a plain `Dot`.

use oarlock_ir::{Binary, Builder, Cast, Compare, Elem, TileOp, Value};

use super::tiles::{broadcast, permute, reshape, stack, tile_type};
use super::{Instance, Result, WRONG_OPERANDS};

pub fn translate(b: &mut Builder, instance: &Instance) -> Result<Value> {
    let [Some(lhs), Some(rhs), Some(sum), lhs_scale, rhs_scale] = instance.optional()? else {
        return Err(WRONG_OPERANDS.into());
    };
    let (op, rank) = (instance.op, b.ty(sum).shape.rank());
    let tiles = [Some(lhs), Some(rhs), lhs_scale, rhs_scale];
    if !(2..=3).contains(&rank) || tiles.iter().flatten().any(|&tile| b.ty(tile).shape.rank() != rank) {
        return Err("its operands must all have rank 2, or all rank 3".into());
    }
    let (rows, columns) = (rank - 2, rank - 1);
    let lhs_packed = if op.int_or("lhs_k_pack", 1)? != 0 { columns } else { rows };
    let rhs_packed = if op.int_or("rhs_k_pack", 1)? != 0 { rows } else { columns };
    let mut lhs = decode(b, lhs, op.int("a_elem_type")?, lhs_packed)?;
    let mut rhs = decode(b, rhs, op.int("b_elem_type")?, rhs_packed)?;
    if let Some(scales) = lhs_scale {
        lhs = scale(b, lhs, scales, columns)?;
    }
    if let Some(scales) = rhs_scale {
        // Both tiles of scales have K as their last axis.
        let scales = permute(b, scales, if rank == 2 { vec![1, 0] } else { vec![0, 2, 1] });
        rhs = scale(b, rhs, scales, rows)?;
    }
    Ok(b.op(TileOp::Dot, &[lhs, rhs, sum], instance.ty()?))
}

fn decode(b: &mut Builder, tile: Value, format: i64, packed_axis: usize) -> Result<Value> {
    let elem = match format {
        0 => Elem::F8E4M3,
        1 => Elem::F8E5M2,
        4 => return unpack_fp4(b, tile, packed_axis),
        5 => Elem::BF16,
        6 => Elem::F16,
        _ => return Err(format!("operand format {format} is not supported").into()),
    };
    let floats = b.cast(Cast::Bitcast, tile, elem);
    Ok(b.cast(Cast::Float, floats, Elem::F32))
}

/// Each byte holds two neighbours along `axis`, the first in its low half.
fn unpack_fp4(b: &mut Builder, bytes: Value, axis: usize) -> Result<Value> {
    let low = b.cast(Cast::ZExt, bytes, Elem::I32);
    let high = b.binary_int(Binary::LShr, low, 4);
    let (low, high) = (decode_e2m1(b, low), decode_e2m1(b, high));
    let pairs = stack(b, low, high, axis + 1)?;
    let mut dims = b.ty(bytes).shape.dims();
    dims[axis] *= 2;
    reshape(b, pairs, &dims)
}

/// Reads the low four bits: a sign, and a code for 0, 0.5, 1, 1.5, 2, 3, 4 or 6.
fn decode_e2m1(b: &mut Builder, nibble: Value) -> Value {
    const HALF: i64 = 0x3f00_0000;
    let code = b.binary_int(Binary::And, nibble, 7);
    let shifted = b.binary_int(Binary::Shl, code, 22);
    let (normal, subnormal) = (b.binary_int(Binary::Add, shifted, HALF), b.binary_int(Binary::Mul, code, HALF));
    let is_subnormal = b.compare_int(Compare::ULt, code, 2);
    let magnitude = b.select(is_subnormal, subnormal, normal);
    let sign = b.binary_int(Binary::And, nibble, 8);
    let sign = b.binary_int(Binary::Shl, sign, 28);
    let bits = b.binary(Binary::Or, sign, magnitude);
    b.cast(Cast::Bitcast, bits, Elem::F32)
}

/// A byte `e` stands for `2^(e - 127)`, and 255 for NaN.
fn decode_e8m0(b: &mut Builder, bytes: Value) -> Value {
    let exponent = b.cast(Cast::ZExt, bytes, Elem::I32);
    let bits = b.binary_int(Binary::Shl, exponent, 23);
    let bits = b.binary_int(Binary::UMax, bits, 1 << 22);
    let (is_nan, nan) = (b.compare_int(Compare::Eq, exponent, 255), b.constant(b.ty(bits), f32::NAN.to_bits().into()));
    let bits = b.select(is_nan, nan, bits);
    b.cast(Cast::Bitcast, bits, Elem::F32)
}

/// Each scale covers a run of neighbours along `axis`.
fn scale(b: &mut Builder, tile: Value, scales: Value, axis: usize) -> Result<Value> {
    let scales =
        if b.ty(scales).elem.is_int() { decode_e8m0(b, scales) } else { b.cast(Cast::Float, scales, Elem::F32) };
    let (shape, scale_shape) = (b.ty(tile).shape, b.ty(scales).shape);
    if shape.without(axis) != scale_shape.without(axis) || shape.dim(axis) < scale_shape.dim(axis) {
        return Err(format!("scales of shape {scale_shape:?} do not fit an operand of shape {shape:?}").into());
    }
    let mut dims = scale_shape.dims();
    dims.insert(axis + 1, 1);
    let scales = reshape(b, scales, &dims)?;
    dims[axis + 1] = shape.dim(axis) / scale_shape.dim(axis);
    let scales = broadcast(b, scales, tile_type(Elem::F32, &dims)?.shape);
    let scales = reshape(b, scales, &shape.dims())?;
    Ok(b.binary(Binary::FMul, tile, scales))
}
