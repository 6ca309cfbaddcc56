//! The contract between compiled kernels and the runtime. It knows neither side's insides.

mod count;
mod entry;
mod info;
mod level;
mod watch;

pub use count::{Counts, Formula, Operator};
pub use entry::*;
pub use info::*;
pub use level::*;
pub use watch::*;
