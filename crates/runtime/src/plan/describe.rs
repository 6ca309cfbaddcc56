//! Puts plans into words: what a variant covers, and why a call fits none.

use std::fmt;

use super::evaluate::float;
use super::{Binary, Context, Node, NodeId, Numbers, Pattern, Plan, Signature, Unary, Value, Verdict};
use crate::Error;

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Pattern::None => f.write_str("None"),
            Pattern::Tensor(dtype, rank) => write!(f, "a {rank}-D {dtype} tensor"),
            Pattern::ChannelsLast(dtype, rank) => write!(f, "a {rank}-D {dtype} tensor in channels_last"),
            Pattern::Int => f.write_str("an int"),
            Pattern::Float => f.write_str("a float"),
            Pattern::Bool(truth) => f.write_str(if *truth { "True" } else { "False" }),
            Pattern::Str(text) => write!(f, "{text:?}"),
            Pattern::Ints(count) => write!(f, "a list of {count}"),
        }
    }
}

pub(super) struct Names<'a> {
    pub plan: &'a Plan,
    pub signature: &'a Signature,
}

/// Nodes share operands, so the whole text of one could be exponentially long.
const MAX_TERMS: usize = 40;
const ATOM: u8 = 9;

impl Names<'_> {
    /// As Python would spell it.
    pub fn text(&self, node: NodeId) -> String {
        self.operand(node, 0, &mut { MAX_TERMS })
    }

    fn operand(&self, node: NodeId, least_precedence: u8, terms: &mut usize) -> String {
        let Some(fewer) = terms.checked_sub(1) else { return "...".into() };
        *terms = fewer;
        let name = |parameter: usize| &self.signature.parameters[parameter].name;
        let mut of = |node, precedence| self.operand(node, precedence, terms);
        let (text, precedence) = match self.plan.nodes[node] {
            Node::Int(number) => (number.to_string(), ATOM),
            Node::Float(bits) => (format!("{:?}", float(bits)), ATOM),
            Node::Size(parameter, axis) => (format!("{}.shape[{axis}]", name(parameter)), ATOM),
            Node::Stride(parameter, axis) => (format!("{}.stride({axis})", name(parameter)), ATOM),
            Node::Misalignment(parameter) => (format!("{}.data_ptr() % 16", name(parameter)), 7),
            Node::Processors => ("device.processors".into(), ATOM),
            Node::SharedMemory => ("device.shared_memory".into(), ATOM),
            Node::Attribute(parameter) => (name(parameter).clone(), ATOM),
            Node::Item(parameter, item) => (format!("{}[{item}]", name(parameter)), ATOM),
            Node::Unary(op, value) => match op {
                Unary::ToFloat => return of(value, least_precedence),
                Unary::Not => (format!("not {}", of(value, 1)), 0),
                Unary::BitLength => (format!("{}.bit_length()", of(value, ATOM)), ATOM),
                Unary::NextPowerOf2 => (format!("next_power_of_2({})", of(value, 0)), ATOM),
                Unary::Floor => (format!("floor({})", of(value, 0)), ATOM),
                Unary::Ceil => (format!("ceil({})", of(value, 0)), ATOM),
            },
            Node::Binary(op, left, right) => match spelling(op) {
                (function, ATOM) => (format!("{function}({}, {})", of(left, 0), of(right, 0)), ATOM),
                (sign, level) => (format!("{} {sign} {}", of(left, level), of(right, level + 1)), level),
            },
            Node::Guard { .. } | Node::Require { .. } => ("0".into(), ATOM),
        };
        if precedence < least_precedence { format!("({text})") } else { text }
    }

    fn is_truth(&self, mut node: NodeId) -> bool {
        while let Node::Binary(Binary::And | Binary::Or | Binary::Xor, left, _) = self.plan.nodes[node] {
            node = left;
        }
        match self.plan.nodes[node] {
            Node::Binary(op, ..) => spelling(op).1 == 1,
            ref other => matches!(other, Node::Unary(Unary::Not, _)),
        }
    }

    fn range(&self, node: NodeId, low: i64, high: i64) -> String {
        match (low, high) {
            (0 | 1, _) if low == high && self.is_truth(node) => Pattern::Bool(low == 1).to_string(),
            _ if low == high => low.to_string(),
            (i64::MIN, _) => format!("up to {high}"),
            (_, i64::MAX) => format!("{low} or more"),
            _ => format!("{low} to {high}"),
        }
    }

    /// What all guards on `node` together allow.
    fn bounds(&self, node: NodeId) -> (i64, i64) {
        self.plan.nodes.iter().fold((i64::MIN, i64::MAX), |bounds, guard| match *guard {
            Node::Guard { value, low, high, .. } if value == node => (bounds.0.max(low), bounds.1.min(high)),
            _ => bounds,
        })
    }

    fn guarded(&self, guard: NodeId) -> Option<NodeId> {
        match self.plan.nodes[guard] {
            Node::Guard { value, .. } => Some(value),
            _ => None,
        }
    }
}

