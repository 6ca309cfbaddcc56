//! Loads compiled kernels and runs their grids on threads. It knows neither LLVM, nor Python, nor the IR.

mod check;
mod cost;
mod count;
mod error;
mod float_mode;
mod helpers;
mod host;
mod kernel;
mod launch;
mod loader;
mod mapping;
mod print;
mod report;
mod scratch;
mod threads;

pub use error::Error;
pub use host::{host_level, last_level_cache_bytes, selected_level};
pub use kernel::Kernel;
pub use launch::Launch;
pub use report::failed_guards;
pub use threads::{MAX_THREADS, num_threads, set_num_threads};
