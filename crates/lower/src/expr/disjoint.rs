//! Proves that two tiles of one array have no byte in common, as the halves of each head in a rotary embedding do.

use std::collections::BTreeMap;

use oarlock_ir::{Binary, Cast, Pointwise};
use rustc_hash::FxHashMap;

use super::{Access, Expr, Exprs, Node};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Term {
    One,
    /// A bit of the index.
    Bit(u32),
    /// The same at every position.
    Uniform(Expr),
}

/// The factor of each term, modulo 2^32. That is exact even where 32-bit offsets wrap.
type Linear = BTreeMap<Term, i32>;

fn add(sum: &mut Linear, other: &Linear, factor: i32) {
    for (&term, &value) in other {
        let entry = sum.entry(term).or_default();
        *entry = entry.wrapping_add(value.wrapping_mul(factor));
    }
    sum.retain(|_, value| *value != 0);
}

impl Exprs {
    /// Whether `b` is `a` moved by a constant that takes each element into a gap of `a`.
    pub fn are_disjoint(&self, a: Access, b: Access) -> bool {
        let mut forms = FxHashMap::default();
        for part in self.parts([a.pointer, b.pointer]) {
            forms.extend(self.linear(part, &forms).map(|form| (part, form)));
        }
        let (Some(first), Some(mut shift)) = (forms.get(&a.pointer), forms.get(&b.pointer).cloned()) else {
            return false;
        };
        add(&mut shift, first, -1);
        let (Some(&shift), 1) = (shift.get(&Term::One), shift.len()) else { return false };
        let steps = first.iter().filter(|(term, _)| matches!(term, Term::Bit(_))).map(|(_, &step)| step);
        let mut steps = Vec::from_iter(steps.chain([shift]).map(|step| u64::from(step.unsigned_abs())));
        steps.sort();
        // No sum of smaller steps, forwards or back, makes up for a larger one.
        let span = steps.into_iter().try_fold(u64::from(a.elem.bytes().max(b.elem.bytes())), |span, step| {
            (step >= span).then_some(span + step)
        });
        span.is_some_and(|span| span < 1 << 31)
    }

    fn linear(&self, expr: Expr, known: &FxHashMap<Expr, Linear>) -> Option<Linear> {
        let data = Some(&self[expr]).filter(|data| data.elem.bytes() >= 4 && !data.elem.is_float())?;
        let constant = |index: usize| self.int_of(data.args[index]).map(|value| value as i32);
        let factors = match data.node {
            Node::Const(bits) => return Some([(Term::One, bits as i32)].into()),
            Node::Index(map) => return Some(map.pairs().map(|(bit, place)| (Term::Bit(bit), 1 << place)).collect()),
            Node::Map(Pointwise::AddPtr(scale)) => Some(vec![1, scale as i32]),
            Node::Map(Pointwise::Binary(Binary::Add)) => Some(vec![1, 1]),
            Node::Map(Pointwise::Binary(Binary::Sub)) => Some(vec![1, -1]),
            Node::Map(Pointwise::Binary(Binary::Mul)) => {
                constant(1).map(|factor| vec![factor, 0]).or_else(|| constant(0).map(|factor| vec![0, factor]))
            }
            Node::Map(Pointwise::Cast(Cast::SExt | Cast::ZExt | Cast::Trunc)) => Some(vec![1]),
            _ => None,
        };
        let sum = factors.and_then(|factors| {
            data.args.iter().zip(factors).try_fold(Linear::new(), |mut sum, (arg, factor)| {
                add(&mut sum, known.get(arg)?, factor);
                Some(sum)
            })
        });
        sum.or_else(|| (data.bits == 0 && !data.has_load).then(|| [(Term::Uniform(expr), 1)].into()))
    }
}
