//! When a GPU ran each kernel and copy, from the vendors' tracing libraries. A failure ends in a note for the report,
//! and never reaches the program.

pub mod cupti;
pub mod rocprofiler;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use oarlock_trace::{Kind, collect};

/// A process that is killed loses what its GPU did in about this time.
const FLUSH_PERIOD: Duration = Duration::from_millis(250);

const TO_DEVICE: &[u8] = b"copy host to device";
const TO_HOST: &[u8] = b"copy device to host";
const ON_DEVICE: &[u8] = b"copy device to device";
const OTHER_COPY: &[u8] = b"copy";

/// The process that began tracing. A forked child has no use of its parent's GPU, and may have inherited held locks.
struct Owner(AtomicU32);

impl Owner {
    const fn new() -> Owner {
        Owner(AtomicU32::new(0))
    }

    /// Returns whether this is the first claim.
    fn claim(&self) -> bool {
        self.0.compare_exchange(0, std::process::id(), Relaxed, Relaxed).is_ok()
    }

    fn is_parent(&self) -> bool {
        ![0, std::process::id()].contains(&self.0.load(Relaxed))
    }
}

/// Until then the vendor's libraries may still be starting, and rocprofiler-sdk aborts if it is flushed meanwhile.
static HAS_QUEUED: AtomicBool = AtomicBool::new(false);

/// Begins the range of a call that queues work.
fn begin_call(correlation: u32, name: &[u8]) {
    if !HAS_QUEUED.load(Relaxed) {
        HAS_QUEUED.store(true, Relaxed);
    }
    collect::push(Kind::Driver, correlation, name);
}

/// Without the thread, work is still delivered as buffers fill and at the end.
fn flush_periodically(flush: fn()) {
    _ = std::thread::Builder::new().name("oarlock-flush".into()).spawn(move || {
        loop {
            std::thread::sleep(FLUSH_PERIOD);
            if HAS_QUEUED.load(Relaxed) {
                flush();
            }
        }
    });
}