fn spelling(op: Binary) -> (&'static str, u8) {
    match op {
        Binary::Eq | Binary::FloatEq => ("==", 1),
        Binary::Lt | Binary::FloatLt => ("<", 1),
        Binary::Le | Binary::FloatLe => ("<=", 1),
        Binary::Or => ("|", 2),
        Binary::Xor => ("^", 3),
        Binary::And => ("&", 4),
        Binary::Lshift => ("<<", 5),
        Binary::Rshift => (">>", 5),
        Binary::Add | Binary::FloatAdd => ("+", 6),
        Binary::Sub | Binary::FloatSub => ("-", 6),
        Binary::Mul | Binary::FloatMul => ("*", 7),
        Binary::Floordiv => ("//", 7),
        Binary::FloatDiv => ("/", 7),
        Binary::Mod => ("%", 7),
        Binary::Pow | Binary::FloatPow => ("**", 8),
        Binary::Min => ("min", ATOM),
        Binary::Max => ("max", ATOM),
    }
}

/// Each guarded expression with its lowest and highest value, and those in words.
pub(crate) fn describe_guards(plan: &Plan, signature: &Signature) -> Vec<(String, i64, i64, String)> {
    let names = Names { plan, signature };
    let mut guarded: Vec<NodeId> = (0..plan.nodes.len()).filter_map(|node| names.guarded(node)).collect();
    guarded.sort_unstable();
    guarded.dedup();
    let describe = |node| {
        let (low, high) = names.bounds(node);
        (names.text(node), low, high, names.range(node, low, high))
    };
    guarded.into_iter().map(describe).collect()
}

/// Explains by the variants that came nearest to fitting.
pub(crate) fn not_covered(plans: &[&Plan], signature: &Signature, values: &[Value], context: &Context) -> Error {
    let mut misses = vec![];
    let mut patterns = vec![];
    for &plan in plans {
        let mut numbers = Numbers::default();
        let names = Names { plan, signature };
        match plan.evaluate(signature, values, context, &mut numbers) {
            Ok(Verdict::WrongPattern(index)) => patterns.push((index, plan.accepts[index].to_string())),
            Ok(Verdict::FailedGuard(guard)) => misses.extend(names.guarded(guard).map(|node| (names, node, numbers))),
            _ => {}
        }
    }
    // A variant for empty tensors is never the one that was meant.
    if misses.iter().any(|(names, ..)| names.plan.launches().next().is_some()) {
        misses.retain(|(names, ..)| names.plan.launches().next().is_some());
    }
    let nearest = misses.iter().max_by_key(|(_, _, numbers)| numbers.count());
    let (subject, actual, covered) = if let Some((names, node, numbers)) = nearest {
        let subject = names.text(*node);
        let alike = misses.iter().filter(|(other, node, _)| other.text(*node) == subject);
        let ranges = merge(alike.map(|(other, node, _)| other.bounds(*node)).collect());
        let covered = ranges.into_iter().map(|(low, high)| names.range(*node, low, high)).collect();
        let value = numbers.get(*node);
        (subject, names.range(*node, value, value), covered)
    } else if let Some(&(index, _)) = patterns.iter().max() {
        let mut covered: Vec<String> = patterns.into_iter().filter(|miss| miss.0 == index).map(|miss| miss.1).collect();
        covered.sort();
        covered.dedup();
        (signature.parameters[index].name.clone(), Pattern::of(&values[index]).to_string(), covered)
    } else {
        return Error::NotCovered(format!("{}: the bundle has no variant", signature.name));
    };
    Error::NotCovered(format!(
        "{}: {subject} is {actual}, but the bundle covers {}; if the op takes this call, export it with an example or a range",
        signature.name,
        covered.join(", or ")
    ))
}

fn merge(mut ranges: Vec<(i64, i64)>) -> Vec<(i64, i64)> {
    ranges.sort_unstable();
    ranges.dedup_by(|next, kept| {
        let touches = next.0 <= kept.1.saturating_add(1);
        if touches {
            kept.1 = kept.1.max(next.1);
        }
        touches
    });
    ranges
}
