//! What `manifest.json` holds. A change must keep reading what earlier releases wrote.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::op::TracedTargets;
use crate::plan::{Constant, Plan, Signature};
use crate::{Assumptions, DType};

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// The [`oarlock_abi::VERSION`] of its CPU code.
    pub abi: u32,
    /// Versions of the tools, for people to read.
    pub made_by: BTreeMap<String, String>,
    pub ops: Vec<StoredOp>,
    /// By the id that plans know them by.
    pub kernels: BTreeMap<String, StoredKernel>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredOp {
    pub signature: Signature,
    /// Whether it is here only as a part of another op: its backward op, or a further overload.
    pub is_backward: bool,
    pub backward: Option<String>,
    /// Format 1 has none: its plans hold for every target.
    #[serde(default)]
    pub targets: TracedTargets,
    pub variants: Vec<Plan>,
    /// Calls to tune ahead on.
    pub examples: Vec<Vec<Example>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Example {
    Tensor(DType, Vec<i64>),
    Attribute(Constant),
}

#[derive(Serialize, Deserialize)]
pub struct StoredKernel {
    pub name: String,
    /// By target, such as `cpu:avx2`. The first build whose assumptions hold is used.
    pub targets: BTreeMap<String, Vec<StoredBuild>>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredBuild {
    pub assumes: Assumptions,
    /// Its file in the archive.
    pub object: String,
    /// The file of its PTX, which later GPUs run.
    #[serde(default)]
    pub ptx: Option<String>,
    /// Each kind of device has its own form.
    pub info: serde_json::Value,
}
