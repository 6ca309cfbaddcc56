//! Ranges for profilers: any NVTX or ROCTX tool, and the recorder behind `oarlock profile`.
//!
//! ```
//! let _step = oarlock_trace::range("step");
//! assert_eq!(oarlock_trace::range_push("load"), 1);
//! oarlock_trace::mark("halfway");
//! assert_eq!(oarlock_trace::range_pop(), 1);
//! ```
//!
//! A process may hold several copies of this crate, of different releases. Each finds the listeners for itself
//! (`listeners`), and one of them, named by the environment, records for all (`recorder`).

mod clock;
mod event;
mod library;
mod listeners;
mod nvtx;
mod ranges;
mod recorder;
mod roctx;
#[doc(hidden)]
pub mod spool;

#[doc(hidden)]
pub use event::{Details, Kind};
#[doc(hidden)]
pub use library::Library;
#[doc(hidden)]
pub use listeners::{is_on, is_recording, refresh_every_copy};
#[doc(hidden)]
pub use ranges::span;
pub use ranges::{Range, mark, range, range_end, range_pop, range_push, range_start};
#[doc(hidden)]
pub use recorder::collect;
