//! Fits the partitions of an atomic update to the runtime's locks.

use oarlock_abi::Context;
use oarlock_ir::{Binary, Cast, Compare, Elem, Value};

use crate::emit::{Emitter, Form, Partition};
use crate::expr::Access;

/// Ends `partition` where the memory of `to` stops being contiguous and under one lock. Returns its first pointer.
pub fn confine(em: &mut Emitter, partition: &mut Partition, to: Access) -> Value {
    let (size, none) = (i64::from(to.elem.bytes()), em.count(0));
    let (start, step) = match partition.known(to.pointer) {
        Form::Affine(affine) => (affine.start, affine.step),
        Form::Uniform(start) => (*start, none),
        Form::Varying => (em.value_at(to.pointer, &partition.point), none),
    };
    let (address, last_byte) = (em.b.cast(Cast::Bitcast, start, Elem::I64), Context::LOCKED_BYTES as i64 - 1);
    let within = em.b.binary_int(Binary::And, address, last_byte);
    let (room, is_contiguous) =
        (em.b.binary_int(Binary::Xor, within, last_byte), em.b.compare_int(Compare::Eq, step, size));
    let room = em.b.select(is_contiguous, room, none);
    partition.limit(em, room, size);
    start
}
