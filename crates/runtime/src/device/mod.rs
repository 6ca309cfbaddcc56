//! What a launch plan needs of the device that it runs on.

mod cpu;
mod gpu;
mod memory;

use std::time::Duration;

use oarlock_abi::{KernelInfo, Level};
use oarlock_gpu::{Gpu, Vendor};

pub(crate) use memory::{ALIGNMENT, Allocation, Workspace};
pub use memory::{Allocator, Temporaries};

use crate::{Build, DeviceId, Error, Launch, Tensor, host};

/// What a plan may know of a device.
pub struct Description {
    /// The targets whose code it runs, best first. An op is traced and compiled for the first.
    pub targets: Vec<String>,
    /// The targets of earlier GPUs whose PTX its driver compiles, best first.
    pub ptx_targets: Vec<String>,
    /// `None` for the CPU, whose threads can be set at any time.
    pub processors: Option<u32>,
    /// The most that one program may use.
    pub shared_bytes: u32,
}

/// The CPU has no such memory. This is what its Triton driver reports, so that no config is pruned.
const CPU_SHARED_BYTES: u32 = 1 << 20;

impl Description {
    /// `level` is the highest to use on the CPU.
    pub(crate) fn of(id: DeviceId, level: Level) -> Result<Description, Error> {
        let Some(gpu) = gpu_of(id)? else {
            let targets = host::levels_up_to(level).iter().rev().map(|level| format!("cpu:{level}")).collect();
            return Ok(Description { targets, ptx_targets: vec![], processors: None, shared_bytes: CPU_SHARED_BYTES });
        };
        Ok(Description {
            targets: gpu.target.runs().iter().map(ToString::to_string).collect(),
            ptx_targets: gpu.target.compiles_ptx_of().iter().map(ToString::to_string).collect(),
            processors: Some(gpu.processors),
            shared_bytes: gpu.shared_bytes,
        })
    }
}

/// One device and one of its streams, for the length of a call. Work happens in the order that it is asked for.
///
/// As an allocator it is the last resort, for callers that lend no memory.
pub trait Device: Allocator {
    fn id(&self) -> DeviceId;

    fn load(&self, build: &Build) -> Result<Box<dyn Program>, Error>;

    /// # Safety
    /// The bytes must be writable.
    unsafe fn zero(&self, address: u64, bytes: u64) -> Result<(), Error>;

    /// # Safety
    /// Both tensors must be valid and apart, with the same shape and dtype. On a GPU they must be row-major.
    unsafe fn copy(&self, to: &Tensor, from: &Tensor) -> Result<(), Error>;

    /// Names what tuning results hold for, in any process.
    fn model(&self) -> Result<String, Error>;

    /// Changes whenever `model` does, and is quick.
    fn setting(&self) -> Result<u64, Error>;

    /// Whether trial launches may be made and timed now.
    fn may_tune(&self) -> bool;

    fn time(&self, work: &mut dyn FnMut() -> Result<(), Error>) -> Result<Duration, Error>;
}

/// One build of a kernel, loaded on one device.
pub trait Program: Send + Sync {
    /// What the code reads and writes, where its compiler says. Code with none assumes nothing about overlap.
    fn info(&self) -> Option<&KernelInfo>;

    /// Fails with [`Error::NotCovered`] if the device cannot run this many programs.
    fn check_grid(&self, _grid: [u32; 3]) -> Result<(), Error> {
        Ok(())
    }

    /// The device memory that a launch needs for itself.
    fn scratch_bytes(&self, _grid: [u32; 3]) -> u64 {
        0
    }

    /// # Safety
    /// As for [`crate::Kernel::launch`]. `stream` is the call's, and `scratch` the address of that memory.
    unsafe fn launch(&self, launch: &Launch, stream: u64, scratch: u64) -> Result<(), Error>;
}

/// Runs `work` on that device. `level` is the highest to use on the CPU.
pub(crate) fn with<T>(
    id: DeviceId,
    level: Level,
    stream: u64,
    work: impl FnOnce(&dyn Device) -> Result<T, Error>,
) -> Result<T, Error> {
    match gpu_of(id)? {
        None => work(&cpu::Cpu { level }),
        Some(gpu) => work(&gpu::Gpu::new(id, gpu, stream)?),
    }
}

pub(crate) fn gpu_of(id: DeviceId) -> Result<Option<&'static Gpu>, Error> {
    let (vendor, index) = match id {
        DeviceId::Cpu => return Ok(None),
        DeviceId::Cuda(index) => (Vendor::Nvidia, index),
        DeviceId::Hip(index) => (Vendor::Amd, index),
    };
    Ok(Some(Gpu::get(vendor, index as i32)?))
}
