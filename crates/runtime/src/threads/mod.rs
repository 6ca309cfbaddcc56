//! Finds threads for a launch.
//!
//! A framework's OpenMP workers spin after each of its ops, and a second pool would fight them for cores. So
//! work runs on the process's OpenMP runtime where one is loaded, and on our own pool otherwise.

mod lent;
mod openmp;
mod pool;
mod process;

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::Error;
use crate::atomics::Arbiter;
use lent::Lender;
pub use lent::{ParallelFor, set_parallel_for};
pub use pool::wait_until;
use process::Process;

pub const MAX_THREADS: usize = 1024;

/// What [`set_num_threads`] was last given, or 0.
static CHOSEN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(0) };
}

/// This thread's place in its team. A launching thread has 0, and so has any that the host lends.
pub fn number() -> usize {
    NUMBER.get()
}

/// Takes pieces of a launch until none is left, so it does not matter how many threads call it.
type Job<'a> = &'a (dyn Fn() + Sync);

/// A job as a C callback.
///
/// # Safety
/// `job` must point to a [`Job`].
unsafe extern "C" fn call_job(job: *mut std::ffi::c_void) {
    // SAFETY: the caller vouches for it.
    unsafe { (*job.cast::<Job>())() }
}

/// Who runs a job. The calling thread always takes part.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Team {
    Caller,
    /// The caller alone, joined by others if the job goes on for a millisecond or two.
    Standby,
    /// As many of the threads as are to be had.
    Any,
}

pub fn run(team: Team, threads: usize, job: Job) -> Result<(), Error> {
    let process = Process::current();
    match team {
        Team::Caller => job(),
        Team::Any | Team::Standby if let Some(lender) = Lender::current() => lender.run(threads, job),
        Team::Standby => process.pool.run_with_standby(threads, job)?,
        Team::Any if let Some(openmp) = process.openmp() => openmp.run(threads, job),
        Team::Any => process.pool.run(threads, job)?,
    }
    Ok(())
}

/// Runs `lead` on this thread, and `job` on `threads - 1` others for as long as that lasts, which OpenMP would not
/// promise. `lead` is told how many threads there are, itself included: 1 if the others have such a job already.
pub fn run_exact(threads: usize, job: Job, lead: &dyn Fn(usize)) -> Result<(), Error> {
    if threads > 1 {
        return Process::current().pool.run_exact(threads, job, lead);
    }
    lead(1);
    Ok(())
}

pub fn arbiter() -> &'static Arbiter {
    &Process::current().arbiter
}

/// How many threads a launch from this thread may use.
pub fn num_threads() -> Result<usize, Error> {
    let process = Process::current();
    match (CHOSEN.load(Relaxed), process.threads_from_environment.clone()?) {
        (0, Some(threads)) => Ok(threads),
        (0, None) => Ok(process.openmp().and_then(|openmp| openmp.team_size(process.cores)).unwrap_or(process.cores)),
        (chosen, _) => Ok(chosen),
    }
}

/// Sets the threads for later launches from any thread, overriding `OARLOCK_NUM_THREADS`.
pub fn set_num_threads(threads: usize) -> Result<(), Error> {
    if !(1..=MAX_THREADS).contains(&threads) {
        return Err(Error::Setting(format!("the number of threads must be from 1 to {MAX_THREADS}")));
    }
    CHOSEN.store(threads, Relaxed);
    Ok(())
}

fn threads_from_environment() -> Result<Option<usize>, Error> {
    let text = std::env::var_os("OARLOCK_NUM_THREADS").unwrap_or_default();
    match text.to_string_lossy().trim() {
        "" => Ok(None),
        text => text.parse().ok().filter(|threads| (1..=MAX_THREADS).contains(threads)).map(Some).ok_or_else(|| {
            Error::Setting(format!("OARLOCK_NUM_THREADS must be a whole number from 1 to {MAX_THREADS}, not {text:?}"))
        }),
    }
}
