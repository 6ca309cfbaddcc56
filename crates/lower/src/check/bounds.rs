//! Accesses outside their storage, and 32-bit offsets that wrap.

use oarlock_abi::SiteKind;
use oarlock_ir::{Binary, Builder, Cast, Compare, Control, Elem, Op, Pointwise, Rewriter, TileOp, Value};
use rustc_hash::FxHashMap;

use super::access::Access;
use crate::analysis::Analysis;

/// A wrapped offset is wrong by at least this many bytes.
const WRAP_BYTES: i64 = 1 << 32;

/// `meant` is from [`unwrapped`].
pub fn check(b: &mut Builder, access: &Access, meant: Option<Value>, write: bool) {
    let &Access { address, mask, elem, ref storages } = access;
    let params = storages.iter().map(|&(param, _)| param).collect();
    let report = TileOp::Report(SiteKind::OutOfBounds { params, write, bytes: elem.bytes() });
    let outside = storages.iter().fold(mask, |outside, (_, storage)| {
        let inside = storage.holds(b, address, elem);
        let not_inside = b.not(inside);
        b.binary(Binary::And, outside, not_inside)
    });
    b.effect(report.clone(), &[outside, address, meant.unwrap_or(address)]);

    // A wrap can also land inside a large storage. It counts if the true offset is inside too, which a hash's is not.
    let Some(meant) = meant else { return };
    for (_, storage) in storages {
        // A storage that is not known has the greatest size.
        let excess = b.binary_int(Binary::Sub, storage.size, WRAP_BYTES);
        let is_large = b.compare_int(Compare::ULt, excess, i64::MAX - WRAP_BYTES);
        b.when(is_large, |b| {
            let (inside, same) = (storage.holds(b, meant, elem), b.compare(Compare::Eq, meant, address));
            let differs = b.not(same);
            let wraps = [inside, differs].into_iter().fold(mask, |all, more| b.binary(Binary::And, all, more));
            b.effect(report.clone(), &[wraps, address, meant]);
        });
    }
}

/// The addresses that the old function's `pointers` would have if their offsets were computed in 64 bits. `None` if no
/// 32-bit arithmetic goes into them.
pub fn unwrapped(rewriter: &mut Rewriter, analysis: &Analysis, pointers: Value) -> Option<Value> {
    let mut widening = Widening { analysis, done: FxHashMap::default(), may_wrap: false };
    let wide = widening.widen(rewriter, pointers);
    widening.may_wrap.then(|| rewriter.b.cast(Cast::Bitcast, wide, Elem::I64))
}

struct Widening<'a> {
    analysis: &'a Analysis<'a>,
    done: FxHashMap<Value, Value>,
    may_wrap: bool,
}

impl Widening<'_> {
    /// This stops at a remainder, a bitwise op and the like, whose operands may wrap on purpose.
    fn widen(&mut self, rewriter: &mut Rewriter, old: Value) -> Value {
        use Binary::{Add, Mul, Shl, Sub};
        let ty = rewriter.old.ty(old);
        if let Some(&done) = self.done.get(&old) {
            return done;
        }
        if !matches!(ty.elem, Elem::I32 | Elem::I64 | Elem::Ptr) {
            return rewriter.get(old);
        }
        let elem = if ty.elem == Elem::Ptr { Elem::Ptr } else { Elem::I64 };
        let wide = match self.analysis[old].definition.map(|inst| (&inst.op, &inst.operands[..])) {
            Some((Op::Map(Pointwise::Cast(Cast::SExt)), &[narrow])) if rewriter.old.ty(narrow).elem == Elem::I32 => {
                self.widen(rewriter, narrow)
            }
            Some((
                op @ (Op::Map(Pointwise::Binary(Add | Sub | Mul | Shl) | Pointwise::AddPtr(_) | Pointwise::Select)
                | Op::Tile(TileOp::Broadcast | TileOp::Reshape | TileOp::Permute(_))),
                operands,
            )) => {
                self.may_wrap |= ty.elem == Elem::I32 && matches!(op, Op::Map(Pointwise::Binary(_)));
                let operands: Vec<Value> = operands.iter().map(|&operand| self.widen(rewriter, operand)).collect();
                rewriter.b.op(op.clone(), &operands, ty.with_elem(elem))
            }
            _ if ty.elem == Elem::I32 => {
                let narrow = rewriter.get(old);
                rewriter.b.cast(Cast::SExt, narrow, elem)
            }
            _ => rewriter.get(old),
        };
        self.done.insert(old, wide);
        wide
    }
}
