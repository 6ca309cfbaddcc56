//! Notices that every running program of a launch is waiting, so that only a program that has not started can help.
//!
//! Threads report in *rounds*: one ends once each running thread has reported. A thread that gets on with its program
//! holds up the round, and one that has begun a new wait ends the stall. So a contended lock is never a stall.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use oarlock_abi::Polling;

/// Iterations of polling loops between a thread's reports.
pub const REPORT_EVERY: u32 = 256;
/// How many iterations, over all threads, make a stall. A loop that does more than poll may well end by itself, and
/// more threads would then only be in the way.
fn patience(polling: Polling) -> u64 {
    match polling {
        Polling::Only => 1 << 13,
        Polling::Bounded => 1 << 17,
        Polling::WhileWorking => 1 << 25,
    }
}
/// The first round of a stall may hold reports from before it began.
const LEAST_ROUNDS: u64 = 3;

pub struct Stalled {
    /// How long it has lasted, if every loop in it only polls.
    pub blocked_for: Option<Duration>,
}

#[derive(Default)]
pub struct Detector(Mutex<Rounds>);

#[derive(Default)]
struct Rounds {
    number: u64,
    reported: usize,
    stall: Option<Stall>,
}

struct Stall {
    first_round: u64,
    start: Instant,
    iterations: u64,
    /// That of the loop that is likeliest to end by itself.
    polling: Polling,
}

impl Detector {
    /// `next_round` is the reporting thread's own, and starts at 0. `advanced` tells whether that thread has begun a
    /// wait since its last report. Only the thread that ends a round hears of a stall.
    pub fn report(&self, next_round: &mut u64, advanced: bool, polling: Polling, running: usize) -> Option<Stalled> {
        let rounds = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if advanced {
            rounds.stall = None;
        }
        let new = || Stall { first_round: rounds.number, start: Instant::now(), iterations: 0, polling };
        let stall = rounds.stall.get_or_insert_with(new);
        stall.iterations += u64::from(REPORT_EVERY);
        stall.polling = stall.polling.min(polling);
        rounds.reported += usize::from(std::mem::replace(next_round, rounds.number + 1) <= rounds.number);
        if rounds.reported < running {
            return None;
        }
        (rounds.number, rounds.reported) = (rounds.number + 1, 0);
        let has_lasted =
            rounds.number - stall.first_round >= LEAST_ROUNDS && stall.iterations >= patience(stall.polling);
        has_lasted.then(|| Stalled { blocked_for: (stall.polling == Polling::Only).then(|| stall.start.elapsed()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a stall is found when three threads run, and `reporting` of them report in turn.
    fn stalls(reporting: usize, polling: Polling, advances: impl Fn(usize) -> bool) -> bool {
        let (detector, mut rounds) = (Detector::default(), [0; 3]);
        (0..10_000).any(|at| detector.report(&mut rounds[at % reporting], advances(at), polling, 3).is_some())
    }

    #[test]
    fn only_threads_that_all_stay_in_one_wait_are_stalled() {
        assert!(stalls(3, Polling::Only, |at| at < 3));
        assert!(stalls(3, Polling::Bounded, |at| at < 3));
        assert!(!stalls(2, Polling::Only, |at| at < 3), "the third holds a lock");
        assert!(!stalls(3, Polling::Only, |at| at % 20 == 0), "a lock changes hands");
        assert!(!stalls(3, Polling::WhileWorking, |at| at < 3), "a queue of work");
    }
}
