//! The contract between compiled kernels and the runtime. It knows neither side's insides.

mod entry;
mod info;
mod level;

pub use entry::*;
pub use info::*;
pub use level::*;
