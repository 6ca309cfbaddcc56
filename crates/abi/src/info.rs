//! What the runtime must know about a compiled kernel.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Checks, Counts};

/// An element type. Integers carry no sign; the operation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Elem {
    I1,
    I8,
    I16,
    I32,
    I64,
    /// Triton's `fp8e4nv`.
    F8E4M3,
    /// Triton's `fp8e5`.
    F8E5M2,
    /// Triton's `fp8e4b8`.
    F8E4M3Fnuz,
    /// Triton's `fp8e5b16`.
    F8E5M2Fnuz,
    F16,
    BF16,
    F32,
    F64,
    /// An address, with no pointee type.
    Ptr,
}

impl Elem {
    pub fn bits(self) -> u32 {
        use Elem::*;
        match self {
            I1 => 1,
            I8 | F8E4M3 | F8E5M2 | F8E4M3Fnuz | F8E5M2Fnuz => 8,
            I16 | F16 | BF16 => 16,
            I32 | F32 => 32,
            I64 | F64 | Ptr => 64,
        }
    }

    /// The size in memory, where an `I1` takes a byte.
    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    pub fn is_int(self) -> bool {
        self <= Elem::I64
    }

    pub fn is_float(self) -> bool {
        !self.is_int() && self != Elem::Ptr
    }

    /// The integer type of the same width.
    pub fn as_int(self) -> Elem {
        match self.bits() {
            1 => Elem::I1,
            8 => Elem::I8,
            16 => Elem::I16,
            32 => Elem::I32,
            _ => Elem::I64,
        }
    }

    /// All of this type's bits set.
    pub fn ones(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// Reads `bits` as a signed integer of this width.
    pub fn signed(self, bits: u64) -> i64 {
        let unused = 64 - self.bits();
        (bits << unused) as i64 >> unused
    }
}

impl fmt::Display for Elem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A place in the user's source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    pub file: String,
    pub line: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.file.is_empty() { f.write_str("unknown location") } else { write!(f, "{}:{}", self.file, self.line) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParamInfo {
    pub name: String,
    pub elem: Elem,
    /// Whether the kernel may read, or write, through a pointer derived from this parameter.
    pub read: bool,
    pub written: bool,
}

/// What a report from a running kernel means.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SiteKind {
    /// `device_print`; `signed` has one entry per value.
    Print { prefix: String, hex: bool, signed: Vec<bool> },
    /// A failed `device_assert`.
    Assert { message: String },
    /// `(address, meant)`: an access of `bytes` outside the storage of each parameter that its pointer may come from, or
    /// one that is not where it was meant to be, since a 32-bit offset wrapped.
    OutOfBounds { params: Vec<u32>, write: bool, bytes: u32 },
    /// `(address, tag)`: this access races with the one that left the tag. See [`Checks`].
    Race { param: u32, access: u32, write: bool, bytes: u32 },
    /// `(address)`: a read of an element that has no mark.
    Unwritten { param: u32, bytes: u32 },
    /// `(first, last)`: waits until no other program holds any of these addresses, and holds them.
    Lock,
    /// `(first, last)`: lets them go.
    Unlock,
    /// A fast path could not be taken.
    FailedGuard,
}

/// A place where a kernel calls [`crate::Helper::Report`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub kind: SiteKind,
    pub location: Location,
    pub shape: Vec<u32>,
    pub values: Vec<Elem>,
}

/// How a kernel updates memory atomically.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Atomics {
    None,
    /// The first release did not record this, so any of its kernels may have them.
    #[default]
    Hardware,
    /// Some use [`crate::Context::locks`] if they are given.
    Lockable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelInfo {
    pub name: String,
    pub params: Vec<ParamInfo>,
    pub sites: Vec<Site>,
    /// The size of the arena that each thread must bring.
    pub scratch_bytes: u64,
    /// A rough count of cycles per program, with each of the kernel's own loops taken once.
    pub work: u64,
    /// Whether the kernel has loops of its own, so that `work` is only a lower bound.
    pub has_loops: bool,
    /// How many neighbouring programs run faster as one, if a thread claims them together.
    #[serde(default)]
    pub merged_programs: u32,
    /// Whether a program may wait for another. Such a kernel is claimed one program at a time.
    pub waits: bool,
    #[serde(default)]
    pub atomics: Atomics,
    /// Whether a thread must call the entry point once more, with an empty range, to apply its last atomic updates.
    #[serde(default)]
    pub defers_updates: bool,
    /// Whether the code relies on each written parameter's storage being apart from that of every other
    /// parameter that is read or written. A launch that cannot show this needs the build for aliased arguments.
    pub assumes_disjoint: bool,
    pub checks: Option<Checks>,
    #[serde(default)]
    pub counts: Counts,
}
