//! Computes a plan's numbers for one call, and checks its guards and conditions on the way.

use super::describe::Names;
use super::{Binary, Node, NodeId, Piece, Plan, Signature, Unary, Value};
use crate::{Error, Tensor};

/// What a plan depends on besides its arguments.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub target: &'a str,
    pub processors: u32,
    pub shared_bytes: u32,
    /// A bit for each argument that is used as it is, in channels-last order.
    pub channels_last: u64,
}

impl Context<'_> {
    pub fn is_channels_last(&self, parameter: usize) -> bool {
        parameter < 64 && self.channels_last >> parameter & 1 == 1
    }

    /// Whether kernels get a row-major copy of that argument.
    pub(crate) fn copies(&self, plan: &Plan, signature: &Signature, parameter: usize, tensor: &Tensor) -> bool {
        let is_kept = plan.is_strided(signature, parameter) || self.is_channels_last(parameter);
        !(is_kept || (tensor.is_row_major() && tensor.is_aligned()))
    }
}

/// The value of each node. Only shape inference has unknown ones.
#[derive(Default)]
pub(crate) struct Numbers(Vec<Option<i64>>);

impl Numbers {
    /// Gives -1 for an unknown number.
    pub fn get(&self, node: NodeId) -> i64 {
        self.0[node].unwrap_or(-1)
    }

    pub fn known(&self, node: NodeId) -> Option<i64> {
        self.0[node]
    }

    /// Unlike [`Numbers::get`], it tells -1 from a number that is not known.
    pub fn is_negative(&self, node: NodeId) -> bool {
        self.0[node].is_some_and(|number| number < 0)
    }

    /// How far the evaluation got.
    pub fn count(&self) -> usize {
        self.0.len()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Fits,
    /// Some guard depends on an unknown size.
    MayFit,
    /// The first parameter whose pattern does not match.
    WrongPattern(usize),
    FailedGuard(NodeId),
}

impl Plan {
    pub fn is_for(&self, target: &str) -> bool {
        self.targets.is_empty() || self.targets.iter().any(|it| it == target)
    }

    /// Makes constants of the device's figures.
    pub fn fix_device(&mut self, context: &Context) {
        for node in &mut self.nodes {
            match node {
                Node::Processors => *node = Node::Int(context.processors.into()),
                Node::SharedMemory => *node = Node::Int(context.shared_bytes.into()),
                _ => {}
            }
        }
    }

    /// An error is one that the op's own code would have raised.
    pub fn evaluate(
        &self,
        signature: &Signature,
        values: &[Value],
        context: &Context,
        numbers: &mut Numbers,
    ) -> Result<Verdict, Error> {
        let differs = |&index: &usize| !self.accepts[index].matches(&values[index], context.is_channels_last(index));
        if let Some(index) = (0..values.len()).find(differs) {
            return Ok(Verdict::WrongPattern(index));
        }
        let numbers = &mut numbers.0;
        numbers.clear();
        numbers.reserve(self.nodes.len());
        let mut verdict = Verdict::Fits;
        for (index, node) in self.nodes.iter().enumerate() {
            let number = match *node {
                Node::Int(number) | Node::Float(number) => Ok(Some(number)),
                Node::Size(parameter, _)
                | Node::Stride(parameter, _)
                | Node::Item(parameter, _)
                | Node::Attribute(parameter) => Ok(read(node, &values[parameter])),
                Node::Misalignment(parameter) => Ok(match &values[parameter] {
                    Value::Tensor(it) if !context.copies(self, signature, parameter, it) => {
                        Some((it.address % 16) as i64)
                    }
                    _ => Some(0),
                }),
                Node::Processors => Ok(Some(context.processors.into())),
                Node::SharedMemory => Ok(Some(context.shared_bytes.into())),
                Node::Unary(op, value) => numbers[value].map(|value| unary(op, value)).transpose(),
                Node::Binary(op, left, right) => {
                    numbers[left].zip(numbers[right]).map(|(left, right)| binary(op, left, right)).transpose()
                }
                Node::Guard { value, low, high } => {
                    match numbers[value] {
                        Some(value) if (low..=high).contains(&value) => {}
                        Some(_) => return Ok(Verdict::FailedGuard(index)),
                        None => verdict = Verdict::MayFit,
                    }
                    Ok(Some(0))
                }
                Node::Require { condition, .. } if numbers[condition] == Some(0) => Err(""),
                Node::Require { .. } => Ok(Some(0)),
            };
            match number {
                Ok(number) => numbers.push(number),
                // The call may never have come this way.
                Err(_) if verdict != Verdict::Fits => numbers.push(None),
                Err(problem) => return Err(self.failure(signature, index, problem, numbers)),
            }
        }
        Ok(verdict)
    }

