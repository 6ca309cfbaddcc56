//! A launch plan: what one trace of an op does, as data.
//!
//! Bundles store these types as JSON, so a change must keep reading what earlier releases wrote.

mod describe;
mod evaluate;
mod signature;
mod transposed;
mod validate;

use std::sync::Arc;

use oarlock_abi::Elem;
use serde::{Deserialize, Serialize};

pub(crate) use describe::{describe_guards, not_covered};
pub use evaluate::Context;
pub(crate) use evaluate::{Numbers, Verdict};
pub use signature::Value;
pub(crate) use signature::{Constant, Kind, Signature};
use transposed::Transposed;

use crate::DType;

/// The place of a node in [`Plan::nodes`].
pub(crate) type NodeId = usize;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// Those that it was traced for. A plan of format 1 has none, and holds for all.
    #[serde(default)]
    pub targets: Vec<String>,
    /// One for each parameter.
    pub accepts: Vec<Pattern>,
    /// Evaluated in order, before any step. Each refers to earlier ones only.
    pub nodes: Vec<Node>,
    pub buffers: Vec<Buffer>,
    pub steps: Vec<Step>,
    pub results: Vec<Returned>,
    /// The results that are not row-major, but have axis 1 innermost.
    #[serde(default)]
    pub channels_last: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transposed: Vec<Transposed>,
    /// Whether another variant with the same patterns has other formulas for its results, if that is known.
    pub results_vary: Option<bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub apart: Vec<Apart>,
    /// The arguments that it takes with their own strides, besides those that the signature names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub strided: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub structure: Option<Structure>,
    /// What [`crate::Source::state`] was when it was traced.
    #[serde(default, skip_serializing)]
    pub state: u64,
}

/// How Python nests the results, with numbers and views of arguments among them. `_results.py` reads the text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Structure {
    #[serde(serialize_with = "write_text", deserialize_with = "read_text")]
    pub text: Arc<str>,
    pub numbers: Vec<NodeId>,
}

fn write_text<S: serde::Serializer>(text: &Arc<str>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(text)
}

fn read_text<'a, D: serde::Deserializer<'a>>(deserializer: D) -> Result<Arc<str>, D::Error> {
    String::deserialize(deserializer).map(Arc::from)
}

/// The call is wrong if the two views share memory, since the plan works on a copy of one and writes to either.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Apart {
    pub views: [View; 2],
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct View {
    pub place: Place,
    pub dtype: DType,
    /// In bytes.
    pub offset: NodeId,
    pub shape: Vec<NodeId>,
    /// In elements.
    pub strides: Vec<NodeId>,
}

/// The part of an argument that a plan is fixed to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pattern {
    None,
    /// With its rank.
    Tensor(DType, usize),
    /// Likewise, and used as it is with axis 1 innermost.
    ChannelsLast(DType, usize),
    Int,
    Float,
    Bool(bool),
    Str(String),
    /// With their count.
    Ints(usize),
}

