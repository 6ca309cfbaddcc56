//! Runs a grid: picks the threads, and deals programs out to them in rising order.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use oarlock_abi::{Context, KernelInfo};
use oarlock_trace::{Details, Kind};

use crate::check::Checking;
use crate::cost::{self, Cost};
use crate::float_mode::DefaultFloatMode;
use crate::threads::{self, Team};
use crate::{Error, Kernel, helpers, host, scratch};

/// Nothing writes them. They are atomic only so that they take no room in the library's file.
static ZEROS: [AtomicU64; Context::ZERO_BYTES / 8] = [const { AtomicU64::new(0) }; _];

#[derive(Clone, Copy, Debug, Default)]
pub struct Launch<'a> {
    /// One word per parameter: an address, or a scalar's bits in the low bytes.
    pub arguments: &'a [u64],
    /// For a kernel that checks its accesses: the allocation behind each parameter, where that is known.
    pub storages: &'a [Option<Range<u64>>],
    pub grid: [u32; 3],
    /// Whether the launch writes far more than the caches hold.
    pub streaming: bool,
    /// Whether all programs must be running at once, as a grid-wide barrier needs.
    pub cooperative: bool,
    /// For profiles: the kernel's constexprs, as in `BLOCK=128, EVEN=True`.
    pub config: &'a str,
    /// For profiles: the sizes of the tensors that are read plus those of the ones that are written, or 0.
    pub tensor_bytes: u64,
}

impl Kernel {
    /// Runs every program, and returns once all have ended or one has failed.
    ///
    /// # Safety
    /// The object must be a kernel that this CPU runs and that its [`KernelInfo`] describes, and every address
    /// that the kernel accesses with these arguments must be valid for that access.
    pub unsafe fn launch(&self, launch: &Launch) -> Result<(), Error> {
        let programs = self.count_programs(launch)?;
        if programs == 0 {
            return Ok(());
        }
        let _range = oarlock_trace::span(Kind::Kernel, &self.info.name, || self.details(launch));
        let threads = threads::num_threads()?;
        if launch.cooperative && programs > threads as u64 {
            return Err(Error::Launch(format!(
                "a cooperative launch needs all of its {programs} programs running at once, but there are \
                 {threads} threads; shrink the grid, or raise OARLOCK_NUM_THREADS"
            )));
        }
        let one_by_one = self.info.waits || launch.cooperative;
        let mut measured = None;
        let team = match cost::estimate(&self.info, launch.arguments, programs) {
            _ if programs == 1 || threads == 1 => Team::Caller,
            _ if one_by_one => Team::Exact,
            Cost::Tiny => Team::Caller,
            Cost::Large => Team::Any,
            Cost::Unknown(fingerprint) => {
                measured = Some(fingerprint);
                // Bounds may come from memory too, so help still arrives if the guess proves wrong.
                if self.history.was_tiny(fingerprint) { Team::Standby } else { Team::Any }
            }
        };
        let checking = self.info.checks.as_ref().map(|checks| Checking::new(&self.info, checks, launch, programs));
        let checking = checking.transpose()?;
        let run = Run {
            kernel: self,
            is_shared: team != Team::Caller,
            cache_bytes: host::cache_share(threads),
            state: State { info: &self.info, launch, checking: checking.as_ref(), failure: OnceLock::new() },
            queue: Queue {
                next: AtomicU64::new(0),
                programs,
                shares: match team {
                    Team::Caller => 1,
                    Team::Exact => u64::MAX,
                    Team::Any | Team::Standby => 2 * threads as u64,
                },
            },
        };
        if let Some(fingerprint) = measured {
            let busy_nanos = AtomicU64::new(0);
            threads::run(team, threads, &|| {
                let start = Instant::now();
                if run.work() {
                    busy_nanos.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
                }
            })?;
            self.history.record(fingerprint, Duration::from_nanos(busy_nanos.into_inner()));
        } else {
            threads::run(team, threads, &|| _ = run.work())?;
        }
        run.state.failure.into_inner().map_or(Ok(()), Err)
    }

