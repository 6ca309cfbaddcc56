//! Exact rewrites of expressions, applied as they are built.

use oarlock_ir::{Binary, Cast, Elem, Pointwise};

use super::{Expr, Exprs, Node};
use crate::bits::BitMap;

impl Exprs {
    pub(super) fn simplify(&mut self, op: Pointwise, args: &[Expr], elem: Elem) -> Option<Expr> {
        match (op, self[args[0]].node) {
            (Pointwise::Binary(op), Node::Index(map)) if self.bits_of(args[1]).is_some() => {
                self.index_arithmetic(op, args[0], map, self.int_of(args[1])?)
            }
            // not(not(x)) = x
            (Pointwise::Binary(Binary::Xor), _) if self.int_of(args[1]) == Some(-1) => self.as_not(args[0]),
            // An index is never negative.
            (Pointwise::Cast(Cast::SExt | Cast::ZExt), Node::Index(map)) => Some(self.leaf(Node::Index(map), elem)),
            (Pointwise::Cast(outer), Node::Map(Pointwise::Cast(inner))) => {
                self.cast_of_cast(outer, inner, args[0], elem)
            }
            _ => None,
        }
    }

    /// Dividing or masking an index by a power of two only picks some of its bits.
    fn index_arithmetic(&mut self, op: Binary, index: Expr, map: BitMap, constant: i64) -> Option<Expr> {
        let log2 = (constant > 0 && constant.count_ones() == 1).then(|| constant.ilog2());
        let (kept, shift) = match op {
            Binary::And => (constant, 0),
            Binary::SRem | Binary::URem => ((1 << log2?) - 1, 0),
            Binary::SDiv | Binary::UDiv => (-1, log2?),
            Binary::LShr | Binary::AShr => (-1, u32::try_from(constant).ok()?),
            Binary::Xor => {
                // x ^ c = x + c - 2 (x & c)
                let common = self.binary_int(Binary::And, index, constant);
                let twice = self.binary_int(Binary::Mul, common, 2);
                let sum = self.binary_int(Binary::Add, index, constant);
                return Some(self.binary(Binary::Sub, sum, twice));
            }
            _ => return None,
        };
        let picked = map.pairs().filter(|&(_, place)| kept >> place & 1 == 1 && place >= shift);
        Some(self.leaf(Node::Index(picked.map(|(bit, place)| (bit, place - shift)).collect()), self[index].elem))
    }

    fn cast_of_cast(&mut self, outer: Cast, inner: Cast, middle: Expr, to: Elem) -> Option<Expr> {
        let source = self[middle].args[0];
        let (from, through) = (self[source].elem, self[middle].elem);
        let wide = matches!(through, Elem::F32 | Elem::F64);
        match (inner, outer) {
            (Cast::Bitcast, Cast::Bitcast) | (Cast::ZExt | Cast::SExt, Cast::Trunc) if from == to => Some(source),
            // The first step loses nothing, so one rounding gives the same.
            (Cast::SignedToFloat | Cast::UnsignedToFloat, Cast::Float) if from.bits() <= 8 && through.bits() >= 16 => {
                Some(self.cast(inner, source, to))
            }
            (Cast::Float, Cast::Float) if wide && from.bits() < through.bits() && to.bits() > 8 => {
                Some(self.cast(Cast::Float, source, to))
            }
            _ => None,
        }
    }
}
