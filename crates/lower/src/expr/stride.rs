//! How an expression changes along an axis, as far as that is known before any code runs.
//!
//! These are forecasts that guide choices. What makes the code right is checked by each partition.

use oarlock_ir::{Binary, Cast, Pointwise, Unary};
use rustc_hash::FxHashMap;

use super::{Access, Expr, Exprs, Node};
use crate::bits::Bits;
use crate::cost::SHORTEST_PARTITION;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stride {
    Known(i64),
    /// Constant along the axis, but known only at run time.
    Runtime,
    Irregular,
}

impl Stride {
    fn plus(self, other: Stride) -> Stride {
        match (self, other) {
            (Stride::Known(a), Stride::Known(b)) => Stride::Known(a.wrapping_add(b)),
            (Stride::Irregular, _) | (_, Stride::Irregular) => Stride::Irregular,
            _ => Stride::Runtime,
        }
    }

    fn times(self, factor: Option<i64>) -> Stride {
        match (self, factor) {
            (Stride::Known(a), Some(b)) => Stride::Known(a.wrapping_mul(b)),
            (Stride::Irregular | Stride::Known(0), _) => self,
            _ => Stride::Runtime,
        }
    }
}

impl Exprs {
    /// The step in elements from one position of `axis` to the next.
    pub fn stride(&self, access: Access, axis: Bits) -> Stride {
        let size = i64::from(access.elem.bytes());
        match self.slope(access.pointer, axis, &mut FxHashMap::default()) {
            Stride::Known(bytes) if bytes % size == 0 => Stride::Known(bytes / size),
            Stride::Known(_) => Stride::Irregular,
            other => other,
        }
    }

    /// The same for an integer.
    pub fn step(&self, expr: Expr, axis: Bits) -> Stride {
        self.slope(expr, axis, &mut FxHashMap::default())
    }

    /// The bit along which `access` is contiguous, as a set; empty if there is none.
    pub fn contiguous_bit(&self, access: Access) -> Bits {
        let mut candidates = crate::bits::each(self[access.pointer].bits).map(|bit| 1 << bit);
        candidates.find(|&bit| self.stride(access, bit) == Stride::Known(1)).unwrap_or(0)
    }

    /// The bit along which the largest loads of `value` are contiguous, as a set; empty if there is none.
    pub fn natural_bit(&self, value: Expr) -> Bits {
        let size = |access: &Access| self[access.pointer].bits.count_ones();
        let mut loads = self.loads([value]);
        loads.retain(|access| size(access) + 1 >= self[value].bits.count_ones());
        loads.into_iter().map(|access| self.contiguous_bit(access)).filter(|&bit| bit != 0).min().unwrap_or(0)
    }

    fn slope(&self, expr: Expr, axis: Bits, known: &mut FxHashMap<Expr, Stride>) -> Stride {
        let data = &self[expr];
        if data.bits & axis == 0 {
            return Stride::Known(0);
        }
        if let Some(&stride) = known.get(&expr) {
            return stride;
        }
        let stride = match data.node {
            Node::Index(map) => Stride::Known(map.get(axis.trailing_zeros()).map_or(0, |place| 1 << place)),
            Node::Map(op) => {
                let slopes: Vec<Stride> = data.args.iter().map(|&arg| self.slope(arg, axis, known)).collect();
                self.slope_of_map(op, &data.args, &slopes)
            }
            Node::Load(_) if data.args.iter().all(|&arg| self.slope(arg, axis, known) == Stride::Known(0)) => {
                Stride::Known(0)
            }
            _ => Stride::Irregular,
        };
        known.insert(expr, stride);
        stride
    }

    fn slope_of_map(&self, op: Pointwise, args: &[Expr], slopes: &[Stride]) -> Stride {
        use {Binary::*, Stride::*};
        let constant = |index: usize| self.int_of(args[index]);
        let long = |period: Option<i64>, step: i64| {
            step > 0 && period.is_none_or(|period| period / step >= SHORTEST_PARTITION)
        };
        match (op, slopes) {
            (Pointwise::AddPtr(scale), &[a, b]) => a.plus(b.times(Some(scale.into()))),
            (Pointwise::Cast(Cast::SExt | Cast::ZExt | Cast::Trunc | Cast::Bitcast), &[a]) => a,
            // Its sign differs from one partition to the next.
            (Pointwise::Unary(Unary::Abs), [Known(1 | -1) | Runtime]) => Runtime,
            (Pointwise::Compare(_), [Known(_), Known(_)]) => Known(0),
            (Pointwise::Select, &[Known(0), a, b]) if a == b || b == Known(0) => a,
            (Pointwise::Select, &[Known(0), Known(0), b]) => b,
            (_, slopes) if slopes.iter().all(|&slope| slope == Known(0)) => Known(0),
            (Pointwise::Binary(op), &[a, b]) => match (op, a, b) {
                (Add, ..) => a.plus(b),
                (Sub, ..) => a.plus(b.times(Some(-1))),
                (Mul, _, Known(0)) => a.times(constant(1)),
                (Mul, Known(0), _) => b.times(constant(0)),
                (Shl, _, Known(0)) => a.times(constant(1).map(|shift| 1i64.unbounded_shl(shift as u32))),
                (SRem | URem, Known(step), Known(0)) if long(constant(1), step) => a,
                (SDiv | UDiv, Known(step), Known(0)) if long(constant(1), step) => Known(0),
                (SMin | SMax | UMin | UMax, Known(_), Known(0)) => a,
                (SMin | SMax | UMin | UMax, Known(0), Known(_)) => b,
                _ => Irregular,
            },
            _ => Irregular,
        }
    }
}
