//! Atomic float additions whose results nobody reads. Each is a compare-and-swap, so neighbours share one.

use oarlock_ir::{Atomic, Binary, Cast, Compare, Control, Elem, LoopOp, Ordering, Type, Value};

use super::Walker;
use crate::emit::{Emitter, Point};
use crate::expr::{Access, Expr};
use crate::target::FastPath;

/// The widest compare-and-swap, which must be aligned.
const BLOCK_BYTES: u32 = 16;
/// Stands for the address of a lane that is masked off.
const NOWHERE: i64 = -1;

impl Walker<'_> {
    pub(super) fn can_add_in_blocks(&self, ty: Type) -> bool {
        let costs = &self.em.target.costs;
        self.em.target.allows(FastPath::WideAtomics)
            && costs.has_wide_swap
            && matches!(ty.elem, Elem::F32 | Elem::F64)
            && ty.lanes() * ty.elem.bytes() >= costs.smallest_wide_swap_bytes
    }

    /// Lanes are still added in order.
    pub(super) fn add_in_blocks(&mut self, ty: Type, [pointer, term, mask]: [Expr; 3], ordering: Ordering) {
        let exprs = &mut self.em.exprs;
        let (address, nowhere) = (exprs.cast(Cast::Bitcast, pointer, Elem::I64), exprs.int(Elem::I64, NOWHERE));
        let address = exprs.select(mask, address, nowhere);
        let (addresses, terms) = (self.array_for(ty.with_elem(Elem::I64)), self.array_for(ty));
        self.assign(vec![(addresses, address), (terms, term)]);
        self.flush();
        let (em, lanes, together) = (&mut *self.em, ty.lanes(), BLOCK_BYTES / ty.elem.bytes());
        em.work += u64::from(lanes) * 4;
        let zero = em.count(0);
        em.scratch.enter_loop();
        em.do_while(&[zero], |em, at| {
            let point = Point::default().with(lanes - 1, at[0]);
            let first = em.load_at(addresses, &point, 1);
            let add = |em: &mut Emitter, count: u32| {
                let (pointer, terms) = (em.b.cast(Cast::Bitcast, first, Elem::Ptr), em.load_at(terms, &point, count));
                let later = em.b.add_bytes(pointer, em.target.costs.atomic_lead_bytes);
                if count > 1 {
                    em.b.effect(LoopOp::Prefetch { level: 1, write: true }, &[later]);
                }
                em.b.op(LoopOp::Atomic(Atomic::Update(Binary::FAdd), ordering), &[pointer, terms], em.b.ty(terms));
            };
            let fits = em.b.compare_int(Compare::SLt, at[0], i64::from(lanes - together) + 1);
            let is_block = is_block(em, addresses, &point, first, ty.elem);
            let is_block = em.b.binary(Binary::And, fits, is_block);
            let taken = em.branch(is_block, |em, is_block| {
                if is_block {
                    add(em, together);
                    return vec![em.count(together)];
                }
                let is_off = em.b.compare_int(Compare::Eq, first, NOWHERE);
                let is_on = em.b.not(is_off);
                em.when(is_on, |em| add(em, 1));
                vec![em.count(1)]
            });
            let next = em.b.binary(Binary::Add, at[0], taken[0]);
            (em.b.compare_int(Compare::SLt, next, lanes.into()), vec![next])
        });
        em.scratch.leave_loop();
    }
}

/// Whether the lanes from `point` on fill an aligned block. Reading a little too far in the arena is harmless.
fn is_block(em: &mut Emitter, addresses: Access, point: &Point, first: Value, elem: Elem) -> Value {
    let together = BLOCK_BYTES / elem.bytes();
    let start = em.b.binary_int(Binary::And, first, -i64::from(BLOCK_BYTES));
    let start = em.b.splat(start, together);
    let offsets = em.b.lanes(Elem::I64, (0..together).map(|lane| (lane * elem.bytes()).into()));
    let (wanted, found) = (em.b.binary(Binary::Add, start, offsets), em.load_at(addresses, point, together));
    let same = em.b.compare(Compare::Eq, wanted, found);
    let differs = em.b.not(same);
    let any_differs = em.b.op(LoopOp::Any, &[differs], Elem::I1);
    em.b.not(any_differs)
}
