//! A CUDA or HIP device and one of its streams. Work is only queued; nothing but timing waits for it.

use std::time::Duration;

use oarlock_abi::{Elem, Formula, KernelInfo};
use oarlock_gpu::{Handle, Kernel, Queue};
use oarlock_trace::{Details, Kind};
use serde::Deserialize;

use super::{Allocator, Device, Program};
use crate::count::Counter;
use crate::{Build, DeviceId, Error, Launch, Tensor};

impl From<oarlock_gpu::Error> for Error {
    fn from(error: oarlock_gpu::Error) -> Error {
        match error {
            // Tuning goes on with the other configs.
            oarlock_gpu::Error::TooLarge(message) => Error::NotCovered(message),
            oarlock_gpu::Error::Image(message) => Error::Object(message),
            error => Error::System(error.to_string()),
        }
    }
}

pub struct Gpu {
    id: DeviceId,
    queue: Queue,
}

impl Gpu {
    /// The device is this thread's current one until the result is dropped.
    pub fn new(id: DeviceId, gpu: &'static oarlock_gpu::Gpu, stream: u64) -> Result<Gpu, Error> {
        // SAFETY: whoever runs a call vouches for its stream.
        Ok(Gpu { id, queue: unsafe { Queue::new(gpu, Handle(stream as usize)) }? })
    }
}

impl Allocator for Gpu {
    fn allocate(&self, bytes: u64) -> Result<u64, Error> {
        let refused = |error| Error::System(format!("cannot allocate {bytes} bytes on {}: {error}", self.id));
        self.queue.allocate(bytes as usize).map_err(refused)
    }

    unsafe fn free(&self, address: u64, _: u64) {
        // SAFETY: the contracts are the same. It fails only on a broken context, which the next call reports.
        _ = unsafe { self.queue.free(address) };
    }
}

impl Device for Gpu {
    fn id(&self) -> DeviceId {
        self.id
    }

    fn load(&self, build: &Build) -> Result<Box<dyn Program>, Error> {
        let info = serde_json::from_str(&build.info).map_err(|error| Error::Object(error.to_string()))?;
        let kernel = Kernel::load(&self.queue, &build.object, build.ptx.as_deref(), info)?;
        // A formula that a later release wrote costs only a profile's rate.
        let counts = serde_json::from_str(&build.info).unwrap_or_default();
        Ok(Box::new(Counted { kernel, counts, counter: Counter::default() }))
    }

    unsafe fn zero(&self, address: u64, bytes: u64) -> Result<(), Error> {
        // SAFETY: the contracts are the same.
        Ok(unsafe { self.queue.zero(address, bytes as usize) }?)
    }

    unsafe fn copy(&self, to: &Tensor, from: &Tensor) -> Result<(), Error> {
        let bytes = to.dtype.bytes_of(to.shape.iter().copied()).filter(|_| to.is_row_major() && from.is_row_major());
        let bytes = bytes.ok_or_else(|| Error::Internal("a strided copy on a GPU takes a kernel".into()))?;
        // SAFETY: each tensor is one run of that many bytes.
        Ok(unsafe { self.queue.copy(to.address, from.address, bytes as usize) }?)
    }

    fn model(&self) -> Result<String, Error> {
        Ok(format!("{}, {}", self.queue.gpu.name, self.queue.gpu.target))
    }

    fn setting(&self) -> Result<u64, Error> {
        Ok(0)
    }

    /// Trials would become part of the graph, and waiting for them would end the capture.
    fn may_tune(&self) -> bool {
        self.queue.is_capturing() == Ok(false)
    }

    fn time(&self, work: &mut dyn FnMut() -> Result<(), Error>) -> Result<Duration, Error> {
        Ok(Duration::try_from_secs_f64(self.queue.time(work)?).unwrap_or_default())
    }
}

/// What a build's JSON has for profiles.
#[derive(Default, Deserialize)]
struct Counts {
    flops: Option<Flops>,
}

#[derive(Deserialize)]
struct Flops {
    formula: Formula,
    /// For each of the formula's parameters: its place among a launch's words, and its type.
    params: Vec<(usize, Elem)>,
}

struct Counted {
    kernel: Kernel,
    counts: Counts,
    counter: Counter,
}

impl Counted {
    #[cold]
    fn details<'a>(&self, launch: &Launch<'a>) -> Details<'a> {
        let count = |Flops { formula, params }: &Flops| {
            let arguments: Option<Vec<u64>> = params.iter().map(|it| launch.arguments.get(it.0).copied()).collect();
            let elem = |index: usize| Some(params.get(index)?.1);
            Some(self.counter.totals([Some(formula), None], &elem, &arguments?, launch.grid).flops)
        };
        let flops = self.counts.flops.as_ref().filter(|_| oarlock_trace::is_recording()).and_then(count);
        Details { grid: launch.grid, config: launch.config, bytes: launch.tensor_bytes, flops: flops.unwrap_or(0) }
    }
}

impl Program for Counted {
    fn info(&self) -> Option<&KernelInfo> {
        None
    }

    fn check_grid(&self, grid: [u32; 3]) -> Result<(), Error> {
        Ok(self.kernel.check_grid(grid)?)
    }

    fn scratch_bytes(&self, grid: [u32; 3]) -> u64 {
        self.kernel.scratch_bytes(grid)
    }

    unsafe fn launch(&self, launch: &Launch, stream: u64, scratch: u64) -> Result<(), Error> {
        let kernel = &self.kernel;
        let _range = oarlock_trace::span(Kind::Launch, &kernel.build.name, || self.details(launch));
        // SAFETY: the contracts are the same.
        Ok(unsafe {
            Queue::new(kernel.gpu, Handle(stream as usize))?.launch(kernel, launch.grid, launch.arguments, scratch)
        }?)
    }
}
