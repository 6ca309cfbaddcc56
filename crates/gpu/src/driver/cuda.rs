//! NVIDIA's driver API, on each device's primary context, which is the one that frameworks and the CUDA runtime use.

// Each block passes the addresses of locals, and handles that the driver checks, or what the trait's caller vouched for.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::ffi::CStr;
use std::ptr::null_mut;

use super::{Call, Direction, Driver, Properties};
use crate::error::Result;
use crate::library::{out, text_in};
use crate::tables::cuda::*;
use crate::{Build, Error, Handle, Target, Version};

/// What a kernel may use without asking.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
const PORTABLE_CLUSTER: u32 = 8;

pub struct Cuda;

impl Driver for Cuda {
    fn version(&self) -> Result<Version> {
        let number = out(|version| unsafe { cuDriverGetVersion(version) })? as u32;
        Ok(Version(number / 1000, number % 1000 / 10))
    }

    fn count(&self) -> Result<u32> {
        match unsafe { cuInit(0) } {
            Err(Error::Call { status: CUDA_ERROR_NO_DEVICE | CUDA_ERROR_STUB_LIBRARY, .. }) => Ok(0),
            started => Ok(started.and_then(|()| out(|count| unsafe { cuDeviceGetCount(count) }))? as u32),
        }
    }

