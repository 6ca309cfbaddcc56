//! Translates loads, stores and atomics.

use oarlock_ir::{Atomic, Binary, Builder, Cast, Compare, Control, Elem, Ordering, TileOp, Type, Value};

use super::tiles::mask_or_all;
use super::{Instance, Result, WRONG_OPERANDS};

/// `None` if the operation is of another kind.
pub fn translate(b: &mut Builder, instance: &Instance) -> Result<Option<Vec<Value>>> {
    Ok(Some(match instance.op.name.as_str() {
        "tt.load" => vec![load(b, instance)?],
        "tt.store" => {
            let [Some(pointers), Some(values), mask] = instance.optional()? else { return Err(WRONG_OPERANDS.into()) };
            let operands = [pointers, in_memory(b, values), mask_or_all(b, mask, pointers)];
            b.push(TileOp::Store.into(), &operands, &[], vec![])
        }
        "tt.atomic_load" => atomic(b, instance, Atomic::Load)?,
        "tt.atomic_store" => atomic(b, instance, Atomic::Store)?,
        "tt.atomic_cas" => atomic(b, instance, Atomic::CompareExchange)?,
        "tt.atomic_rmw" => {
            use Binary::*;
            let kind = match instance.op.int::<usize>("atomic_rmw_op")? {
                code @ 1..=9 => Atomic::Update([And, Or, Xor, Add, FAdd, SMax, SMin, UMax, UMin][code - 1]),
                10 => Atomic::Exchange,
                code => return Err(format!("update {code} is not supported").into()),
            };
            atomic(b, instance, kind)?
        }
        "tt.atomic_poll" => poll(b, instance)?,
        _ => return Ok(None),
    }))
}

/// A boolean takes a byte in memory.
fn in_memory(b: &mut Builder, value: Value) -> Value {
    if b.ty(value).elem == Elem::I1 { b.cast(Cast::ZExt, value, Elem::I8) } else { value }
}

fn load(b: &mut Builder, instance: &Instance) -> Result<Value> {
    let [Some(pointers), mask, other] = instance.optional()? else { return Err(WRONG_OPERANDS.into()) };
    let (ty, volatile) = (instance.ty()?, instance.op.int_or("isVolatile", 0)? != 0);
    let other = other.unwrap_or_else(|| b.constant(ty, 0));
    let (mask, other) = (mask_or_all(b, mask, pointers), in_memory(b, other));
    let loaded = b.op(TileOp::Load { volatile }, &[pointers, mask, other], b.ty(other));
    if ty.elem != Elem::I1 {
        return Ok(loaded);
    }
    let zero = b.compare_int(Compare::Eq, loaded, 0);
    Ok(b.not(zero))
}

fn ordering(instance: &Instance) -> Result<Ordering> {
    Ok(match instance.op.int::<i64>("sem")? {
        1 => Ordering::Relaxed,
        2 => Ordering::Acquire,
        3 => Ordering::Release,
        4 => Ordering::AcquireRelease,
        code => return Err(format!("ordering {code} is not supported").into()),
    })
}

fn atomic(b: &mut Builder, instance: &Instance, kind: Atomic) -> Result<Vec<Value>> {
    let Some((operands, mask @ ([] | [_]))) = instance.operands.split_at_checked(1 + kind.values()) else {
        return Err(WRONG_OPERANDS.into());
    };
    let operands = [operands, &[mask_or_all(b, mask.first().copied(), operands[0])]].concat();
    Ok(b.push(TileOp::Atomic(kind, ordering(instance)?).into(), &operands, &instance.types, vec![]))
}

/// Loads each lane until it holds the expected value, or the time that all lanes share has run out.
fn poll(b: &mut Builder, instance: &Instance) -> Result<Vec<Value>> {
    let [Some(pointers), Some(expected), timeout] = instance.optional()? else { return Err(WRONG_OPERANDS.into()) };
    let load = TileOp::Atomic(Atomic::Load, ordering(instance)?);
    let limit = timeout.map(|timeout| (b.op(TileOp::Clock, &[], Elem::I64), timeout));
    let all = mask_or_all(b, None, pointers);
    let waiting = b.do_while(&[all], |b, waiting| {
        let seen = b.op(load, &[pointers, waiting[0]], b.ty(expected));
        let arrived = b.compare(Compare::Eq, seen, expected);
        let differs = b.not(arrived);
        let waiting = b.binary(Binary::And, waiting[0], differs);
        let mut again = any(b, waiting);
        if let Some((start, timeout)) = limit {
            let now = b.op(TileOp::Clock, &[], Elem::I64);
            let elapsed = b.binary(Binary::Sub, now, start);
            let in_time = b.compare(Compare::ULt, elapsed, timeout);
            again = b.binary(Binary::And, again, in_time);
        }
        (again, vec![waiting])
    });
    Ok(vec![b.not(waiting[0])])
}

fn any(b: &mut Builder, mask: Value) -> Value {
    let (ty, flag) = (b.ty(mask), Type::from(Elem::I1));
    if ty.is_scalar() {
        return mask;
    }
    let flat = b.op(TileOp::Reshape, &[mask], Type::tile(Elem::I1, &[ty.lanes()]));
    let pair = b.open(&[flag, flag]);
    let either = b.binary(Binary::Or, pair[0], pair[1]);
    let combiner = b.close(vec![either]);
    b.push(TileOp::Reduce { axis: 0 }.into(), &[flat], &[flag], vec![combiner])[0]
}