    #[cold]
    fn failure(&self, signature: &Signature, node: NodeId, problem: &str, numbers: &[Option<i64>]) -> Error {
        let show = |piece: &Piece| match *piece {
            Piece::Text(ref text) => text.clone(),
            Piece::Int(node) => numbers[node].map_or("?".into(), |number| number.to_string()),
            Piece::Float(node) => numbers[node].map_or("?".into(), |bits| format!("{:?}", float(bits))),
        };
        let message = match &self.nodes[node] {
            Node::Require { message, .. } => message.iter().map(show).collect(),
            _ => format!("{} {problem}", Names { plan: self, signature }.text(node)),
        };
        Error::Argument(format!("{}: {message}", signature.name))
    }
}

fn read(node: &Node, value: &Value) -> Option<i64> {
    match (node, value) {
        (&Node::Size(_, axis), Value::Tensor(tensor)) => Some(tensor.shape[axis]).filter(|&size| size >= 0),
        (&Node::Stride(_, axis), Value::Tensor(tensor)) => tensor.stride(axis),
        (&Node::Item(_, item), Value::Ints(items)) => Some(items[item]),
        (_, Value::Int(number)) => Some(*number),
        (_, Value::Float(number)) => Some(bits(*number)),
        _ => None,
    }
}

const OVERFLOW: &str = "does not fit in 64 bits";
const BY_ZERO: &str = "divides by zero";

pub(super) fn float(bits: i64) -> f64 {
    f64::from_bits(bits as u64)
}

fn bits(float: f64) -> i64 {
    float.to_bits() as i64
}

fn unary(op: Unary, value: i64) -> Result<i64, &'static str> {
    let whole = |float: f64| (float >= i64::MIN as f64 && float < i64::MAX as f64).then_some(float as i64);
    match op {
        Unary::NextPowerOf2 if value < 1 => Some(0),
        Unary::NextPowerOf2 => (value as u64).next_power_of_two().try_into().ok(),
        Unary::BitLength => Some((64 - value.unsigned_abs().leading_zeros()).into()),
        Unary::Not => Some((value == 0).into()),
        Unary::ToFloat => Some(bits(value as f64)),
        Unary::Floor => whole(float(value).floor()),
        Unary::Ceil => whole(float(value).ceil()),
    }
    .ok_or(OVERFLOW)
}

fn binary(op: Binary, a: i64, b: i64) -> Result<i64, &'static str> {
    let (x, y) = (float(a), float(b));
    // Rust rounds a quotient toward zero, and Python down.
    let rounded_up = |remainder: i64| remainder != 0 && (remainder < 0) != (b < 0);
    match op {
        Binary::Floordiv | Binary::Mod if b == 0 => return Err(BY_ZERO),
        Binary::FloatDiv if y == 0.0 => return Err(BY_ZERO),
        Binary::FloatPow if x == 0.0 && y < 0.0 && y.is_finite() => return Err(BY_ZERO),
        Binary::Pow | Binary::Lshift | Binary::Rshift if b < 0 => return Err("has a negative exponent"),
        Binary::FloatPow if x < 0.0 && x.is_finite() && y.fract().abs() > 0.0 => return Err("is no real number"),
        Binary::Add => a.checked_add(b),
        Binary::Sub => a.checked_sub(b),
        Binary::Mul => a.checked_mul(b),
        Binary::Floordiv => a.checked_div(b).map(|quotient| quotient - i64::from(rounded_up(a % b))),
        Binary::Mod => Some(a.wrapping_rem(b)).map(|remainder| remainder + if rounded_up(remainder) { b } else { 0 }),
        // Past 64, only the exponent's parity can matter.
        Binary::Pow => a.checked_pow(b.min(64 + b % 2) as u32),
        Binary::Min => Some(a.min(b)),
        Binary::Max => Some(a.max(b)),
        Binary::And => Some(a & b),
        Binary::Or => Some(a | b),
        Binary::Xor => Some(a ^ b),
        Binary::Lshift => (i128::from(a) << b.min(64)).try_into().ok(),
        Binary::Rshift => Some(a >> b.min(63)),
        Binary::Eq => Some((a == b).into()),
        Binary::Lt => Some((a < b).into()),
        Binary::Le => Some((a <= b).into()),
        Binary::FloatAdd => Some(bits(x + y)),
        Binary::FloatSub => Some(bits(x - y)),
        Binary::FloatMul => Some(bits(x * y)),
        Binary::FloatDiv => Some(bits(x / y)),
        Binary::FloatPow => Some(bits(x.powf(y))),
        Binary::FloatEq => Some((x == y).into()),
        Binary::FloatLt => Some((x < y).into()),
        Binary::FloatLe => Some((x <= y).into()),
    }
    .ok_or(OVERFLOW)
}