    fn open(&self, index: i32) -> Result<Properties> {
        let device = out(|device| unsafe { cuDeviceGet(device, index) })?;
        let attribute = |which| out(|value| unsafe { cuDeviceGetAttribute(value, which, device) }).map(|it| it as u32);
        let mut name = [0; 256];
        unsafe { cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, device) }?;
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok(Properties {
            name: text_in(&name),
            target: Target::Cuda(major * 10 + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?),
            processors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            has_pools: attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == Ok(1),
            context: out(|context| unsafe { cuDevicePrimaryCtxRetain(context, device) })?,
        })
    }

    fn switch(&self, context: Handle) -> Result<Handle> {
        let before = out(|before| unsafe { cuCtxGetCurrent(before) })?;
        if before != context {
            unsafe { cuCtxSetCurrent(context) }?;
        }
        Ok(before)
    }

    fn exchange_capture_mode(&self, mode: Option<i32>) -> Result<i32> {
        let mut mode = mode.unwrap_or(CU_STREAM_CAPTURE_MODE_RELAXED);
        unsafe { cuThreadExchangeStreamCaptureMode(&mut mode) }.map(|()| mode)
    }

    fn is_capturing(&self, stream: Handle) -> Result<bool> {
        Ok(out(|status| unsafe { cuStreamIsCapturing(stream, status) })? != CU_STREAM_CAPTURE_STATUS_NONE)
    }

    fn synchronize(&self, stream: Handle) -> Result {
        unsafe { cuStreamSynchronize(stream) }
    }

    unsafe fn load(&self, image: &[u8]) -> Result<Handle> {
        out(|module| unsafe { cuModuleLoadData(module, image.as_ptr().cast()) })
    }

    fn unload(&self, module: Handle) -> Result {
        unsafe { cuModuleUnload(module) }
    }

    fn function(&self, module: Handle, name: &CStr) -> Result<Handle> {
        out(|function| unsafe { cuModuleGetFunction(function, module, name.as_ptr()) })
    }

    fn limits(&self, function: Handle) -> Result<(u32, u32)> {
        let attribute = |which| out(|value| unsafe { cuFuncGetAttribute(value, which, function) }).map(|it| it as u32);
        Ok((attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?, attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?))
    }

    fn configure(&self, function: Handle, build: &Build) -> Result {
        let set = |attribute, value: u32| unsafe { cuFuncSetAttribute(function, attribute, value as i32) };
        if build.shared_bytes + self.limits(function)?.1 > DEFAULT_SHARED_BYTES {
            set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, build.shared_bytes)?;
        }
        if build.cluster > PORTABLE_CLUSTER {
            set(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
        }
        Ok(())
    }

    fn max_grid(&self, build: &Build) -> [u32; 3] {
        [i32::MAX as u32 / build.cluster, 65535, 65535]
    }

    unsafe fn launch(&self, Call { function, build, grid: [x, y, z], stream, parameters }: Call) -> Result {
        let &Build { threads, shared_bytes, cluster, cooperative, overlaps_previous, .. } = build;
        if cluster == 1 && !cooperative && !overlaps_previous {
            return unsafe {
                cuLaunchKernel(function, x, y, z, threads, 1, 1, shared_bytes, stream, parameters, null_mut())
            };
        }
        let spread = [CU_CLUSTER_SCHEDULING_POLICY_SPREAD, 0, 0];
        let wanted = [
            (cooperative, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, [1, 0, 0]),
            (overlaps_previous, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, [1, 0, 0]),
            (cluster > 1, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, [cluster as i32, 1, 1]),
            (cluster > 1, CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE, spread),
        ];
        let (mut attributes, mut count) = (<[CUlaunchAttribute; 4]>::default(), 0);
        for (_, id, value) in wanted.into_iter().filter(|attribute| attribute.0) {
            attributes[count].id = id;
            attributes[count].value[..3].copy_from_slice(&value);
            count += 1;
        }
        let config = CUlaunchConfig {
            gridDimX: x * cluster,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shared_bytes,
            hStream: stream,
            attrs: attributes.as_mut_ptr(),
            numAttrs: count as u32,
        };
        unsafe { cuLaunchKernelEx(&config, function, parameters, null_mut()) }
    }

    fn create_pool(&self, index: i32, mut kept_bytes: u64) -> Result<Handle> {
        let location = CUmemLocation { r#type: CU_MEM_LOCATION_TYPE_DEVICE, id: index };
        let properties = CUmemPoolProps { allocType: CU_MEM_ALLOCATION_TYPE_PINNED, location, ..Default::default() };
        let pool = out(|pool| unsafe { cuMemPoolCreate(pool, &properties) })?;
        // Without it the pool is only slower.
        _ = unsafe { cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, (&raw mut kept_bytes).cast()) };
        Ok(pool)
    }

    fn allocate(&self, bytes: usize, pool: Option<Handle>, stream: Handle) -> Result<u64> {
        out(|address| match pool {
            Some(pool) => unsafe { cuMemAllocFromPoolAsync(address, bytes, pool, stream) },
            None => unsafe { cuMemAlloc_v2(address, bytes) },
        })
    }

    unsafe fn free(&self, address: u64, stream: Option<Handle>) -> Result {
        match stream {
            Some(stream) => unsafe { cuMemFreeAsync(address, stream) },
            None => unsafe { cuMemFree_v2(address) },
        }
    }

    unsafe fn zero(&self, address: u64, bytes: usize, stream: Handle) -> Result {
        unsafe { cuMemsetD8Async(address, 0, bytes, stream) }
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize, direction: Direction, stream: Handle) -> Result {
        match direction {
            Direction::ToDevice => unsafe { cuMemcpyHtoDAsync_v2(to, from as _, bytes, stream) },
            Direction::ToHost => unsafe { cuMemcpyDtoHAsync_v2(to as _, from, bytes, stream) },
            Direction::Within => unsafe { cuMemcpyDtoDAsync_v2(to, from, bytes, stream) },
        }
    }

    fn create_event(&self) -> Result<Handle> {
        out(|event| unsafe { cuEventCreate(event, 0) })
    }

    fn destroy_event(&self, event: Handle) -> Result {
        unsafe { cuEventDestroy_v2(event) }
    }

    fn record(&self, event: Handle, stream: Handle) -> Result {
        unsafe { cuEventRecord(event, stream) }
    }

    fn milliseconds(&self, start: Handle, end: Handle) -> Result<f32> {
        unsafe { cuEventSynchronize(end) }?;
        out(|time| unsafe { cuEventElapsedTime(time, start, end) })
    }
}
