//! Plain and atomic accesses, hints, and calls to the runtime.

use std::mem::offset_of;

use oarlock_abi::{Context, Helper, HelperFn};
use oarlock_ir::{Atomic, Binary, Elem, LoopOp, Ordering, Type};

use crate::writer::{STREAMING, Ty, Val, Writer, list};

impl Writer {
    pub fn memory_op(&mut self, op: &LoopOp, operands: &[Val], result: Option<Type>) -> Option<Vec<Val>> {
        let value = match (op, operands) {
            (LoopOp::Load { volatile: false }, [pointer]) => self.load(pointer, result?),
            (LoopOp::Load { volatile: true }, [pointer]) => {
                self.define(result?, format_args!("load volatile {}, {pointer}, align 1", Ty(result?)))
            }
            (LoopOp::MaskedLoad, [pointer, mask, other]) => self.masked_load(pointer, mask, other),
            (LoopOp::Gather, [pointers, mask, other]) => self.gather(pointers, mask, other),
            (&LoopOp::Atomic(op, ordering), [pointer, values @ ..]) if op != Atomic::Store => {
                self.atomic(op, ordering, pointer, values, result?)?
            }
            (&LoopOp::Call(helper), [context, words @ ..]) => self.call(helper, context, words),
            _ => return self.effect(op, operands).map(|()| vec![]),
        };
        Some(vec![value])
    }

    fn effect(&mut self, op: &LoopOp, operands: &[Val]) -> Option<()> {
        match (op, operands) {
            (LoopOp::Store, [pointer, value]) => self.store(pointer, value),
            (LoopOp::StreamingStore, [pointer, value]) => {
                let bytes = (value.ty.lanes() * value.ty.elem.bytes()).min(64);
                self.line(format!("store {value}, {pointer}, align {bytes}{STREAMING}"));
            }
            (LoopOp::MaskedStore, [pointer, value, mask]) => self.masked_store(pointer, value, mask),
            (LoopOp::Scatter, [pointers, values, mask]) => self.scatter(pointers, values, mask),
            (&LoopOp::Prefetch { level, write }, [pointer]) => {
                let locality = if level == 1 { 3 } else { 2 };
                self.line(format!(
                    "call void @llvm.prefetch({pointer}, i32 {}, i32 {locality}, i32 1)",
                    u8::from(write)
                ));
            }
            (&LoopOp::Atomic(Atomic::Store, ordering), [pointer, value]) => {
                let ordering = spell(false, releases(ordering));
                self.line(format!("store atomic {value}, {pointer} {ordering}, align {}", value.ty.elem.bytes()));
            }
            _ => return None,
        }
        Some(())
    }

    pub fn load(&mut self, pointer: &Val, ty: impl Into<Type>) -> Val {
        let ty = ty.into();
        self.define(ty, format_args!("load {}, {pointer}, align 1", Ty(ty)))
    }

    pub fn store(&mut self, pointer: &Val, value: &Val) {
        self.line(format!("store {value}, {pointer}, align 1"));
    }

    pub fn offset(&mut self, pointer: &Val, index: &Val, scale: u32) -> Val {
        self.define(pointer.ty, format_args!("getelementptr [{scale} x i8], {pointer}, {index}"))
    }

    fn atomic(&mut self, op: Atomic, ordering: Ordering, pointer: &Val, values: &[Val], ty: Type) -> Option<Val> {
        let (both, on_load) = (spell(acquires(ordering), releases(ordering)), spell(acquires(ordering), false));
        let align = ty.elem.bytes();
        let (name, value) = match (op, values) {
            (Atomic::Load, []) => {
                return Some(
                    self.define(ty, format_args!("load atomic {}, {pointer} {on_load}, align {align}", Ty(ty))),
                );
            }
            (Atomic::CompareExchange, [expected, new]) => {
                let bits = ty.with_elem(ty.elem.as_int());
                let [expected, new] = [expected, new].map(|value| self.bitcast(value, bits));
                let pair =
                    self.define(bits, format_args!("cmpxchg {pointer}, {expected}, {new} {both} {on_load}")).name;
                let old = self.define(bits, format_args!("extractvalue {{{}, i1}} {pair}, 0", Ty(bits)));
                return Some(self.bitcast(&old, ty));
            }
            (Atomic::Exchange, [value]) => ("xchg", value),
            (Atomic::Update(op), [value]) => (update_name(op)?, value),
            _ => return None,
        };
        Some(self.define(ty, format_args!("atomicrmw {name} {pointer}, {value} {both}")))
    }

    fn call(&mut self, helper: Helper, context: &Val, words: &[Val]) -> Val {
        let offset = offset_of!(Context, helpers) + helper as usize * size_of::<HelperFn>();
        let address = self.offset(context, &Val::constant(Elem::I64, offset as u64), 1);
        let callee = self.load(&address, Elem::Ptr).name;
        let unused = Val::constant(Elem::I64, 0);
        let words = list(words.iter().chain(std::iter::repeat(&unused)).take(5));
        let purity = if helper == Helper::Math { " willreturn memory(none)" } else { "" };
        self.define(Elem::I64, format_args!("call i64 {callee}({context}, {words}) nounwind{purity}"))
    }
}

fn acquires(ordering: Ordering) -> bool {
    matches!(ordering, Ordering::Acquire | Ordering::AcquireRelease)
}

fn releases(ordering: Ordering) -> bool {
    matches!(ordering, Ordering::Release | Ordering::AcquireRelease)
}

fn spell(acquire: bool, release: bool) -> &'static str {
    match (acquire, release) {
        (false, false) => "monotonic",
        (true, false) => "acquire",
        (false, true) => "release",
        (true, true) => "acq_rel",
    }
}

fn update_name(op: Binary) -> Option<&'static str> {
    Some(match op {
        Binary::Add => "add",
        Binary::And => "and",
        Binary::Or => "or",
        Binary::Xor => "xor",
        Binary::SMin => "min",
        Binary::SMax => "max",
        Binary::UMin => "umin",
        Binary::UMax => "umax",
        Binary::FAdd => "fadd",
        _ => return None,
    })
}
