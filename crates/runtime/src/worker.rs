//! One thread's part of a launch. Where programs wait for one another, it starts more threads as they are needed.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread::{self, Scope};
use std::time::Duration;

use oarlock_abi::{Context, Polling};
use oarlock_trace::{Details, Kind};

use crate::atomics::Permit;
use crate::float_mode::DefaultFloatMode;
use crate::interrupt::Interrupts;
use crate::launch::State;
use crate::queue::Queue;
use crate::stall::{self, Detector, Stalled};
use crate::threads::{self, MAX_THREADS};
use crate::{Error, Kernel, helpers, scratch};

/// Nothing writes them. They are atomic only so that they take no room in the library's file.
static ZEROS: [AtomicU64; Context::ZERO_BYTES / 8] = [const { AtomicU64::new(0) }; _];
/// With no thread left to start, blocked programs get this long, since they may be waiting for the host.
const GRACE: Duration = Duration::from_secs(3);

pub struct Run<'a> {
    pub kernel: &'a Kernel,
    pub is_shared: bool,
    pub cache_bytes: u64,
    pub permit: Option<Permit<'a>>,
    pub state: State<'a>,
    pub queue: Queue,
}

/// What the helpers see of the thread that calls them, through [`Context::host`].
pub struct Worker<'a> {
    pub state: &'a State<'a>,
    /// Called by [`oarlock_abi::Helper::Wait`].
    pub on_wait: &'a dyn Fn(Polling, u64),
}

impl Run<'_> {
    /// Runs programs until none is left. Returns whether it ran any.
    pub fn work(&self) -> bool {
        self.work_with(&|_, _| helpers::pause(), || ())
    }

    fn work_with(&self, on_wait: &dyn Fn(Polling, u64), on_claim: impl Fn()) -> bool {
        let Ok(scratch) = scratch::arena(self.state.info.scratch_bytes).map_err(|error| self.state.fail(error)) else {
            return false;
        };
        let (launch, worker) = (self.state.launch, Worker { state: &self.state, on_wait });
        let context = Context {
            arguments: self.state.checking.map_or(launch.arguments, |checking| &checking.words).as_ptr(),
            grid: launch.grid,
            streaming: launch.streaming.into(),
            helpers: helpers::TABLE,
            host: (&raw const worker).cast(),
            cache_bytes: self.cache_bytes,
            zeros: ZEROS.as_ptr().cast(),
            locks: self.permit.as_ref().map_or(std::ptr::null(), Permit::locks),
        };
        let _mode = DefaultFloatMode::enter();
        let run = |begin: u64, end: u64, fresh: bool| {
            // SAFETY: the caller of `launch` vouches for the code and the arguments; the arena is this thread's.
            let stopped = unsafe { (self.kernel.code.entry)(&context, begin, end, scratch, fresh.into()) };
            if stopped != 0 && !self.state.has_failed() {
                self.state.fail(Error::Internal("the kernel stopped without being asked to".into()));
            }
        };
        let mut fresh = true;
        let mut _range = None;
        let mut claims = self.queue.claims(threads::number());
        while !self.state.has_failed()
            && let Some((begin, end)) = claims.next()
        {
            if fresh && self.is_shared {
                _range = Some(oarlock_trace::span(Kind::Work, &self.state.info.name, Details::default));
            }
            on_claim();
            run(begin, end, fresh);
            fresh = false;
        }
        if self.state.info.defers_updates && !fresh {
            run(0, 0, false);
        }
        if launch.streaming {
            // Stores that bypass the caches are not ordered by the release that ends this thread's part.
            std::sync::atomic::fence(SeqCst);
        }
        !fresh
    }

    /// Runs a launch whose programs may wait for one another, on `threads` threads at first. Up to `pooled` of them
    /// come from the pool.
    pub fn work_concurrently(&self, threads: usize, pooled: usize) -> Result<(), Error> {
        let crew = Crew { run: self, running: AtomicUsize::new(0), detector: Detector::default() };
        thread::scope(|scope| {
            let lead = |pooled: usize| {
                crew.start(scope, threads - pooled);
                crew.lead(scope);
            };
            let join = || {
                crew.running.fetch_add(1, SeqCst);
                crew.work(scope, None);
            };
            threads::run_exact(pooled, &join, &lead)
        })
    }
}

