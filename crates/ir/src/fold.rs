//! Exact simplifications of integer operations, applied as instructions are built.

use crate::{Binary, Cast, Compare, Elem, Pointwise};

/// What an operation comes to without being computed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Folded {
    Const(u64),
    Operand(usize),
}

impl Pointwise {
    /// `input` is the first operand's type, `constants` holds each operand's bits where known, and `same`
    /// tells whether the last two operands are one value.
    pub fn fold(self, input: Elem, result: Elem, constants: &[Option<u64>], same: bool) -> Option<Folded> {
        let constant = |bits: u64| Some(Folded::Const(bits & result.ones()));
        match (self, constants) {
            (Pointwise::Binary(op), &[Some(a), Some(b)]) => constant(binary(op, input, a, b)?),
            (Pointwise::Binary(op), &[a, b]) => identity(op, input, a, b, same),
            (Pointwise::Compare(Compare::Eq), &[Some(a), Some(b)]) => constant((a == b).into()),
            (Pointwise::Compare(Compare::ULt), &[Some(a), Some(b)]) => constant((a < b).into()),
            (Pointwise::Compare(Compare::SLt), &[Some(a), Some(b)]) => {
                constant((input.signed(a) < input.signed(b)).into())
            }
            (Pointwise::Compare(op @ (Compare::Eq | Compare::SLt | Compare::ULt)), _) if same => {
                constant((op == Compare::Eq).into())
            }
            (Pointwise::Cast(_), _) if input == result => Some(Folded::Operand(0)),
            (Pointwise::Cast(Cast::Trunc | Cast::ZExt | Cast::Bitcast), &[Some(a)]) => constant(a),
            (Pointwise::Cast(Cast::SExt), &[Some(a)]) => constant(input.signed(a) as u64),
            (Pointwise::Cast(Cast::Float | Cast::SignedToFloat | Cast::UnsignedToFloat), [Some(0)]) => constant(0),
            (Pointwise::Select, &[Some(condition), ..]) => Some(Folded::Operand(if condition == 1 { 1 } else { 2 })),
            (Pointwise::Select, _) if same => Some(Folded::Operand(1)),
            (Pointwise::Select, [_, Some(1), Some(0)]) if result == Elem::I1 => Some(Folded::Operand(0)),
            (Pointwise::AddPtr(_), [_, Some(0)]) => Some(Folded::Operand(0)),
            _ => None,
        }
    }
}

fn binary(op: Binary, elem: Elem, a: u64, b: u64) -> Option<u64> {
    let (signed_a, signed_b) = (elem.signed(a), elem.signed(b));
    let shift = b.min(64) as u32;
    Some(match op {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::SDiv => signed_a.checked_div(signed_b)? as u64,
        Binary::SRem => signed_a.checked_rem(signed_b)? as u64,
        Binary::UDiv => a.checked_div(b)?,
        Binary::URem => a.checked_rem(b)?,
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl => a.unbounded_shl(shift),
        Binary::LShr => a.unbounded_shr(shift),
        Binary::AShr => signed_a.unbounded_shr(shift) as u64,
        Binary::SMin => signed_a.min(signed_b) as u64,
        Binary::SMax => signed_a.max(signed_b) as u64,
        Binary::UMin => a.min(b),
        Binary::UMax => a.max(b),
        _ => return None,
    })
}

fn identity(op: Binary, elem: Elem, a: Option<u64>, b: Option<u64>, same: bool) -> Option<Folded> {
    use Binary::*;
    let (neutral, absorbing, commutes) = match op {
        And | Or | SMin | SMax | UMin | UMax if same => return Some(Folded::Operand(0)),
        Sub | Xor if same => return Some(Folded::Const(0)),
        Add | Xor | UMax => (0, None, true),
        Sub | Shl | LShr | AShr => (0, None, false),
        Mul => (1, Some(0), true),
        SDiv | UDiv => (1, None, false),
        And | UMin => (elem.ones(), Some(0), true),
        Or => (0, Some(elem.ones()), true),
        _ => return None,
    };
    match absorbing {
        Some(bits) if a == absorbing || b == absorbing => Some(Folded::Const(bits)),
        _ if b == Some(neutral) => Some(Folded::Operand(0)),
        _ => (commutes && a == Some(neutral)).then_some(Folded::Operand(1)),
    }
}