    #[cold]
    fn details<'a>(&self, launch: &Launch<'a>) -> Details<'a> {
        let mut details = Details { grid: launch.grid, config: launch.config, ..Details::default() };
        if oarlock_trace::is_recording() {
            let totals = self.counter.totals(&self.info, launch.arguments, launch.grid);
            // A lookup touches less than its table, and a matmul reads its operands many times over.
            details.bytes = launch.tensor_bytes.min(if totals.bytes == 0 { u64::MAX } else { totals.bytes });
            details.flops = totals.flops;
        }
        details
    }

    fn count_programs(&self, launch: &Launch) -> Result<u64, Error> {
        let (name, wanted, given) = (&self.info.name, self.info.params.len(), launch.arguments.len());
        if wanted != given {
            return Err(Error::Launch(format!("{name} takes {wanted} arguments, but was given {given}")));
        }
        // Program ids are i32.
        let multiply = |count: i64, size: u32| count.checked_mul(i32::try_from(size).ok()?.into());
        match launch.grid.into_iter().try_fold(1, multiply) {
            Some(programs) => Ok(programs as u64),
            None => Err(Error::Launch(format!(
                "the grid {:?} is too large: an axis must stay below 2^31, and the product below 2^63",
                launch.grid
            ))),
        }
    }
}

/// What the helpers see of a launch, through [`Context::host`].
pub(crate) struct State<'a> {
    pub info: &'a KernelInfo,
    pub launch: &'a Launch<'a>,
    pub checking: Option<&'a Checking>,
    /// The first failure, which stops the launch.
    pub failure: OnceLock<Error>,
}

impl State<'_> {
    pub fn fail(&self, error: Error) {
        _ = self.failure.set(error);
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }
}

/// The programs that no thread has claimed yet. It has its cache lines to itself.
#[repr(align(128))]
struct Queue {
    next: AtomicU64,
    programs: u64,
    /// A claim takes one in this many of the remaining programs. Long runs keep neighbours, which share cache
    /// lines, on one thread; short runs at the end let the threads finish together.
    shares: u64,
}

impl Queue {
    fn claim(&self) -> Option<(u64, u64)> {
        let end = |begin: u64| begin + (self.programs - begin).div_ceil(self.shares);
        let begin = self.next.fetch_update(Relaxed, Relaxed, |begin| (begin < self.programs).then(|| end(begin)));
        begin.ok().map(|begin| (begin, end(begin)))
    }
}

struct Run<'a> {
    kernel: &'a Kernel,
    is_shared: bool,
    cache_bytes: u64,
    state: State<'a>,
    queue: Queue,
}

impl Run<'_> {
    /// One thread's part of the launch. Returns whether it ran any program.
    fn work(&self) -> bool {
        let Ok(scratch) = scratch::arena(self.state.info.scratch_bytes).map_err(|error| self.state.fail(error)) else {
            return false;
        };
        let launch = self.state.launch;
        let context = Context {
            arguments: self.state.checking.map_or(launch.arguments, |checking| &checking.words).as_ptr(),
            grid: launch.grid,
            streaming: launch.streaming.into(),
            helpers: helpers::TABLE,
            host: (&raw const self.state).cast(),
            cache_bytes: self.cache_bytes,
            zeros: ZEROS.as_ptr().cast(),
        };
        let _mode = DefaultFloatMode::enter();
        let mut fresh = true;
        let mut _range = None;
        while !self.state.has_failed()
            && let Some((begin, end)) = self.queue.claim()
        {
            if fresh && self.is_shared {
                _range = Some(oarlock_trace::span(Kind::Work, &self.state.info.name, Details::default));
            }
            // SAFETY: the caller of `launch` vouches for the code and the arguments; the arena is this thread's.
            let stopped = unsafe { (self.kernel.code.entry)(&context, begin, end, scratch, fresh.into()) };
            if stopped != 0 && !self.state.has_failed() {
                self.state.fail(Error::Internal("the kernel stopped without being asked to".into()));
            }
            fresh = false;
        }
        if launch.streaming {
            // Stores that bypass the caches are not ordered by the release that ends this thread's part.
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        }
        !fresh
    }
}
