//! What CUDA and HIP have in common. Nothing above this module tells them apart.

mod cuda;
mod hip;

use std::ffi::{CStr, c_void};

use crate::error::Result;
use crate::{Build, Handle, Target, Vendor, Version};

pub fn of(vendor: Vendor) -> &'static dyn Driver {
    match vendor {
        Vendor::Nvidia => &cuda::Cuda,
        Vendor::Amd => &hip::Hip,
    }
}

pub struct Properties {
    pub name: String,
    pub target: Target,
    pub processors: u32,
    /// The most that one block may use.
    pub shared_bytes: u32,
    pub has_pools: bool,
    /// What [`Driver::switch`] takes to make the device current.
    pub context: Handle,
}

#[derive(Clone, Copy)]
pub enum Direction {
    ToDevice,
    ToHost,
    Within,
}

/// The driver checks the handles that it made itself. The unsafe methods are those that touch memory.
pub trait Driver: Sync {
    fn version(&self) -> Result<Version>;
    /// Starts the driver. A machine with no device is no error.
    fn count(&self) -> Result<u32>;
    fn open(&self, index: i32) -> Result<Properties>;
    /// Makes a context current on this thread, and returns the one that was.
    fn switch(&self, context: Handle) -> Result<Handle>;
    /// Sets what this thread may do during any thread's graph capture, and returns the mode that it had. `None` allows
    /// everything.
    fn exchange_capture_mode(&self, mode: Option<i32>) -> Result<i32>;
    fn is_capturing(&self, stream: Handle) -> Result<bool>;
    fn synchronize(&self, stream: Handle) -> Result;

    unsafe fn load(&self, image: &[u8]) -> Result<Handle>;
    fn unload(&self, module: Handle) -> Result;
    fn function(&self, module: Handle, name: &CStr) -> Result<Handle>;
    /// The most threads that a block of this function can have, and the shared memory that it takes by itself.
    fn limits(&self, function: Handle) -> Result<(u32, u32)>;
    /// Opts in to whatever the build needs beyond the defaults.
    fn configure(&self, function: Handle, build: &Build) -> Result;
    fn max_grid(&self, build: &Build) -> [u32; 3];
    unsafe fn launch(&self, call: Call) -> Result;

    /// A pool that holds on to `kept_bytes` of what is freed.
    fn create_pool(&self, index: i32, kept_bytes: u64) -> Result<Handle>;
    /// In the order of a stream if there is a pool, and otherwise at once.
    fn allocate(&self, bytes: usize, pool: Option<Handle>, stream: Handle) -> Result<u64>;
    unsafe fn free(&self, address: u64, stream: Option<Handle>) -> Result;
    unsafe fn zero(&self, address: u64, bytes: usize, stream: Handle) -> Result;
    unsafe fn copy(&self, to: u64, from: u64, bytes: usize, direction: Direction, stream: Handle) -> Result;

    fn create_event(&self) -> Result<Handle>;
    fn destroy_event(&self, event: Handle) -> Result;
    fn record(&self, event: Handle, stream: Handle) -> Result;
    /// Waits for `end`.
    fn milliseconds(&self, start: Handle, end: Handle) -> Result<f32>;
}

pub struct Call<'a> {
    pub function: Handle,
    pub build: &'a Build,
    pub grid: [u32; 3],
    pub stream: Handle,
    /// The address of each parameter's value.
    pub parameters: *mut *mut c_void,
}
