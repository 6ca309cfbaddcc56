//! What a launch plan needs of the device that it runs on.

mod cpu;
mod gpu;

use std::time::Duration;

use oarlock_abi::{KernelInfo, Level};
use oarlock_gpu::Vendor;

use crate::{DeviceId, Error, Launch, Tensor};

/// One device and one of its streams, for the length of a call. Work happens in the order that it is asked for.
pub trait Device {
    fn id(&self) -> DeviceId;

    /// The targets whose code it runs, best first. A kernel is compiled for the first.
    fn targets(&self) -> Result<Vec<String>, Error>;

    /// Whether code for it gains from knowing that addresses and integers are multiples of 16.
    fn uses_alignment(&self) -> bool;

    /// `info` is the JSON that came with the object.
    fn load(&self, object: &[u8], info: &str) -> Result<Box<dyn Program>, Error>;

    /// The memory is aligned to at least 64 bytes; `bytes` is not 0.
    fn allocate(&self, bytes: u64) -> Result<u64, Error>;

    /// # Safety
    /// The memory must have come from `allocate`, with this size, and no later work may use it.
    unsafe fn free(&self, address: u64, bytes: u64);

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

    /// # Safety
    /// As for [`crate::Kernel::launch`]; `stream` is the call's.
    unsafe fn launch(&self, launch: &Launch, stream: u64) -> Result<(), Error>;
}

/// Runs `work` on that device. `level` is the highest to use on the CPU.
pub(crate) fn with<T>(
    id: DeviceId,
    level: Level,
    stream: u64,
    work: impl FnOnce(&dyn Device) -> Result<T, Error>,
) -> Result<T, Error> {
    match id {
        DeviceId::Cpu => work(&cpu::Cpu { level }),
        DeviceId::Cuda(index) => work(&gpu::Gpu::new(id, Vendor::Nvidia, index, stream)?),
        DeviceId::Hip(index) => work(&gpu::Gpu::new(id, Vendor::Amd, index, stream)?),
    }
}

/// Device memory that is freed, in stream order, when this is dropped.
pub(crate) struct Allocation<'a> {
    device: &'a dyn Device,
    pub address: u64,
    bytes: u64,
}

impl<'a> Allocation<'a> {
    pub fn new(device: &'a dyn Device, bytes: u64) -> Result<Allocation<'a>, Error> {
        Ok(Allocation { device, address: if bytes == 0 { 0 } else { device.allocate(bytes)? }, bytes })
    }
}

impl Drop for Allocation<'_> {
    fn drop(&mut self) {
        if self.bytes > 0 {
            // SAFETY: it came from `allocate`, and its owner has asked for all the work that uses it.
            unsafe { self.device.free(self.address, self.bytes) }
        }
    }
}
