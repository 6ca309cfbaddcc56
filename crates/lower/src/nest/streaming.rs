//! Stores that bypass the caches. They spare reading each line before it is written, and pay when a launch moves
//! more than the caches hold. They must cover whole, aligned lines.

use oarlock_ir::{Binary, Cast, Compare, Elem, Value};

use crate::cost::LINE_BYTES;
use crate::emit::{Emitter, Form, Partition};
use crate::schedule::{Axes, Nest};

pub fn vectors_per_line(nest: &Nest, axes: &Axes) -> u32 {
    nest.stores.iter().map(|store| LINE_BYTES / (axes.lanes * store.to.elem.bytes())).fold(1, u32::max)
}

/// Whether a partition of this length gains by streaming.
pub fn suits(em: &mut Emitter, partition: &Partition, nest: &Nest) -> Value {
    let (length, size) = (partition.length(em), nest.stores.first().map_or(1, |store| store.to.elem.bytes()));
    let bytes = em.b.binary_int(Binary::Mul, length, size.into());
    let rest = em.b.binary_int(Binary::And, bytes, i64::from(LINE_BYTES) - 1);
    let is_short = em.b.compare_int(Compare::ULt, bytes, em.target.costs.shortest_ragged_stream_bytes.into());
    let (is_whole, is_long) = (em.b.compare_int(Compare::Eq, rest, 0), em.b.not(is_short));
    em.b.binary(Binary::Or, is_whole, is_long)
}

/// If `wanted`, ends a partition that starts inside a line at that line's end. Returns whether it can stream.
pub fn align(em: &mut Emitter, partition: &mut Partition, nest: &Nest, wanted: Value) -> Option<Value> {
    let suits = suits(em, partition, nest);
    let wanted = em.b.binary(Binary::And, wanted, suits);
    let mut aligned = vec![wanted];
    for (index, store) in nest.stores.iter().enumerate() {
        let (Form::Affine(affine), bytes) = (partition.known(store.to.pointer), i64::from(store.to.elem.bytes()))
        else {
            return None;
        };
        let address = em.b.cast(Cast::Bitcast, affine.start, Elem::I64);
        let within = em.b.binary_int(Binary::And, address, i64::from(LINE_BYTES) - 1);
        aligned.push(em.b.compare_int(Compare::Eq, within, 0));
        let is_dense = em.b.compare_int(Compare::Eq, affine.step, bytes);
        aligned.push(is_dense);
        if index == 0 {
            let may_stream = em.all([wanted, is_dense]);
            let stays = em.b.not(may_stream);
            let stays = em.b.binary(Binary::Or, stays, aligned[1]);
            let (room, endless) = (em.b.binary_int(Binary::Xor, within, i64::from(LINE_BYTES) - 1), em.count(-1));
            let room = em.b.select(stays, endless, room);
            partition.limit(em, room, bytes);
        }
    }
    Some(em.all(aligned))
}
