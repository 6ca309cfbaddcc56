//! Work on one stream of one device.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;

use smallvec::SmallVec;

use crate::device::beside_capture;
use crate::driver::{Call, Direction};
use crate::error::Result;
use crate::library::Finally;
use crate::{Error, Gpu, Handle, Kernel};

/// A launch with no more parameters than this allocates nothing on the host.
const FEW_PARAMETERS: usize = 64;

/// While it lives, its device is the thread's current one. Only the methods that say so wait for the device.
pub struct Queue {
    pub gpu: &'static Gpu,
    stream: Handle,
    context_before: Handle,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.context_before != self.gpu.context {
            _ = self.gpu.driver.switch(self.context_before);
        }
    }
}

impl Queue {
    /// # Safety
    /// `stream` must be null or a live stream.
    pub unsafe fn new(gpu: &'static Gpu, stream: Handle) -> Result<Queue> {
        Ok(Queue { gpu, stream, context_before: gpu.driver.switch(gpu.context)?, stays_on_its_thread: PhantomData })
    }

    pub fn on_default_stream(gpu: &'static Gpu) -> Result<Queue> {
        // SAFETY: it is null.
        unsafe { Queue::new(gpu, Handle::default()) }
    }

    pub fn is_capturing(&self) -> Result<bool> {
        self.gpu.driver.is_capturing(self.stream)
    }

    /// Waits for the stream.
    pub fn synchronize(&self) -> Result {
        beside_capture(self.gpu.driver, || self.gpu.driver.synchronize(self.stream))
    }

    /// Memory for later work on this stream, aligned to 256 bytes.
    pub fn allocate(&self, bytes: usize) -> Result<u64> {
        if self.gpu.pool.is_none() && self.is_capturing()? {
            let name = &self.gpu.name;
            return Err(Error::Wrong(format!(
                "{name} has no stream-ordered memory, so a graph cannot hold temporaries"
            )));
        }
        self.gpu.driver.allocate(bytes.max(1), self.gpu.pool, self.stream)
    }

    /// Waits for the stream only on a device with no stream-ordered memory.
    ///
    /// # Safety
    /// `address` must come from `allocate` on this stream, and no later work may use it.
    pub unsafe fn free(&self, address: u64) -> Result {
        let finished = if self.gpu.pool.is_none() { self.synchronize() } else { Ok(()) };
        // SAFETY: the caller's promise.
        finished.and(unsafe { self.gpu.driver.free(address, self.gpu.pool.map(|_| self.stream)) })
    }

    /// Memory for work on any stream. Slower than [`Queue::allocate`].
    pub fn allocate_shared(&self, bytes: usize) -> Result<u64> {
        self.gpu.driver.allocate(bytes.max(1), None, self.stream)
    }

    /// Waits for the device.
    ///
    /// # Safety
    /// `address` must come from `allocate_shared`, and no later work may use it.
    pub unsafe fn free_shared(&self, address: u64) -> Result {
        // SAFETY: the caller's promise.
        beside_capture(self.gpu.driver, || unsafe { self.gpu.driver.free(address, None) })
    }

    /// # Safety
    /// The range must be the device's memory.
    pub unsafe fn zero(&self, address: u64, bytes: usize) -> Result {
        // SAFETY: the caller's promise.
        if bytes == 0 { Ok(()) } else { unsafe { self.gpu.driver.zero(address, bytes, self.stream) } }
    }

    /// # Safety
    /// Both ranges must be the device's memory, and apart.
    pub unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(to, from, bytes, Direction::Within) }
    }

    /// Waits for the stream.
    ///
    /// # Safety
    /// `to` must have room on the device.
    pub unsafe fn upload<T: Copy>(&self, to: u64, from: &[T]) -> Result {
        // SAFETY: the caller's promise, and `from` outlives the wait.
        unsafe { self.transfer(to, from.as_ptr() as u64, size_of_val(from), Direction::ToDevice) }?;
        self.synchronize()
    }

    /// Waits for the stream.
    ///
    /// # Safety
    /// `from` must be as many valid values on the device.
    pub unsafe fn download<T: Copy>(&self, to: &mut [T], from: u64) -> Result {
        // SAFETY: the caller's promise, and `to` outlives the wait.
        unsafe { self.transfer(to.as_mut_ptr() as u64, from, size_of_val(to), Direction::ToHost) }?;
        self.synchronize()
    }

    unsafe fn transfer(&self, to: u64, from: u64, bytes: usize, direction: Direction) -> Result {
        // SAFETY: the caller's promise.
        if bytes == 0 { Ok(()) } else { unsafe { self.gpu.driver.copy(to, from, bytes, direction, self.stream) } }
    }

    /// `arguments` has one word for each of the build's parameters: an address, or a scalar's bits in the low bytes. A
    /// tensor map takes all of its words. `scratch` has [`Kernel::scratch_bytes`], and is aligned to 256 bytes.
    ///
    /// # Safety
    /// The kernel must stay within the memory that its arguments lend it, and the scratch must be this launch's alone.
    pub unsafe fn launch(&self, kernel: &Kernel, grid: [u32; 3], arguments: &[u64], scratch: u64) -> Result {
        let build = &kernel.build;
        let mut rest = arguments;
        let parameters = build.parameters.iter().map_while(|bytes| rest.split_off(..bytes.div_ceil(8) as usize));
        let mut parameters: SmallVec<[*mut c_void; FEW_PARAMETERS]> = parameters.map(|it| it.as_ptr() as _).collect();
        if !std::ptr::eq(kernel.gpu, self.gpu) || parameters.len() != build.parameters.len() || !rest.is_empty() {
            let name = &build.name;
            return Err(Error::Wrong(format!("kernel {name} was given another device's queue or kernel's arguments")));
        }
        if grid.contains(&0) {
            return Ok(());
        }
        kernel.check_grid(grid)?;
        // Triton's two last parameters: global scratch, and the scratch of its own profiler.
        let hidden = [scratch, 0];
        parameters.extend(hidden.iter().map(|word| std::ptr::from_ref(word) as _));
        // The list ends in a null, so that a tool which watches the driver can tell its length.
        parameters.push(null_mut());
        let parameters = parameters.as_mut_ptr();
        // SAFETY: loading checked that the image takes these parameters.
        unsafe {
            self.gpu.driver.launch(Call { function: kernel.function, build, grid, stream: self.stream, parameters })
        }
    }

    /// The seconds that the device spends on what `work` queues. Waits for it, so the stream must not be capturing.
    pub fn time<E: From<Error>>(
        &self,
        work: impl FnOnce() -> std::result::Result<(), E>,
    ) -> std::result::Result<f64, E> {
        let driver = self.gpu.driver;
        let start = driver.create_event()?;
        let _start = Finally(|| driver.destroy_event(start));
        let end = driver.create_event()?;
        let _end = Finally(|| driver.destroy_event(end));
        driver.record(start, self.stream)?;
        work()?;
        driver.record(end, self.stream)?;
        Ok(f64::from(beside_capture(driver, || driver.milliseconds(start, end))?) / 1e3)
    }
}
