//! Takes the runtime's striped locks; see [`Context::locks`]. No code holds two at once, so none can deadlock.

use oarlock_abi::{Context, Helper, Polling};
use oarlock_ir::{Atomic, Binary, Cast, Compare, Control, Elem, LoopOp, Ordering, Value};

use super::Emitter;

impl Emitter {
    /// Whether this launch has the locks.
    pub fn has_locks(&mut self) -> Value {
        self.takes_locks = true;
        let address = self.b.cast(Cast::Bitcast, self.env.locks, Elem::I64);
        let has_none = self.b.compare_int(Compare::Eq, address, 0);
        let has_none = self.rarely(has_none);
        self.b.not(has_none)
    }

    /// By the hardware's atomics.
    pub fn update_atomically(&mut self, op: Binary, pointer: Value, term: Value) {
        self.b.op(LoopOp::Atomic(Atomic::Update(op), Ordering::AcquireRelease), &[pointer, term], self.b.ty(term));
    }

    /// Runs `body` under the lock of `address`, which is an `I64`.
    pub fn locked<T>(&mut self, address: Value, body: impl FnOnce(&mut Emitter) -> T) -> T {
        let page = self.b.binary_int(Binary::LShr, address, Context::LOCKED_BYTES.ilog2().into());
        let number = self.b.binary_int(Binary::And, page, Context::LOCKS as i64 - 1);
        let lock = self.b.add_ptr(self.env.locks, number, Context::LOCK_BYTES as u32);
        let [free, taken] = [0, 1].map(|state| self.b.int(Elem::I32, state));
        let is_taken = |em: &mut Emitter, atomic: Atomic, ordering: Ordering, operands: &[Value]| {
            let state = em.b.op(LoopOp::Atomic(atomic, ordering), operands, Elem::I32);
            em.b.compare(Compare::Eq, state, taken)
        };
        self.do_while(&[], |em, _| {
            let failed = is_taken(em, Atomic::Exchange, Ordering::Acquire, &[lock, taken]);
            let failed = em.rarely(failed);
            em.when(failed, |em| {
                // Reading leaves the line with its holder. That is sure to let go, so the helper's answer is ignored.
                em.do_while(&[], |em, _| {
                    let words = [em.env.context, em.count(Polling::WhileWorking as i64), em.count(1)];
                    em.b.op(LoopOp::Call(Helper::Wait), &words, Elem::I64);
                    (is_taken(em, Atomic::Load, Ordering::Relaxed, &[lock]), vec![])
                });
            });
            (failed, vec![])
        });
        let result = body(self);
        self.b.effect(LoopOp::Atomic(Atomic::Store, Ordering::Release), &[lock, free]);
        result
    }
}
