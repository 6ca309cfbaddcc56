//! The clock of a recording, which all of its processes share.

use std::time::Duration;

/// Long enough to learn the counter's rate to a few parts in 100,000.
const CALIBRATION: Duration = Duration::from_millis(3);

/// The processor's counter, which is read in a third of the time that the kernel's clock takes; or else that clock.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Clock {
    /// 0 for the kernel's clock.
    nanos_per_tick: f64,
}

impl Clock {
    pub(crate) fn choose() -> Clock {
        // The kernel uses the counter only if it is steady, and agrees between cores.
        let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        if !cfg!(target_arch = "x86_64") || !source.is_ok_and(|source| source == b"tsc\n") {
            return Clock { nanos_per_tick: 0.0 };
        }
        let first = read_both(monotonic_nanos, ticks);
        std::thread::sleep(CALIBRATION);
        let last = read_both(monotonic_nanos, ticks);
        Clock { nanos_per_tick: (last.0 - first.0) as f64 / (last.1 - first.1) as f64 }
    }

    #[inline]
    pub(crate) fn now(self) -> u64 {
        if self.nanos_per_tick.to_bits() == 0 { monotonic_nanos() } else { ticks() }
    }

    /// The nanoseconds in a difference of two readings.
    pub fn nanos(self, difference: u64) -> u64 {
        if self.nanos_per_tick == 0.0 { difference } else { (difference as f64 * self.nanos_per_tick) as u64 }
    }

    pub fn ticks_per_nanosecond(self) -> f64 {
        if self.nanos_per_tick == 0.0 { 1.0 } else { self.nanos_per_tick.recip() }
    }
}

/// Two clocks at one instant. The quickest try is the one that nothing interrupted.
pub fn read_both(first: impl Fn() -> u64, second: impl Fn() -> u64) -> (u64, u64) {
    let tries = (0..16).map(|_| (second(), first(), second()));
    tries.min_by_key(|(before, _, after)| after.abs_diff(*before)).map_or((0, 0), |(before, nanos, _)| (nanos, before))
}

#[inline]
fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    monotonic_nanos()
}

pub(crate) fn monotonic_nanos() -> u64 {
    nanos_of(libc::CLOCK_MONOTONIC)
}

/// The clock of a GPU's times, since it is the one that CUPTI's other clients expect.
pub fn wall_nanos() -> u64 {
    nanos_of(libc::CLOCK_REALTIME)
}

fn nanos_of(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
