//! Puts the work of a process's GPUs on the recording's clock, and finds the call that launched each piece.

use oarlock_trace::spool::{Activity, Header};
use rustc_hash::FxHashMap;

use crate::trace::{Builder, Call, Span, Stream, Work};

/// If the clocks' rates differ by more than this share between two readings, the wall clock was set in between.
const MOST_DRIFT: f64 = 0.002;

/// Of one process.
#[derive(Default)]
pub struct Activities {
    /// Each with its correlation id and its label.
    pub done: Vec<(Activity, u32, u32)>,
    /// By correlation id.
    pub calls: FxHashMap<u32, Call>,
    /// The wall clock and the recording's clock, read together.
    pub clocks: Vec<(u64, u64)>,
    pub last_tracing: u64,
    pub last_flush: u64,
}

impl Activities {
    /// Calls before `restart` were warm-up.
    pub fn add_to(mut self, builder: &mut Builder, process: u32, restart: u64, header: &Header) {
        self.clocks.sort_unstable();
        let Some(&(first_reading, _)) = self.clocks.first() else { return };
        let ticks = |wall| ticks_at(wall, &self.clocks, header.clock.ticks_per_nanosecond());
        for &(Activity { device, stream, start, end, .. }, correlation, label) in &self.done {
            let call = self.calls.get(&correlation).copied().filter(|call| call.start >= restart);
            if call.is_some() || !header.is_bounded() && start >= first_reading {
                let work = Work { span: Span { start: ticks(start), end: ticks(end), label, name: 0 }, call };
                builder.trace.streams.entry(Stream { process, device, stream }).or_default().push(work);
            }
        }
    }
}

/// Between two readings the clocks keep step, and beyond them they run at `usual_rate`.
fn ticks_at(wall: u64, clocks: &[(u64, u64)], usual_rate: f64) -> u64 {
    let difference = |later: u64, earlier: u64| later.wrapping_sub(earlier) as i64 as f64;
    let index = clocks.partition_point(|reading| reading.0 <= wall).saturating_sub(1);
    let mut from = clocks[index];
    let mut rate = usual_rate;
    if let Some(&next) = clocks.get(index + 1).filter(|_| from.0 <= wall) {
        let measured = difference(next.1, from.1) / difference(next.0, from.0);
        if (measured / usual_rate - 1.0).abs() < MOST_DRIFT {
            rate = measured;
        } else if next.0 - wall < wall - from.0 {
            from = next;
        }
    }
    from.1.saturating_add_signed((difference(wall, from.0) * rate).round() as i64)
}

#[test]
fn drift_is_followed_and_a_jump_is_not() {
    let clocks = [(1_000_000, 5_000_000), (2_000_000, 7_002_000), (900_000_000, 9_002_000)];
    let ticks = [999_000, 1_500_000, 2_000_100, 899_999_900, 900_000_050].map(|wall| ticks_at(wall, &clocks, 2.0));
    assert_eq!(ticks, [4_998_000, 6_001_000, 7_002_200, 9_001_800, 9_002_100]);
}
