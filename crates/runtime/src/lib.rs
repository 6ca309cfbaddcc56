//! Runs compiled kernels, launch plans and bundles. It knows neither LLVM, nor Python, nor the IR.
//!
//! Programs start at [`Bundle::open`]. What these pages do not show is for Oarlock's other crates, and may change.

mod atomics;
mod bundle;
mod check;
mod cost;
mod count;
mod device;
mod error;
mod files;
mod float_mode;
mod helpers;
mod host;
mod interrupt;
mod kernel;
mod launch;
mod loader;
mod mapping;
mod op;
mod overlap;
mod plan;
mod print;
mod queue;
mod report;
mod scratch;
mod stall;
mod tensor;
mod threads;
mod word;
mod worker;

pub use bundle::Bundle;
pub use device::{Allocator, Temporaries};
pub use error::Error;
pub use op::{Call, Nesting, Op, Output};
pub use plan::Value;
pub use tensor::{DType, DeviceId, MAX_RANK, Tensor};
pub use threads::{MAX_THREADS, ParallelFor, num_threads, set_num_threads, set_parallel_for};
#[doc(hidden)]
pub use {
    check::requested_checks,
    device::Description,
    files::replace as replace_file,
    host::{host_level, last_level_cache_bytes, selected_level, should_stream},
    interrupt::set_interrupt_check,
    kernel::Kernel,
    launch::Launch,
    op::{Assumptions, Build, Source},
    plan::Context,
    report::failed_guards,
    word::{float_word, integer_word},
};
