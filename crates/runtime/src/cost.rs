//! Judges whether a launch is worth waking other threads for.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use oarlock_abi::{Elem, KernelInfo};

/// Below about this much, a launch is over before other threads would repay their start.
const TINY_CYCLES: u64 = 30_000;
const TINY_TIME: Duration = Duration::from_micros(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cost {
    Tiny,
    Large,
    /// The kernel's own loops decide, and only a measurement tells.
    Unknown(Fingerprint),
}

/// A hash of what usually sets a kernel's loop bounds: the grid and the integer arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fingerprint(u64);

pub fn estimate(info: &KernelInfo, arguments: &[u64], programs: u64) -> Cost {
    if info.work.saturating_mul(programs) >= TINY_CYCLES {
        return Cost::Large;
    }
    if !info.has_loops {
        return Cost::Tiny;
    }
    let integers = info.params.iter().zip(arguments).filter(|(param, _)| Elem::is_int(param.elem));
    let mix = |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Cost::Unknown(Fingerprint(integers.fold(mix(0, programs), |hash, (_, &word)| mix(hash, word)) | 1))
}

/// The fingerprints of recent launches that were tiny.
#[derive(Default)]
pub struct History([AtomicU64; 16]);

impl History {
    pub fn was_tiny(&self, launch: Fingerprint) -> bool {
        self.slot(launch).load(Relaxed) == launch.0
    }

    /// `busy` is summed over the threads.
    pub fn record(&self, launch: Fingerprint, busy: Duration) {
        let tiny = busy < TINY_TIME;
        if tiny != self.was_tiny(launch) {
            self.slot(launch).store(if tiny { launch.0 } else { 0 }, Relaxed);
        }
    }

    fn slot(&self, launch: Fingerprint) -> &AtomicU64 {
        &self.0[(launch.0 >> 60) as usize]
    }
}
