//! The programs of a launch that no thread has claimed yet.
//!
//! Each thread starts on a part of the grid that is always the same, as under OpenMP's static schedule, so that it finds
//! in its own caches what it touched in the last launch or the framework's last op. It then helps with the other parts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

/// It has its cache lines to itself.
#[repr(align(128))]
struct Part {
    next: AtomicU64,
    end: u64,
}

pub struct Queue {
    parts: SmallVec<[Part; 2]>,
    pub programs: u64,
    /// A claim takes one in this many of a part's remaining programs. Long runs keep neighbours, which share cache
    /// lines, on one thread; short runs at the end let the threads finish together.
    shares: u64,
    /// The fewest that a claim takes.
    least: u64,
}

impl Queue {
    fn new(programs: u64, parts: u64, shares: u64, least: u64) -> Queue {
        let start = |part: u64| part * (programs / parts) + part.min(programs % parts);
        let parts = (0..parts).map(|part| Part { next: start(part).into(), end: start(part + 1) }).collect();
        Queue { parts, programs, shares, least }
    }

    pub fn all_at_once(programs: u64) -> Queue {
        Queue::new(programs, 1, 1, 1)
    }

    /// In rising order.
    pub fn one_by_one(programs: u64) -> Queue {
        Queue::new(programs, 1, u64::MAX, 1)
    }

    /// Neighbours are claimed `together`, as far as each thread then has some.
    pub fn shared(programs: u64, threads: usize, together: u32) -> Queue {
        Queue::new(programs, programs.min(threads as u64), 2, together.into())
    }

    /// The ranges that the thread of this number claims, each as it is asked for.
    pub fn claims(&self, thread: usize) -> impl Iterator<Item = (u64, u64)> {
        let (before, own) = self.parts.split_at(thread % self.parts.len());
        own.iter().chain(before).flat_map(|part| std::iter::from_fn(|| self.claim(part)))
    }

    fn claim(&self, part: &Part) -> Option<(u64, u64)> {
        let end = |begin: u64| part.end.min(begin + (part.end - begin).div_ceil(self.shares).max(self.least));
        let begin = part.next.fetch_update(Relaxed, Relaxed, |begin| (begin < part.end).then(|| end(begin)));
        begin.ok().map(|begin| (begin, end(begin)))
    }

    pub fn unclaimed(&self) -> u64 {
        self.parts.iter().map(|part| part.end - part.next.load(Relaxed)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::Queue;

    #[test]
    fn a_thread_starts_on_its_own_part_and_then_takes_all_that_is_left() {
        let queue = Queue::shared(11, 3, 1);
        assert_eq!(queue.claims(2).next(), Some((8, 10)));
        let rest = Vec::from_iter(queue.claims(1));
        assert_eq!(rest, [(4, 6), (6, 7), (7, 8), (10, 11), (0, 2), (2, 3), (3, 4)]);
        assert_eq!(queue.unclaimed(), 0);
    }

    #[test]
    fn neighbours_that_run_as_one_still_leave_each_thread_its_part() {
        assert_eq!(Vec::from_iter(Queue::shared(12, 2, 16).claims(0)), [(0, 6), (6, 12)]);
    }
}
