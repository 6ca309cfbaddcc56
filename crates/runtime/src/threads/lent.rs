//! Threads that the host program lends.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::{Job, call_job};

/// Calls `task(state)` from 1 to `threads` times, on any threads, and returns once all those calls have.
pub type ParallelFor =
    unsafe extern "C" fn(host: *mut c_void, task: unsafe extern "C" fn(*mut c_void), state: *mut c_void, threads: i32);

pub struct Lender(ParallelFor, *mut c_void);

static LENDER: AtomicPtr<Lender> = AtomicPtr::new(ptr::null_mut());

/// # Safety
/// `parallel_for` must keep its contract when any thread calls it with `host`, until the launches that use it end.
pub unsafe fn set_parallel_for(parallel_for: Option<ParallelFor>, host: *mut c_void) {
    // The old one is leaked, since a launch may be reading it.
    LENDER.store(parallel_for.map_or(ptr::null_mut(), |function| Box::leak(Box::new(Lender(function, host)))), Release);
}

impl Lender {
    pub fn current() -> Option<&'static Lender> {
        // SAFETY: it is null, or a leaked box.
        unsafe { LENDER.load(Acquire).as_ref() }
    }

    pub fn run(&self, threads: usize, mut job: Job) {
        // SAFETY: the job is `Sync`, and the host promised to return only once every thread has left it.
        unsafe { (self.0)(self.1, call_job, (&raw mut job).cast(), threads as i32) }
    }
}
