//! What `oarlock doctor` asks of each library: its version, and a small piece of real work with a known answer.

// Each block passes the addresses of locals, and buffers of the sizes that it names.
#![allow(clippy::undocumented_unsafe_blocks)]

mod amd;
mod nvidia;
mod work;

use crate::error::Result;
use crate::library::Library;

pub struct Probe {
    pub library: &'static Library,
    pub version: fn() -> Result<String>,
    /// Says what it did. [`crate::Error::NoDevice`] means that it could do nothing without one.
    pub self_test: fn() -> Result<String>,
}

/// One for each table.
pub fn all() -> impl Iterator<Item = &'static Probe> {
    nvidia::PROBES.iter().chain(&amd::PROBES)
}
