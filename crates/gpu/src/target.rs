//! Vendors, architectures and versions.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vendor {
    Nvidia,
    Amd,
}

impl Vendor {
    pub const ALL: [Vendor; 2] = [Vendor::Nvidia, Vendor::Amd];

    /// The first part of its targets' names.
    pub fn backend(self) -> &'static str {
        match self {
            Vendor::Nvidia => "cuda",
            Vendor::Amd => "hip",
        }
    }
}

impl fmt::Display for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Vendor::Nvidia => "NVIDIA",
            Vendor::Amd => "AMD",
        })
    }
}

/// What code is built for, written as `cuda:80` or `hip:gfx942`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Cuda(u32),
    Hip(String),
}

impl Target {
    /// The targets whose code a device of this one runs, best first. A cubin also suits later minor revisions, but
    /// from sm_90 on Triton builds for the `a` variants, which suit no other.
    pub fn runs(&self) -> Vec<Target> {
        match *self {
            Target::Cuda(sm) if sm < 90 => (sm / 10 * 10..=sm).rev().map(Target::Cuda).collect(),
            _ => vec![self.clone()],
        }
    }

    /// The earlier targets whose PTX the driver can compile for a device of this one, best first.
    pub fn compiles_ptx_of(&self) -> Vec<Target> {
        match *self {
            Target::Cuda(sm) => (70..(sm / 10 * 10).min(90)).rev().map(Target::Cuda).collect(),
            Target::Hip(_) => vec![],
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Target::Cuda(sm) => write!(f, "cuda:{sm}"),
            Target::Hip(name) => write!(f, "hip:{name}"),
        }
    }
}

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