/// Every value is 64 bits: an integer, 0 or 1 for a truth, or the bits of a float.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Node {
    Int(i64),
    Float(i64),
    /// A parameter and an axis.
    Size(usize, usize),
    Stride(usize, usize),
    /// The address of a tensor as kernels get it, modulo 16.
    Misalignment(usize),
    Processors,
    SharedMemory,
    Attribute(usize),
    /// A parameter and a place in its list.
    Item(usize, usize),
    Unary(Unary, NodeId),
    Binary(Binary, NodeId, NodeId),
    /// The plan holds only within these bounds, both included.
    Guard {
        value: NodeId,
        low: i64,
        high: i64,
    },
    /// The call is wrong unless the condition holds.
    Require {
        condition: NodeId,
        message: Vec<Piece>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unary {
    /// Triton's: 0 for anything below 1.
    #[serde(rename = "next_power_of_2")]
    NextPowerOf2,
    BitLength,
    Not,
    ToFloat,
    Floor,
    Ceil,
}

/// Python's operators.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Floordiv,
    Mod,
    Pow,
    Min,
    Max,
    And,
    Or,
    Xor,
    Lshift,
    Rshift,
    Eq,
    Lt,
    Le,
    FloatAdd,
    FloatSub,
    FloatMul,
    FloatDiv,
    FloatPow,
    FloatEq,
    FloatLt,
    FloatLe,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Piece {
    Text(String),
    Int(NodeId),
    Float(NodeId),
}

/// A row-major allocation. The caller brings those that are returned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Buffer {
    pub dtype: DType,
    pub shape: Vec<NodeId>,
    /// Whether the plan relies on its address being a multiple of 16.
    #[serde(default)]
    pub aligned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Place {
    Argument(usize),
    Buffer(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    /// Never of a strided argument.
    Zero(Place),
    Launch(KernelLaunch),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KernelLaunch {
    pub name: String,
    /// Launches with the same id have the same configs, and share tuning results.
    pub id: String,
    pub key: Vec<NodeId>,
    pub configs: Vec<Config>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Config {
    /// Tells it from the launch's other configs.
    pub label: String,
    /// For profiles, as in `BLOCK=128, EVEN=True`.
    pub constexprs: String,
    /// Names the kernel's source, types, constexprs and options.
    pub kernel: String,
    pub grid: [NodeId; 3],
    /// One for each parameter that is not a constexpr.
    pub operands: Vec<Operand>,
    /// The operands, a bit each, for which a build may assume a value of 1, or a multiple of 16.
    pub may_be_one: u64,
    pub may_be_aligned: u64,
    pub cooperative: bool,
    /// What the config's `pre_hook` clears.
    pub zeroed: Vec<Place>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Operand {
    /// With an offset in bytes from the first element.
    Pointer(Place, NodeId),
    Scalar(Elem, NodeId),
    Descriptor(Box<Descriptor>),
}

/// Triton's host-side `TensorDescriptor`. Its block shape is part of the kernel's type.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Descriptor {
    pub place: Place,
    /// In bytes.
    pub offset: NodeId,
    pub shape: Vec<NodeId>,
    /// In elements.
    pub strides: Vec<NodeId>,
    pub pads_with_nan: bool,
    pub rounds_to_tf32: bool,
}

impl Operand {
    /// The tensor that it points into.
    pub fn place(&self) -> Option<Place> {
        match self {
            Operand::Pointer(place, _) => Some(*place),
            Operand::Descriptor(descriptor) => Some(descriptor.place),
            Operand::Scalar(..) => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Returned {
    None,
    /// An in-place argument.
    Argument(usize),
    /// All of a buffer, in this shape.
    Buffer(usize, Vec<NodeId>),
}

impl Plan {
    pub fn is_strided(&self, signature: &Signature, parameter: usize) -> bool {
        signature.parameters[parameter].strided || self.strided.contains(&parameter)
    }

    pub fn launches(&self) -> impl Iterator<Item = &KernelLaunch> {
        self.steps.iter().filter_map(|step| match step {
            Step::Launch(launch) => Some(launch),
            Step::Zero(_) => None,
        })
    }
}

impl Pattern {
    pub fn of(value: &Value) -> Pattern {
        match *value {
            Value::Default | Value::None => Pattern::None,
            Value::Tensor(tensor) => Pattern::Tensor(tensor.dtype, tensor.shape.len()),
            Value::Int(_) => Pattern::Int,
            Value::Float(_) => Pattern::Float,
            Value::Bool(truth) => Pattern::Bool(truth),
            Value::Str(text) => Pattern::Str(text.into()),
            Value::Ints(items) => Pattern::Ints(items.len()),
        }
    }

    pub fn matches(&self, value: &Value, is_channels_last: bool) -> bool {
        match (self, value) {
            (_, Value::Tensor(it)) if is_channels_last => *self == Pattern::ChannelsLast(it.dtype, it.shape.len()),
            (Pattern::Str(wanted), Value::Str(text)) => wanted == text,
            (_, Value::Str(_)) => false,
            _ => *self == Pattern::of(value),
        }
    }
}
