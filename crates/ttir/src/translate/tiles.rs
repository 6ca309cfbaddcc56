//! Translates the operations that make, rearrange or report whole tiles, and refuses those that are unknown.

use oarlock_abi::SiteKind;
use oarlock_ir::{Binary, Builder, Elem, Shape, TileOp, Type, Value};

use super::{Instance, Result, WRONG_OPERANDS, scaled_dot};
use crate::{libdevice, ptx};

pub fn translate(b: &mut Builder, instance: &Instance) -> Result<Vec<Value>> {
    let Instance { op, operands, types } = instance;
    let direct = match op.name.as_str() {
        "tt.get_program_id" => TileOp::ProgramId(op.int("axis")?),
        "tt.get_num_programs" => TileOp::NumPrograms(op.int("axis")?),
        "tt.splat" | "tt.broadcast" => TileOp::Broadcast,
        "tt.reshape" | "tt.expand_dims" | "tt.unsplat" => TileOp::Reshape,
        "tt.trans" => TileOp::Permute(op.ints("order")?),
        "tt.join" => TileOp::Join,
        "tt.dot" => TileOp::Dot,
        "tt.gather" => TileOp::Gather { axis: op.int("axis")? },
        "tt.split" => return Ok(b.push(TileOp::Split.into(), operands, types, vec![])),
        "tt.elementwise_inline_asm" => return inline_asm(b, instance),
        "tt.print" => return print(b, instance).map(|()| vec![]),
        "tt.assert" => {
            let [holds] = instance.operands()?;
            let failed = b.not(holds);
            b.effect(TileOp::Report(SiteKind::Assert { message: op.text("message")?.into() }), &[failed]);
            return Ok(vec![]);
        }
        // A program is one thread, a launch ends before the next begins, and hints may be ignored.
        "gpu.barrier" | "ttg.barrier" | "ttg.local_barrier" | "llvm.intr.assume" => return Ok(vec![]),
        "tt.grid_dependency_wait" | "tt.grid_dependency_launch_dependents" => return Ok(vec![]),
        _ => return Ok(vec![expanded(b, instance)?]),
    };
    Ok(vec![b.op(direct, operands, instance.ty()?)])
}

fn expanded(b: &mut Builder, instance: &Instance) -> Result<Value> {
    let op = instance.op;
    Ok(match op.name.as_str() {
        "tt.make_range" => {
            let lanes = b.op(TileOp::Iota, &[], instance.ty()?);
            b.binary_int(Binary::Add, lanes, op.int("start")?)
        }
        "tt.cat" => {
            let [first, second] = instance.operands()?;
            let stacked = stack(b, first, second, 0)?;
            b.op(TileOp::Reshape, &[stacked], instance.ty()?)
        }
        "tt.histogram" => {
            let [Some(values), mask] = instance.optional()? else { return Err(WRONG_OPERANDS.into()) };
            let mask = mask_or_all(b, mask, values);
            b.op(TileOp::Histogram, &[values, mask], instance.ty()?)
        }
        "tt.dot_scaled" => scaled_dot::translate(b, instance)?,
        "tt.extern_elementwise" => {
            let (symbol, operands) = (op.text("symbol")?, lane_operands(b, instance)?);
            let result = libdevice::call(b, symbol, &operands, instance.ty()?);
            result.ok_or_else(|| format!("the external function `{symbol}` is not available on the CPU"))?
        }
        _ => return Err("this operation is not supported".into()),
    })
}

/// The operands, each with the shape of the results.
fn lane_operands(b: &mut Builder, instance: &Instance) -> Result<Vec<Value>> {
    let shape = instance.types.first().map_or(Shape::SCALAR, |ty| ty.shape);
    if instance.types.iter().any(|ty| ty.shape != shape) {
        return Err("its results differ in shape".into());
    }
    Ok(instance.operands.iter().map(|&operand| broadcast(b, operand, shape)).collect())
}

fn inline_asm(b: &mut Builder, instance: &Instance) -> Result<Vec<Value>> {
    let (text, pack) = (instance.op.text("asm_string")?, instance.op.int("packed_element")?);
    let operands = lane_operands(b, instance)?;
    let constraints = instance.op.text("constraints").unwrap_or_default();
    ptx::inline_asm(b, text, constraints, pack, &operands, &instance.types).map_err(|part| {
        let words: Vec<&str> = part.split_whitespace().collect();
        format!("this inline GPU assembly cannot run on the CPU: {}", words.join(" ")).into()
    })
}

