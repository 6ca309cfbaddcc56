//! Our own worker threads, started on first need. They run one job at a time.
//!
//! A job is *open* while its caller works on it. Workers join an open job that has a seat left, and the caller
//! waits only for those that joined, never for one that is still waking up.

use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, TryLockError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Job, NUMBER};
use crate::Error;

/// Long enough to bridge the Python between two launches.
const SPIN: Duration = Duration::from_micros(200);
/// How often the watchman looks at standby jobs, and how many empty looks send it to sleep.
const TICK: Duration = Duration::from_millis(1);
const IDLE_TICKS: u32 = 100;

/// [`Pool::state`] holds the number of workers in the job, these flags, and the job's serial number.
const JOINED: u64 = 0xffff;
const OPEN: u64 = 1 << 16;
const STANDBY: u64 = 1 << 17;
/// The job may be waiting for one that has yet to be launched, so none queues behind it.
const MAY_WAIT: u64 = 1 << 18;
const SERIAL: u64 = 1 << 19;

#[derive(Default)]
pub struct Pool {
    /// Held by the caller whose job this is.
    turn: Mutex<()>,
    state: AtomicU64,
    job: AtomicPtr<Job<'static>>,
    /// Workers with an index below this may join.
    seats: AtomicUsize,
    workers: RwLock<Vec<JoinHandle<()>>>,
    watchman: Mutex<Option<JoinHandle<()>>>,
    watching: AtomicBool,
    retiring: AtomicBool,
}

impl Pool {
    pub fn run(&'static self, threads: usize, job: Job) -> Result<(), Error> {
        self.open(threads, OPEN, job, &|_| job())
    }

    /// See [`super::run_exact`].
    pub fn run_exact(&'static self, threads: usize, job: Job, lead: &dyn Fn(usize)) -> Result<(), Error> {
        self.open(threads, OPEN | MAY_WAIT, job, lead)
    }

    fn open(&'static self, threads: usize, flags: u64, job: Job, lead: &dyn Fn(usize)) -> Result<(), Error> {
        let mut turn = None;
        wait_until(|| {
            turn = match self.turn.try_lock() {
                Ok(turn) => Some(turn),
                Err(TryLockError::Poisoned(turn)) => Some(turn.into_inner()),
                Err(TryLockError::WouldBlock) => None,
            };
            turn.is_some() || self.state.load(Relaxed) & MAY_WAIT != 0
        });
        let Some(turn) = turn else {
            lead(1);
            return Ok(());
        };
        self.hire(threads - 1)?;
        self.host(turn, threads, flags, job, || {
            self.wake_workers();
            lead(threads);
        });
        Ok(())
    }

    /// Runs `job` on this thread and disturbs no other, unless the watchman finds it still running.
    pub fn run_with_standby(&'static self, threads: usize, job: Job) -> Result<(), Error> {
        // A job that is probably tiny should not queue behind another, which has the cores anyway.
        let Ok(turn) = self.turn.try_lock() else {
            job();
            return Ok(());
        };
        let mut watchman = self.watchman.lock().unwrap_or_else(PoisonError::into_inner);
        if watchman.is_none() {
            *watchman = Some(spawn("oarlock-watch".into(), || self.watch())?);
        }
        self.host(turn, threads, STANDBY, job, move || {
            if !self.watching.load(SeqCst) {
                watchman.iter().for_each(wake);
            }
            drop(watchman);
            job();
        });
        Ok(())
    }

    /// Ends the threads unless a job is running, so that leak checkers find nothing of theirs. A later job starts more.
    pub fn retire(&self) {
        let Ok(_turn) = self.turn.try_lock() else { return };
        let end = |handle: JoinHandle<()>| {
            wake(&handle);
            // A signal's handler may exit from one of them.
            // SAFETY: `pthread_self` has no preconditions.
            if handle.as_pthread_t() != unsafe { libc::pthread_self() } {
                _ = handle.join();
            }
        };
        self.retiring.store(true, SeqCst);
        // The watchman goes first, since it hires.
        self.watchman.try_lock().ok().and_then(|mut watchman| watchman.take()).into_iter().for_each(end);
        self.workers.try_write().map(|mut workers| std::mem::take(&mut *workers)).into_iter().flatten().for_each(end);
        self.retiring.store(false, SeqCst);
    }

