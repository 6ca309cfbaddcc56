//! A CUDA or HIP device and one of its streams. Work is only queued; nothing but timing waits for it.

use std::time::Duration;

use oarlock_abi::KernelInfo;
use oarlock_gpu::{Handle, Kernel, Queue};
use oarlock_trace::{Details, Kind};

use super::{Allocator, Device, Program};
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
        Ok(Box::new(Kernel::load(&self.queue, &build.object, build.ptx.as_deref(), info)?))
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

impl Program for Kernel {
    fn info(&self) -> Option<&KernelInfo> {
        None
    }

    fn check_grid(&self, grid: [u32; 3]) -> Result<(), Error> {
        Ok(Kernel::check_grid(self, grid)?)
    }

    fn scratch_bytes(&self, grid: [u32; 3]) -> u64 {
        Kernel::scratch_bytes(self, grid)
    }

    unsafe fn launch(&self, launch: &Launch, stream: u64, scratch: u64) -> Result<(), Error> {
        // A launch only queues, so its time says nothing about bytes or flops.
        let details = || Details { grid: launch.grid, config: launch.config, ..Details::default() };
        let _range = oarlock_trace::span(Kind::Kernel, &self.build.name, details);
        // SAFETY: the contracts are the same.
        Ok(unsafe {
            Queue::new(self.gpu, Handle(stream as usize))?.launch(self, launch.grid, launch.arguments, scratch)
        }?)
    }
}
