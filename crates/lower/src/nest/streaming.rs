//! Stores that bypass the caches. They spare reading each line before it is written, and pay when a launch moves
//! more than the caches hold. They must cover whole, aligned lines.

use oarlock_ir::{Binary, Cast, Compare, Elem, Value};

use super::run::Form;
use super::{Axes, Nest, Run, Stride};
use crate::bits;
use crate::emitter::Emitter;
use crate::expr::Exprs;
use crate::prefetch::LINE_BYTES;

/// Shorter rows have too few whole lines.
const SHORTEST_ROW_BYTES: u32 = 4 * LINE_BYTES;
/// A shorter run streams only if it is whole lines, since its ends would go through the caches.
const SHORTEST_RAGGED_BYTES: u32 = 16 * LINE_BYTES;

/// Reductions rule it out: their order of summing would come to depend on addresses.
pub fn is_possible(exprs: &Exprs, nest: &Nest, axes: &Axes) -> bool {
    let suits = |store: &super::Store| {
        let bytes = store.to.elem.bytes();
        store.may_stream
            && matches!(exprs.stride(store.to, axes.row), Stride::Known(1) | Stride::Runtime)
            && bits::size(axes.row) * bytes >= SHORTEST_ROW_BYTES
            && axes.lanes * bytes >= 16
    };
    nest.reductions.is_empty() && axes.minor.is_empty() && nest.stores.iter().all(suits)
}

pub fn vectors_per_line(nest: &Nest, axes: &Axes) -> u32 {
    nest.stores.iter().map(|store| LINE_BYTES / (axes.lanes * store.to.elem.bytes())).fold(1, u32::max)
}

/// Whether a run of this length gains by streaming.
pub fn suits(em: &mut Emitter, run: &Run, nest: &Nest) -> Value {
    let (length, size) = (run.length(em), nest.stores.first().map_or(1, |store| store.to.elem.bytes()));
    let bytes = em.b.binary_int(Binary::Mul, length, size.into());
    let rest = em.b.binary_int(Binary::And, bytes, i64::from(LINE_BYTES) - 1);
    let is_short = em.b.compare_int(Compare::ULt, bytes, SHORTEST_RAGGED_BYTES.into());
    let (is_whole, is_long) = (em.b.compare_int(Compare::Eq, rest, 0), em.b.not(is_short));
    em.b.binary(Binary::Or, is_whole, is_long)
}

/// If `wanted`, ends a run that starts inside a line at that line's end. Returns whether this run can stream.
pub fn align(em: &mut Emitter, run: &mut Run, nest: &Nest, wanted: Value) -> Option<Value> {
    let suits = suits(em, run, nest);
    let wanted = em.b.binary(Binary::And, wanted, suits);
    let mut aligned = vec![wanted];
    for (index, store) in nest.stores.iter().enumerate() {
        let (Form::Linear(line), bytes) = (run.known(store.to.pointer), i64::from(store.to.elem.bytes())) else {
            return None;
        };
        let address = em.b.cast(Cast::Bitcast, line.start, Elem::I64);
        let within = em.b.binary_int(Binary::And, address, i64::from(LINE_BYTES) - 1);
        aligned.push(em.b.compare_int(Compare::Eq, within, 0));
        let is_dense = em.b.compare_int(Compare::Eq, line.step, bytes);
        aligned.push(is_dense);
        if index == 0 {
            let may_stream = em.all([wanted, is_dense]);
            let stays = em.b.not(may_stream);
            let stays = em.b.binary(Binary::Or, stays, aligned[1]);
            let (room, endless) = (em.b.binary_int(Binary::Xor, within, i64::from(LINE_BYTES) - 1), em.count(-1));
            let room = em.b.select(stays, endless, room);
            run.limit(em, room, bytes);
        }
    }
    Some(em.all(aligned))
}