/// Values of one shape are printed side by side, and others one after another.
fn print(b: &mut Builder, instance: &Instance) -> Result<()> {
    let Instance { op, operands, .. } = instance;
    let (prefix, hex) = (op.text("prefix")?, op.int_or("hex", 0)? != 0);
    let signed: Vec<bool> = op.ints::<i64>("isSigned")?.into_iter().map(|flag| flag != 0).collect();
    if signed.len() != operands.len() {
        return Err(WRONG_OPERANDS.into());
    }
    let shapes: Vec<Shape> = operands.iter().map(|&value| b.ty(value).shape).collect();
    let mut report = |prefix: String, shape: Shape, values: &[Value], signed: Vec<bool>| {
        let all = b.int(Type { elem: Elem::I1, shape }, 1);
        b.effect(TileOp::Report(SiteKind::Print { prefix, hex, signed }), &[&[all], values].concat());
    };
    if shapes.iter().all(|&shape| shape == shapes[0]) {
        report(prefix.into(), shapes.first().copied().unwrap_or_default(), operands, signed);
    } else {
        for (index, &value) in operands.iter().enumerate() {
            report(format!("{prefix}(operand {index}) "), shapes[index], &[value], vec![signed[index]]);
        }
    }
    Ok(())
}

pub fn broadcast(b: &mut Builder, value: Value, shape: Shape) -> Value {
    b.op(TileOp::Broadcast, &[value], Type { shape, ..b.ty(value) })
}

/// A mask for the lanes of `tile`.
pub fn mask_or_all(b: &mut Builder, mask: Option<Value>, tile: Value) -> Value {
    let mask = mask.unwrap_or_else(|| b.int(Elem::I1, 1));
    broadcast(b, mask, b.ty(tile).shape)
}

pub fn tile_type(elem: Elem, dims: &[u32]) -> Result<Type> {
    Ok(Type {
        elem,
        shape: Shape::try_new(dims).ok_or_else(|| format!("it needs a tile of {dims:?}, which is too large"))?,
    })
}

pub fn reshape(b: &mut Builder, value: Value, dims: &[u32]) -> Result<Value> {
    Ok(b.op(TileOp::Reshape, &[value], tile_type(b.ty(value).elem, dims)?))
}

pub fn permute(b: &mut Builder, value: Value, order: Vec<u8>) -> Value {
    let ty = b.ty(value);
    let dims: Vec<u32> = order.iter().map(|&axis| ty.shape.dim(axis.into())).collect();
    if order.is_sorted() { value } else { b.op(TileOp::Permute(order), &[value], Type::tile(ty.elem, &dims)) }
}

/// Stacks two tiles along a new axis, which becomes `axis`.
pub fn stack(b: &mut Builder, first: Value, second: Value, axis: usize) -> Result<Value> {
    let ty = b.ty(first);
    let joined = b.op(TileOp::Join, &[first, second], tile_type(ty.elem, &[ty.shape.dims(), vec![2]].concat())?);
    let mut order: Vec<u8> = (0..ty.shape.rank() as u8).collect();
    order.insert(axis, ty.shape.rank() as u8);
    Ok(permute(b, joined, order))
}

/// Deals a tile's lanes round into `count` flat hands. `count` is a power of two, and no more than the lanes.
pub fn deal(b: &mut Builder, tile: Value, count: u32) -> Vec<Value> {
    if count == 1 {
        return vec![tile];
    }
    let ty = b.ty(tile);
    let pairs = b.op(TileOp::Reshape, &[tile], Type::tile(ty.elem, &[ty.lanes() / 2, 2]));
    let halves = b.push(TileOp::Split.into(), &[pairs], &[Type::tile(ty.elem, &[ty.lanes() / 2]); 2], vec![]);
    let (even, odd) = (deal(b, halves[0], count / 2), deal(b, halves[1], count / 2));
    even.into_iter().zip(odd).flat_map(<[Value; 2]>::from).collect()
}

/// Undoes [`deal`], giving a tile of type `ty`.
pub fn collect(b: &mut Builder, hands: &[Value], ty: Type) -> Value {
    if let [hand] = *hands {
        return hand;
    }
    let halves = [0, 1].map(|first| {
        let hands: Vec<Value> = hands[first..].iter().copied().step_by(2).collect();
        collect(b, &hands, Type::tile(ty.elem, &[ty.lanes() / 2]))
    });
    let pairs = b.op(TileOp::Join, &halves, Type::tile(ty.elem, &[ty.lanes() / 2, 2]));
    b.op(TileOp::Reshape, &[pairs], ty)
}
