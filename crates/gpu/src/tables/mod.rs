//! The functions that we call in each vendor's libraries, under their own names.

mod amd;
mod nvidia;
mod tracing;

pub use amd::*;
pub use nvidia::*;
pub use tracing::*;

/// NCCL and RCCL share their names and types.
macro_rules! collectives {
    (mod $module:ident = $spec:expr; use $header:literal;) => {
        library! {
            mod $module = $spec;
            use $header;
            const ncclFloat32 = 7;
            const ncclSum = 0;
            fn ncclGetVersion(version: *mut c_int) -> Status;
            fn ncclGetErrorString(status: c_int) -> *const c_char;
            fn ncclCommInitAll(communicators: *mut Handle, count: c_int, devices: *const c_int) -> Status;
            fn ncclCommDestroy(communicator: Handle) -> Status;
            fn ncclAllReduce(
                from: Handle, to: Handle, count: usize, element: c_int, operation: c_int, communicator: Handle,
                stream: Handle,
            ) -> Status;
        }
    };
}
use collectives;

/// The `describe` of a library whose `function` returns a status's text.
macro_rules! described_by {
    ($function:ident) => {
        // SAFETY: it takes any number, and returns a static string.
        |status| unsafe { crate::library::text($function(status)) }
    };
}
use described_by;