/// The threads of a launch whose programs may wait for one another.
struct Crew<'a> {
    run: &'a Run<'a>,
    /// Those that are working, or being started.
    running: AtomicUsize,
    detector: Detector,
}

impl Crew<'_> {
    /// The launching thread's part. It looks for interrupts until the others have ended too.
    fn lead<'s>(&'s self, scope: &'s Scope<'s, '_>) {
        let interrupts = Interrupts::default();
        self.running.fetch_add(1, SeqCst);
        self.work(scope, Some(&interrupts));
        threads::wait_until(|| {
            self.check(&interrupts);
            self.running.load(SeqCst) == 0
        });
    }

    /// The thread has been counted in `running`.
    fn work<'s>(&'s self, scope: &'s Scope<'s, '_>, interrupts: Option<&Interrupts>) {
        let (iterations, advanced, next_round) = (Cell::new(0_u32), Cell::new(false), Cell::new(0));
        let on_wait = |polling: Polling, iteration: u64| {
            advanced.set(advanced.get() || iteration == 1);
            iterations.set(iterations.get().wrapping_add(1));
            let reports = iterations.get().is_multiple_of(stall::REPORT_EVERY);
            if reports {
                let mut round = next_round.get();
                let stalled = self.detector.report(&mut round, advanced.take(), polling, self.running.load(SeqCst));
                next_round.set(round);
                stalled.into_iter().for_each(|stalled| self.relieve(scope, stalled));
            }
            // An iteration that works may take long.
            if reports || (polling == Polling::WhileWorking && iterations.get().is_multiple_of(16)) {
                interrupts.into_iter().for_each(|interrupts| self.check(interrupts));
            }
            // The awaited program may be on a thread that has no core at the moment.
            if reports { thread::yield_now() } else { std::hint::spin_loop() }
        };
        self.run.work_with(&on_wait, || advanced.set(true));
        self.running.fetch_sub(1, SeqCst);
    }

    fn check(&self, interrupts: &Interrupts) {
        if !self.run.state.has_failed() && interrupts.has_arrived() {
            self.run.state.fail(Error::Interrupted(self.run.state.info.name.clone()));
        }
    }

    /// Doubles the threads, so that programs which have not started can.
    fn relieve<'s>(&'s self, scope: &'s Scope<'s, '_>, stalled: Stalled) {
        let (running, unclaimed) = (self.running.load(SeqCst), self.run.queue.unclaimed());
        if running < MAX_THREADS {
            self.start(scope, unclaimed.min(running.min(MAX_THREADS - running) as u64) as usize);
        } else if unclaimed > 0 && stalled.blocked_for.is_some_and(|time| time > GRACE) {
            let (name, programs) = (&self.run.state.info.name, self.run.queue.programs);
            self.run.state.fail(Error::Launch(format!(
                "{name} is deadlocked: {running} of its {programs} programs are waiting, as at a grid-wide barrier, \
                 and the CPU runs no more at once; shrink the grid to {MAX_THREADS} programs, or launch two kernels"
            )));
        }
    }

    fn start<'s>(&'s self, scope: &'s Scope<'s, '_>, threads: usize) {
        for _ in 0..threads {
            self.running.fetch_add(1, SeqCst);
            let builder = thread::Builder::new().name("oarlock-extra".into());
            if let Err(error) = builder.spawn_scoped(scope, || self.work(scope, None)) {
                let (name, running) = (&self.run.state.info.name, self.running.fetch_sub(1, SeqCst));
                return self.run.state.fail(Error::System(format!(
                    "the programs of {name} wait for one another, so each needs a thread, and thread {running} \
                     cannot be started: {error}; shrink the grid"
                )));
            }
        }
    }
}
