//! The reference semantics of tile IR, and the oracle of the compiler's tests.
//!
//! It runs one program after another and one op after another, on tiles that are plain lists of bit patterns. Where
//! an op allows several results, it picks one. It shares no arithmetic with the compiler but the scalar math library.

pub mod float;
mod machine;
mod memory;
mod pointwise;
mod tiles;

use oarlock_abi::SiteKind;
use oarlock_ir::{Error, Function, Location};

pub use memory::{Access, Buffers, Memory};

#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// One word per parameter: an address, or a scalar's bits.
    pub arguments: &'a [u64],
    pub grid: [u32; 3],
    /// Roughly how many lanes may be computed before the run is given up, so that it always ends.
    pub fuel: u64,
}

/// One active lane of a `Report` op.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub kind: SiteKind,
    pub location: Location,
    pub program: u64,
    pub lane: usize,
    pub values: Vec<u64>,
}

/// Runs every program in rising order and returns what they printed. A failed assertion is an error, and so is an
/// active lane that `memory` refuses.
pub fn run(function: &Function, launch: &Launch, memory: &mut dyn Memory) -> Result<Vec<Report>, Error> {
    oarlock_ir::verify_tile(function)?;
    machine::run(function, launch, memory)
}
