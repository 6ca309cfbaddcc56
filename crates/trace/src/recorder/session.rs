//! One process's part in a recording, and its place in the window.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::stream::Stream;
use crate::spool::{self, Spool};

/// Rises when the list of sessions may have changed.
pub static GENERATION: AtomicU64 = AtomicU64::new(1);
/// A forked child may have inherited held locks, so it abandons its parent's sessions and opens its own.
static SESSIONS: AtomicPtr<Mutex<Vec<Arc<Session>>>> = AtomicPtr::new(std::ptr::null_mut());
static FORKS: AtomicU64 = AtomicU64::new(0);

pub fn refresh() {
    GENERATION.fetch_add(1, Release);
}

pub fn all() -> Vec<Arc<Session>> {
    extern "C" fn after_fork() {
        SESSIONS.store(std::ptr::null_mut(), Relaxed);
        FORKS.fetch_add(1, Relaxed);
        refresh();
    }
    static WATCHES_FORKS: AtomicBool = AtomicBool::new(false);
    if !WATCHES_FORKS.swap(true, Relaxed) {
        // SAFETY: the handler only stores to atomics, which is allowed right after a fork.
        unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
    }
    if SESSIONS.load(Acquire).is_null() {
        _ = SESSIONS.compare_exchange(std::ptr::null_mut(), Box::leak(Box::default()), AcqRel, Acquire);
    }
    // SAFETY: it was set from a leaked box; only a child's single thread clears it, in `fork`.
    let mut sessions = lock(unsafe { &*SESSIONS.load(Acquire) });
    let known = |path: &Path| sessions.iter().find(|session| session.spool.path == *path).cloned();
    let open = |path: PathBuf| known(&path).or_else(|| Some(Arc::new(Session::new(Spool::open(&path).ok()?))));
    *sessions = spool::paths().into_iter().filter_map(open).collect();
    sessions.clone()
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the recording makes of a range.
#[derive(Clone, Copy, Default)]
pub struct Fate {
    pub is_recorded: bool,
    pub is_occurrence: bool,
    /// Whether it is one of the occurrences that make up the window.
    pub is_counted: bool,
}

pub struct Session {
    pub spool: Spool,
    /// Those of threads that have ended, for new threads to carry on.
    pub spare_streams: Mutex<Vec<Stream>>,
    /// Open ranges that have an id and are recorded or counted.
    pub started: Mutex<HashMap<u64, Fate>>,
    /// Occurrences of the window's range that have begun, and counted ones that have ended.
    begun: AtomicU64,
    ended: AtomicU64,
    /// Whether the program is between `nvprof_start` and `nvprof_stop`.
    is_capturing: AtomicBool,
    /// The least and greatest correlation ids of the recorded calls of a driver.
    first_call: AtomicU32,
    last_call: AtomicU32,
    forks: u64,
}

impl Session {
    fn new(spool: Spool) -> Session {
        let (spare_streams, started, begun, ended, is_capturing, last_call) = Default::default();
        let (first_call, forks) = (u32::MAX.into(), FORKS.load(Relaxed));
        Session { spool, spare_streams, started, begun, ended, is_capturing, first_call, last_call, forks }
    }

    /// Whether it is the parent's, whose chunks a child must not write to.
    pub fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    /// If `name` is the window's range, returns how many occurrences came before, and whether this one is counted.
    #[inline]
    pub fn begin_occurrence(&self, name: &[u8]) -> Option<(u64, bool)> {
        let header = self.spool.header();
        if header.count == 0 || !matches(header.pattern(), name) {
            return None;
        }
        let before = self.begun.fetch_add(1, Relaxed);
        header.occurrences.fetch_max(before + 1, Relaxed);
        if before == header.skip {
            header.open_windows.fetch_add(1, Relaxed);
        }
        Some((before, before.checked_sub(header.skip).is_some_and(|place| place < header.count)))
    }

    pub fn end_counted_occurrence(&self) {
        let header = self.spool.header();
        if self.ended.fetch_add(1, Relaxed) + 1 == header.count {
            header.open_windows.fetch_sub(1, Relaxed);
        }
    }

    /// Returns whether this begins the process's first capture range.
    pub fn set_capturing(&self, is_on: bool) -> bool {
        let header = self.spool.header();
        if !header.has_capture_range() || self.is_capturing.swap(is_on, Relaxed) == is_on {
            return false;
        }
        header.open_windows.fetch_add(if is_on { 1 } else { u64::MAX }, Relaxed);
        header.occurrences.store(1, Relaxed);
        is_on && self.begun.fetch_add(1, Relaxed) == 0
    }

    pub fn note_call(&self, correlation: u32) {
        self.first_call.fetch_min(correlation, Relaxed);
        self.last_call.fetch_max(correlation, Relaxed);
    }

    /// Work is reported long after its launch, and belongs to the window if its launch did.
    pub fn may_have_launched(&self, correlation: u32) -> bool {
        let (header, calls) = (self.spool.header(), self.first_call.load(Relaxed)..=self.last_call.load(Relaxed));
        header.end.load(Relaxed) == 0 && (!header.is_bounded() || calls.contains(&correlation))
    }

    /// A process that has the window's range, like a rank, follows its own. Others, like loaders, follow theirs.
    #[inline]
    pub fn is_open(&self) -> bool {
        let header = self.spool.header();
        match self.begun.load(Relaxed) {
            _ if header.end.load(Relaxed) != 0 => false,
            _ if !header.is_bounded() => true,
            0 => header.open_windows.load(Relaxed) != 0,
            _ if header.has_capture_range() => self.is_capturing.load(Relaxed),
            begun => begun > header.skip && self.ended.load(Relaxed) < header.count,
        }
    }
}

/// `*` stands for any text.
fn matches(pattern: &[u8], name: &[u8]) -> bool {
    let mut parts = pattern.split(|&byte| byte == b'*');
    let Some(mut rest) = name.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    for part in parts.filter(|part| !part.is_empty()) {
        let Some(at) = rest.windows(part.len()).position(|window| window == part) else { return false };
        rest = &rest[at + part.len()..];
    }
    rest.ends_with(last)
}

#[test]
fn a_star_stands_for_any_text() {
    let holds = |pattern: &str, name: &str| matches(pattern.as_bytes(), name.as_bytes());
    assert!(holds("step", "step") && holds("step *", "step 12") && holds("*", "") && holds("a*b**c", "a-b-bc"));
    assert!(!holds("step", "step 1") && !holds("step", "a step") && !holds("ab*ba", "aba") && !holds("a*b*c", "ac"));
}
