//! The combining function of a reduction or scan, as expressions over its arguments.

use oarlock_ir::{Binary, Builder, Compare, Elem, Pointwise, Type, Value};
use rustc_hash::FxHashMap;

use super::{Expr, Exprs, Node};

/// One expression for each result. The arguments are all left values, then all right ones.
#[derive(Clone, Debug)]
pub struct Combiner(pub Vec<Expr>);

impl Combiner {
    pub fn of_op(exprs: &mut Exprs, op: Binary, elem: Elem) -> Combiner {
        let [left, right] = [0, 1].map(|index| exprs.leaf(Node::Argument(index), elem));
        Combiner(vec![exprs.binary(op, left, right)])
    }

    /// For each result, the one operation that gives it from its own two arguments, if all are that plain.
    pub fn ops(&self, exprs: &Exprs) -> Option<Vec<Binary>> {
        let op_of = |(index, &result): (usize, &Expr)| {
            let Node::Map(Pointwise::Binary(op)) = exprs[result].node else { return None };
            let takes = |argument| exprs[result].args.iter().any(|&arg| exprs[arg].node == Node::Argument(argument));
            (takes(index) && takes(index + self.0.len()) && Neutral::of(op).is_some()).then_some(op)
        };
        self.0.iter().enumerate().map(op_of).collect()
    }

    fn is_argument(&self, exprs: &Exprs, expr: Expr, of: usize) -> bool {
        [of, of + self.0.len()].map(Node::Argument).contains(&exprs[expr].node)
    }

    /// Whether each result is one of its two arguments.
    pub fn only_selects(&self, exprs: &Exprs) -> bool {
        self.0.iter().enumerate().all(|(of, &result)| {
            let args = exprs.as_map(result, Pointwise::Select);
            args.is_some_and(|args| args[1..].iter().all(|&arg| self.is_argument(exprs, arg, of)))
        })
    }

    /// This combiner, for a left argument `index` that is known to be less than the right one. Neither is negative.
    pub fn with_rising(&self, exprs: &mut Exprs, index: usize) -> Combiner {
        let known = |exprs: &mut Exprs, expr: Expr| {
            let (Node::Map(Pointwise::Compare(op)), &[a, b]) = (exprs[expr].node, &exprs[expr].args[..]) else {
                return None;
            };
            let compares_them = a != b && [a, b].iter().all(|&arg| self.is_argument(exprs, arg, index));
            let holds = op != Compare::Eq && exprs[a].node == Node::Argument(index);
            (compares_them && matches!(op, Compare::Eq | Compare::SLt | Compare::ULt)).then(|| exprs.truth(holds))
        };
        Combiner(self.0.iter().map(|&result| exprs.substitute(result, known)).collect())
    }

    /// Whether it [`Combiner::only_selects`], and input `index` matters only by how its two compare. Among elements
    /// that differ in that input alone, the winner then has its least or greatest value.
    pub fn selects_by_order_of(&self, exprs: &Exprs, index: usize) -> bool {
        let sees_order_only = |&part: &Expr| {
            let args = &exprs[part].args;
            let uses = args.iter().filter(|&&arg| self.is_argument(exprs, arg, index)).count();
            uses == 0
                || part == self.0[index]
                || (uses == 2 && matches!(exprs[part].node, Node::Map(Pointwise::Compare(_))))
        };
        let conditions = self.0.iter().flat_map(|&result| exprs[result].args.first().copied());
        self.only_selects(exprs)
            && exprs.parts(self.0.iter().copied()).iter().all(sees_order_only)
            && !exprs.parts(conditions).contains(&self.0[index])
    }

    pub fn on_exprs(&self, exprs: &mut Exprs, left: &[Expr], right: &[Expr]) -> Vec<Expr> {
        let arguments = [left, right].concat();
        let argument = |exprs: &mut Exprs, expr: Expr| match exprs[expr].node {
            Node::Argument(index) => Some(arguments[index]),
            _ => None,
        };
        self.0.iter().map(|&result| exprs.substitute(result, argument)).collect()
    }

    pub fn on_vectors(&self, exprs: &Exprs, b: &mut Builder, left: &[Value], right: &[Value]) -> Vec<Value> {
        let (arguments, lanes) = ([left, right].concat(), b.ty(left[0]).lanes());
        let mut values: FxHashMap<Expr, Value> = FxHashMap::default();
        for part in exprs.parts(self.0.iter().copied()) {
            let data = &exprs[part];
            let ty = Type::vector(data.elem, lanes);
            let value = match data.node {
                Node::Argument(index) => arguments[index],
                Node::Const(bits) => b.constant(ty, bits),
                Node::Scalar(value) => b.splat(value, lanes),
                Node::Map(op) => b.op(op, &Vec::from_iter(data.args.iter().map(|arg| values[arg])), ty),
                node => unreachable!("a combiner holds no {node:?}"),
            };
            values.insert(part, value);
        }
        self.0.iter().map(|result| values[result]).collect()
    }
}

/// Whether a loop's iterations may be combined in another order. Narrow floats and products would round or overflow too
/// differently.
pub fn may_reorder(op: Binary, elem: Elem) -> bool {
    (elem.is_int() || elem.bits() >= 32) && op != Binary::FMul && Neutral::of(op).is_some()
}

/// The value that an operation leaves its other operand unchanged by.
#[derive(Clone, Copy)]
pub enum Neutral {
    Int(i64),
    Float(f64),
    LeastSigned,
    GreatestSigned,
}

impl Neutral {
    pub fn of(op: Binary) -> Option<Neutral> {
        use Binary::*;
        Some(match op {
            Add | Or | Xor | UMax => Neutral::Int(0),
            Mul => Neutral::Int(1),
            And | UMin => Neutral::Int(-1),
            SMax => Neutral::LeastSigned,
            SMin => Neutral::GreatestSigned,
            FAdd => Neutral::Float(-0.0),
            FMul => Neutral::Float(1.0),
            FMinNum | FMaxNum => Neutral::Float(f64::NAN),
            FMinimum => Neutral::Float(f64::INFINITY),
            FMaximum => Neutral::Float(f64::NEG_INFINITY),
            _ => return None,
        })
    }

    pub fn value(self, b: &mut Builder, ty: Type) -> Value {
        match self {
            Neutral::Int(value) => b.int(ty, value),
            Neutral::Float(value) => b.float(ty, value),
            Neutral::LeastSigned => b.constant(ty, !(ty.elem.ones() >> 1)),
            Neutral::GreatestSigned => b.constant(ty, ty.elem.ones() >> 1),
        }
    }
}