    /// Workers may join `job` while this thread runs `lead`.
    fn host(&self, _turn: MutexGuard<()>, threads: usize, flags: u64, mut job: Job, lead: impl FnOnce()) {
        /// Ends the job even if it unwinds, since workers hold a pointer to it.
        struct Close<'a>(&'a AtomicU64);
        impl Drop for Close<'_> {
            fn drop(&mut self) {
                self.0.fetch_and(!(OPEN | STANDBY | MAY_WAIT), Relaxed);
                wait_until(|| self.0.load(Acquire) & JOINED == 0);
            }
        }
        self.job.store((&raw mut job).cast(), Relaxed);
        self.seats.store(threads - 1, Relaxed);
        self.state.fetch_add(SERIAL | flags, SeqCst);
        let _close = Close(&self.state);
        lead();
    }

    fn hire(&'static self, count: usize) -> Result<(), Error> {
        let mut workers = self.workers.write().unwrap_or_else(PoisonError::into_inner);
        for index in workers.len()..count {
            workers.push(spawn(format!("oarlock-{index}"), move || self.serve(index))?);
        }
        Ok(())
    }

    fn wake_workers(&self) {
        let workers = self.workers.read().unwrap_or_else(PoisonError::into_inner);
        workers.iter().take(self.seats.load(Relaxed)).for_each(wake);
    }

    fn serve(&self, index: usize) {
        NUMBER.set(index + 1);
        let mut last_serial = 0;
        while !self.retiring.load(SeqCst) {
            let join = |state: u64| {
                let wanted = state & OPEN != 0 && state / SERIAL != last_serial && index < self.seats.load(Relaxed);
                wanted.then_some(state + 1)
            };
            if !spin_until(|| join(self.state.load(Acquire)).is_some()) {
                thread::park();
            }
            if let Ok(state) = self.state.fetch_update(Acquire, Acquire, join) {
                last_serial = state / SERIAL;
                // SAFETY: the job was open when this worker joined, so its caller waits until it has left.
                unsafe { (*self.job.load(Relaxed))() };
                self.state.fetch_sub(1, Release);
            }
        }
    }

    /// Opens any standby job that outlasts a tick.
    fn watch(&'static self) {
        let (mut last, mut idle) = (0, 0);
        while !self.retiring.load(SeqCst) {
            self.watching.store(true, SeqCst);
            thread::sleep(TICK);
            let state = self.state.load(Acquire);
            idle = if state == last { idle + 1 } else { 0 };
            if state == last && state & STANDBY != 0 {
                // Without more workers the job still ends, on its caller.
                _ = self.hire(self.seats.load(Relaxed));
                if self.state.compare_exchange(state, state ^ STANDBY | OPEN, SeqCst, Relaxed).is_ok() {
                    self.wake_workers();
                }
            } else if idle >= IDLE_TICKS {
                self.watching.store(false, SeqCst);
                if self.state.load(SeqCst) == state {
                    thread::park();
                }
            }
            last = state;
        }
    }
}

fn spawn(name: String, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, Error> {
    thread::Builder::new()
        .name(name)
        .spawn(body)
        .map_err(|error| Error::System(format!("cannot start a thread: {error}")))
}

fn wake(handle: &JoinHandle<()>) {
    handle.thread().unpark();
}

/// Spins at first, and then sleeps, for longer as the wait goes on.
pub fn wait_until(mut done: impl FnMut() -> bool) {
    if !spin_until(&mut done) {
        let start = Instant::now();
        while !done() {
            thread::sleep((start.elapsed() / 64).clamp(Duration::from_micros(20), TICK));
        }
    }
}

/// Whether `done` came true within [`SPIN`].
fn spin_until(mut done: impl FnMut() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..128 {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return false;
        }
        // With more threads than cores, the one that we wait for may need this core.
        thread::yield_now();
    }
}
