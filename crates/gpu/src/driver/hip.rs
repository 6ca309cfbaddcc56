//! AMD's HIP runtime. Its contexts are just device numbers.

// Each block passes the addresses of locals, and handles that the driver checks, or what the trait's caller vouched for.
#![allow(clippy::undocumented_unsafe_blocks, non_upper_case_globals)]

use std::ffi::CStr;
use std::ptr::null_mut;

use super::{Call, Direction, Driver, Properties};
use crate::error::Result;
use crate::library::{out, text_in};
use crate::tables::hip::*;
use crate::{Build, Error, Handle, Target, Version};

const OLDEST: Version = Version(6, 0);

pub struct Hip;

impl Driver for Hip {
    fn version(&self) -> Result<Version> {
        let number = out(|version| unsafe { hipRuntimeGetVersion(version) })? as u32;
        Ok(Version(number / 10_000_000, number / 100_000 % 100))
    }

    fn count(&self) -> Result<u32> {
        match unsafe { hipInit(0) }.and_then(|()| out(|count| unsafe { hipGetDeviceCount(count) })) {
            // HIP 5 says the second.
            Err(Error::Call { status: hipErrorNoDevice | hipErrorInvalidDevice, .. }) => Ok(0),
            count => Ok(count? as u32),
        }
    }

    fn open(&self, index: i32) -> Result<Properties> {
        let version = self.version()?;
        if version < OLDEST {
            let path = LIBRARY.load()?.path.display();
            return Err(Error::BadLibrary(format!(
                "{path} is HIP {version}, but Triton's code needs {OLDEST} or later; set FLAGS_rocm_dir to a newer ROCm"
            )));
        }
        let device = out(|properties| unsafe { hipGetDevicePropertiesR0600(properties, index) })?;
        let attribute = |which| out(|value| unsafe { hipDeviceGetAttribute(value, which, index) });
        // Features follow, as in `gfx90a:sramecc+:xnack-`. Triton's code suits any setting of them.
        let architecture = text_in(&device.gcnArchName).split(':').next().unwrap_or_default().into();
        Ok(Properties {
            name: text_in(&device.name),
            target: Target::Hip(architecture),
            processors: attribute(hipDeviceAttributeMultiprocessorCount)? as u32,
            shared_bytes: device.sharedMemPerBlock as u32,
            has_pools: attribute(hipDeviceAttributeMemoryPoolsSupported) == Ok(1),
            context: Handle(index as usize),
        })
    }

    fn switch(&self, context: Handle) -> Result<Handle> {
        let before = Handle(out(|before| unsafe { hipGetDevice(before) })? as usize);
        if before != context {
            unsafe { hipSetDevice(context.0 as i32) }?;
        }
        Ok(before)
    }

    fn exchange_capture_mode(&self, mode: Option<i32>) -> Result<i32> {
        let mut mode = mode.unwrap_or(hipStreamCaptureModeRelaxed);
        unsafe { hipThreadExchangeStreamCaptureMode(&mut mode) }.map(|()| mode)
    }

    fn is_capturing(&self, stream: Handle) -> Result<bool> {
        Ok(out(|status| unsafe { hipStreamIsCapturing(stream, status) })? != hipStreamCaptureStatusNone)
    }

    fn synchronize(&self, stream: Handle) -> Result {
        unsafe { hipStreamSynchronize(stream) }
    }

    unsafe fn load(&self, image: &[u8]) -> Result<Handle> {
        out(|module| unsafe { hipModuleLoadData(module, image.as_ptr().cast()) })
    }

    fn unload(&self, module: Handle) -> Result {
        unsafe { hipModuleUnload(module) }
    }

    fn function(&self, module: Handle, name: &CStr) -> Result<Handle> {
        out(|function| unsafe { hipModuleGetFunction(function, module, name.as_ptr()) })
    }

    fn limits(&self, function: Handle) -> Result<(u32, u32)> {
        let threads =
            out(|value| unsafe { hipFuncGetAttribute(value, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function) });
        Ok((threads? as u32, 0))
    }

    fn configure(&self, _: Handle, build: &Build) -> Result {
        match build.cluster {
            1 => Ok(()),
            _ => Err(Error::TooLarge(format!("kernel {} has num_ctas > 1, which is not supported on HIP", build.name))),
        }
    }

    /// The hardware counts threads in 32 bits, not blocks.
    fn max_grid(&self, build: &Build) -> [u32; 3] {
        [u32::MAX / build.threads, i32::MAX as u32, i32::MAX as u32]
    }

    unsafe fn launch(&self, Call { function, build, grid: [x, y, z], stream, parameters }: Call) -> Result {
        let &Build { threads, shared_bytes: shared, .. } = build;
        if build.cooperative {
            unsafe { hipModuleLaunchCooperativeKernel(function, x, y, z, threads, 1, 1, shared, stream, parameters) }
        } else {
            unsafe { hipModuleLaunchKernel(function, x, y, z, threads, 1, 1, shared, stream, parameters, null_mut()) }
        }
    }

    fn create_pool(&self, index: i32, mut kept_bytes: u64) -> Result<Handle> {
        let location = hipMemLocation { r#type: hipMemLocationTypeDevice, id: index };
        let properties = hipMemPoolProps { allocType: hipMemAllocationTypePinned, location, ..Default::default() };
        let pool = out(|pool| unsafe { hipMemPoolCreate(pool, &properties) })?;
        // Without it the pool is only slower.
        _ = unsafe { hipMemPoolSetAttribute(pool, hipMemPoolAttrReleaseThreshold, (&raw mut kept_bytes).cast()) };
        Ok(pool)
    }

    fn allocate(&self, bytes: usize, pool: Option<Handle>, stream: Handle) -> Result<u64> {
        let address = out(|address| match pool {
            Some(pool) => unsafe { hipMallocFromPoolAsync(address, bytes, pool, stream) },
            None => unsafe { hipMalloc(address, bytes) },
        });
        Ok(address?.0 as u64)
    }

    unsafe fn free(&self, address: u64, stream: Option<Handle>) -> Result {
        match stream {
            Some(stream) => unsafe { hipFreeAsync(Handle(address as usize), stream) },
            None => unsafe { hipFree(Handle(address as usize)) },
        }
    }

    unsafe fn zero(&self, address: u64, bytes: usize, stream: Handle) -> Result {
        unsafe { hipMemsetD8Async(Handle(address as usize), 0, bytes, stream) }
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize, direction: Direction, stream: Handle) -> Result {
        let direction = match direction {
            Direction::ToDevice => hipMemcpyHostToDevice,
            Direction::ToHost => hipMemcpyDeviceToHost,
            Direction::Within => hipMemcpyDeviceToDevice,
        };
        unsafe { hipMemcpyAsync(Handle(to as usize), Handle(from as usize), bytes, direction, stream) }
    }

    fn create_event(&self) -> Result<Handle> {
        out(|event| unsafe { hipEventCreate(event) })
    }

    fn destroy_event(&self, event: Handle) -> Result {
        unsafe { hipEventDestroy(event) }
    }

    fn record(&self, event: Handle, stream: Handle) -> Result {
        unsafe { hipEventRecord(event, stream) }
    }

    fn milliseconds(&self, start: Handle, end: Handle) -> Result<f32> {
        unsafe { hipEventSynchronize(end) }?;
        out(|time| unsafe { hipEventElapsedTime(time, start, end) })
    }
}
