//! The thread state of one process. A forked child has none of its parent's threads, and may have inherited
//! held locks, so it abandons the parent's state and starts its own.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::{fs, ptr, thread};

use super::openmp::{Finder, OpenMp};
use super::pool::Pool;
use super::{MAX_THREADS, threads_from_environment};
use crate::Error;
use crate::atomics::Arbiter;

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());
static FORKED: AtomicBool = AtomicBool::new(false);

pub struct Process {
    pub pool: Pool,
    pub arbiter: Arbiter,
    /// The cores that affinity and cgroup limits allow.
    pub cores: usize,
    pub threads_from_environment: Result<Option<usize>, Error>,
    /// Absent in a forked child, where libgomp would wait for its parent's workers for ever.
    finder: Option<Finder>,
}

impl Process {
    pub fn current() -> &'static Process {
        if CURRENT.load(Acquire).is_null() {
            // SAFETY: the handler only stores to atomics, which is allowed right after a fork.
            unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
            // SAFETY: the handler does not unwind.
            unsafe { libc::atexit(at_exit) };
            let process = Box::leak(Box::new(Process {
                pool: Pool::default(),
                arbiter: Arbiter::default(),
                cores: thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS),
                threads_from_environment: threads_from_environment(),
                finder: (!FORKED.load(Relaxed) && !forked_without_exec()).then(Finder::default),
            }));
            _ = CURRENT.compare_exchange(ptr::null_mut(), process, AcqRel, Acquire);
        }
        // SAFETY: it was set above or before, from a leaked box; only a child's single thread clears it, in `fork`.
        unsafe { &*CURRENT.load(Acquire) }
    }

    pub fn openmp(&self) -> Option<&OpenMp> {
        self.finder.as_ref()?.find()
    }
}

extern "C" fn at_exit() {
    // SAFETY: it is null, or a leaked box.
    if let Some(process) = unsafe { CURRENT.load(Acquire).as_ref() } {
        process.pool.retire();
    }
}

extern "C" fn after_fork() {
    FORKED.store(true, Relaxed);
    CURRENT.store(ptr::null_mut(), Relaxed);
}

/// Asks the kernel, since the fork may have come before this library was loaded.
fn forked_without_exec() -> bool {
    const PF_FORKNOEXEC: u64 = 0x40;
    let flags = || {
        let stat = fs::read_to_string("/proc/self/stat").ok()?;
        stat.rsplit_once(')')?.1.split_whitespace().nth(6)?.parse::<u64>().ok()
    };
    flags().is_some_and(|flags| flags & PF_FORKNOEXEC != 0)
}
