//! Runs a grid: picks the threads, and deals programs out to them.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use oarlock_abi::KernelInfo;
use oarlock_trace::{Details, Kind};

use crate::check::Checking;
use crate::cost::{self, Cost};
use crate::queue::Queue;
use crate::threads::{self, MAX_THREADS, Team};
use crate::worker::Run;
use crate::{Error, Kernel, host};

#[derive(Clone, Copy, Debug, Default)]
pub struct Launch<'a> {
    /// One word per parameter: an address, or a scalar's bits in the low bytes.
    pub arguments: &'a [u64],
    /// For a kernel that checks its accesses: the allocation behind each parameter, where that is known.
    pub storages: &'a [Option<Range<u64>>],
    /// The same for the address of that allocation's marks, or 0; see [`oarlock_abi::Checks`].
    pub marks: &'a [u64],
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
        if launch.cooperative && programs > MAX_THREADS as u64 {
            return Err(Error::Launch(format!(
                "a cooperative launch needs all of its {programs} programs running at once, and the CPU runs at most \
                 {MAX_THREADS}; shrink the grid, and have each program loop over several blocks"
            )));
        }
        let one_by_one = self.info.waits || launch.cooperative;
        let mut measured = None;
        let team = match cost::estimate(&self.info, launch.arguments, programs) {
            _ if programs == 1 || threads == 1 => Team::Caller,
            _ if one_by_one => Team::Any,
            // An element keeps only its first reader, which shows every race only if programs take turns.
            _ if self.info.checks.as_ref().is_some_and(|checks| checks.watches_loads) => Team::Caller,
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
            permit: threads::arbiter().admit(&self.info, launch),
            state: State { info: &self.info, launch, checking: checking.as_ref(), failure: OnceLock::new() },
            queue: match team {
                _ if one_by_one => Queue::one_by_one(programs),
                Team::Caller => Queue::all_at_once(programs),
                Team::Any | Team::Standby => Queue::shared(programs, threads, self.info.merged_programs),
            },
        };
        if one_by_one {
            let pooled = programs.min(threads as u64) as usize;
            run.work_concurrently(if launch.cooperative { programs as usize } else { pooled }, pooled)?;
        } else if let Some(fingerprint) = measured {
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
            let (counts, elem) = (&self.info.counts, |index: usize| Some(self.info.params.get(index)?.elem));
            let totals = self.counter.totals(
                [counts.flops.as_ref(), counts.bytes.as_ref()],
                &elem,
                launch.arguments,
                launch.grid,
            );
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

/// What the helpers see of a launch.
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
