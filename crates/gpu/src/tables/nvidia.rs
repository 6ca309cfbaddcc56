use std::ffi::{c_char, c_int, c_uint, c_void};

use super::{collectives, described_by};
use crate::Vendor::Nvidia;
use crate::library::{Handle, Spec, Status, library, text};

library! {
    mod cuda = Spec {
        name: "CUDA driver",
        vendor: Nvidia,
        files: &[("libcuda", &[1])],
        flags: &["FLAGS_cuda_dir"],
        wheel: None,
        describe: |status| {
            let mut reason = std::ptr::null();
            // SAFETY: it leaves null or a static string.
            unsafe { text(cuGetErrorString(status, &mut reason).map(|_| reason)) }
        },
    };
    use "cuda.h";
    const CUDA_ERROR_STUB_LIBRARY = 34;
    const CUDA_ERROR_NO_DEVICE = 100;
    const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16;
    const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75;
    const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76;
    const CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97;
    const CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115;
    const CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0;
    const CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1;
    const CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
    const CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14;
    const CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 2;
    const CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4;
    const CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE = 5;
    const CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6;
    const CU_CLUSTER_SCHEDULING_POLICY_SPREAD = 1;
    const CU_MEM_ALLOCATION_TYPE_PINNED = 1;
    const CU_MEM_LOCATION_TYPE_DEVICE = 1;
    const CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4;
    const CU_STREAM_CAPTURE_STATUS_NONE = 0;
    const CU_STREAM_CAPTURE_MODE_RELAXED = 2;
    const CU_TENSOR_MAP_INTERLEAVE_NONE = 0;
    const CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2;
    const CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0;
    const CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA = 1;
    const CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 = 11;
    struct CUmemLocation { r#type: c_int, id: c_int }
    struct CUmemPoolProps { allocType: c_int, handleTypes: c_int, location: CUmemLocation, _rest: [u64; 9] }
    struct CUlaunchAttribute { id: c_int, _align: [u64; 0], value: [c_int; 16] }
    struct CUlaunchConfig {
        gridDimX: c_uint, gridDimY: c_uint, gridDimZ: c_uint, blockDimX: c_uint, blockDimY: c_uint, blockDimZ: c_uint,
        sharedMemBytes: c_uint, hStream: Handle, attrs: *mut CUlaunchAttribute, numAttrs: c_uint,
    }
    // Its own status is left unchecked, since describing that would call it again.
    fn cuGetErrorString(status: c_int, reason: *mut *const c_char) -> c_int;
    fn cuDriverGetVersion(version: *mut c_int) -> Status;
    fn cuInit(flags: c_uint) -> Status;
    fn cuDeviceGetCount(count: *mut c_int) -> Status;
    fn cuDeviceGet(device: *mut c_int, index: c_int) -> Status;
    fn cuDeviceGetName(name: *mut u8, capacity: c_int, device: c_int) -> Status;
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int) -> Status;
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int) -> Status;
    fn cuCtxGetCurrent(context: *mut Handle) -> Status;
    fn cuCtxSetCurrent(context: Handle) -> Status;
    fn cuCtxSynchronize() -> Status;
    fn cuModuleLoadData(module: *mut Handle, image: *const c_void) -> Status;
    fn cuModuleUnload(module: Handle) -> Status;
    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) -> Status;
    fn cuFuncGetAttribute(value: *mut c_int, attribute: c_int, function: Handle) -> Status;
    fn cuFuncSetAttribute(function: Handle, attribute: c_int, value: c_int) -> Status;
    fn cuLaunchKernel(
        function: Handle, x: c_uint, y: c_uint, z: c_uint, block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared: c_uint, stream: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void,
    ) -> Status;
    fn cuLaunchKernelEx(
        config: *const CUlaunchConfig, function: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void,
    ) -> Status;
    fn cuTensorMapEncodeTiled(
        map: *mut c_void, element: c_int, rank: c_uint, address: *mut c_void, shape: *const u64, strides: *const u64,
        block: *const c_uint, steps: *const c_uint, interleave: c_int, swizzle: c_int, promotion: c_int, fill: c_int,
    ) -> Status;
    fn cuMemPoolCreate(pool: *mut Handle, properties: *const CUmemPoolProps) -> Status;
    fn cuMemPoolSetAttribute(pool: Handle, attribute: c_int, value: *mut c_void) -> Status;
    fn cuMemAllocFromPoolAsync(address: *mut u64, bytes: usize, pool: Handle, stream: Handle) -> Status;
    fn cuMemFreeAsync(address: u64, stream: Handle) -> Status;
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize) -> Status;
    fn cuMemFree_v2(address: u64) -> Status;
    fn cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: Handle) -> Status;
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle) -> Status;
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: Handle) -> Status;
    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: Handle) -> Status;
    fn cuStreamSynchronize(stream: Handle) -> Status;
    fn cuStreamIsCapturing(stream: Handle, status: *mut c_int) -> Status;
    fn cuThreadExchangeStreamCaptureMode(mode: *mut c_int) -> Status;
    fn cuEventCreate(event: *mut Handle, flags: c_uint) -> Status;
    fn cuEventRecord(event: Handle, stream: Handle) -> Status;
    fn cuEventSynchronize(event: Handle) -> Status;
    fn cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle) -> Status;
    fn cuEventDestroy_v2(event: Handle) -> Status;
}

library! {
    mod nvrtc = Spec {
        name: "NVRTC",
        vendor: Nvidia,
        files: &[("libnvrtc", &[13, 12, 11])],
        flags: &["FLAGS_cuda_dir"],
        wheel: Some("cuda_nvrtc"),
        describe: described_by!(nvrtcGetErrorString),
    };
    use "nvrtc.h";
    fn nvrtcGetErrorString(status: c_int) -> *const c_char;
    fn nvrtcVersion(major: *mut c_int, minor: *mut c_int) -> Status;
    fn nvrtcCreateProgram(
        program: *mut Handle, source: *const c_char, name: *const c_char, header_count: c_int,
        headers: *const *const c_char, header_names: *const *const c_char,
    ) -> Status;
    fn nvrtcDestroyProgram(program: *mut Handle) -> Status;
    fn nvrtcCompileProgram(program: Handle, option_count: c_int, options: *const *const c_char) -> Status;
    fn nvrtcGetProgramLogSize(program: Handle, bytes: *mut usize) -> Status;
    fn nvrtcGetProgramLog(program: Handle, log: *mut u8) -> Status;
    fn nvrtcGetCUBINSize(program: Handle, bytes: *mut usize) -> Status;
    fn nvrtcGetCUBIN(program: Handle, image: *mut u8) -> Status;
}

library! {
    mod cublas = Spec {
        name: "cuBLAS",
        vendor: Nvidia,
        files: &[("libcublas", &[13, 12, 11])],
        flags: &["FLAGS_cublas_dir", "FLAGS_cuda_dir"],
        wheel: Some("cublas"),
        describe: described_by!(cublasGetStatusString),
    };
    use "cublas_v2.h";
    const MAJOR_VERSION = 0;
    const MINOR_VERSION = 1;
    const PATCH_LEVEL = 2;
    const CUBLAS_OP_N = 0;
    fn cublasGetStatusString(status: c_int) -> *const c_char;
    fn cublasGetProperty(property: c_int, value: *mut c_int) -> Status;
    fn cublasCreate_v2(handle: *mut Handle) -> Status;
    fn cublasDestroy_v2(handle: Handle) -> Status;
    fn cublasSgemm_v2(
        handle: Handle, a_op: c_int, b_op: c_int, m: c_int, n: c_int, k: c_int, alpha: *const f32, a: *const f32,
        a_stride: c_int, b: *const f32, b_stride: c_int, beta: *const f32, c: *mut f32, c_stride: c_int,
    ) -> Status;
}

library! {
    mod cudnn = Spec {
        name: "cuDNN",
        vendor: Nvidia,
        files: &[("libcudnn", &[9, 8])],
        flags: &["FLAGS_cudnn_dir", "FLAGS_cuda_dir"],
        wheel: Some("cudnn"),
        describe: described_by!(cudnnGetErrorString),
    };
    use "cudnn.h";
    const CUDNN_TENSOR_NCHW = 0;
    const CUDNN_DATA_FLOAT = 0;
    const CUDNN_ACTIVATION_RELU = 1;
    const CUDNN_PROPAGATE_NAN = 1;
    fn cudnnGetErrorString(status: c_int) -> *const c_char;
    fn cudnnGetProperty(property: c_int, value: *mut c_int) -> Status;
    fn cudnnCreate(handle: *mut Handle) -> Status;
    fn cudnnDestroy(handle: Handle) -> Status;
    fn cudnnCreateTensorDescriptor(tensor: *mut Handle) -> Status;
    fn cudnnDestroyTensorDescriptor(tensor: Handle) -> Status;
    fn cudnnSetTensor4dDescriptor(
        tensor: Handle, format: c_int, element: c_int, n: c_int, c: c_int, h: c_int, w: c_int,
    ) -> Status;
    fn cudnnCreateActivationDescriptor(activation: *mut Handle) -> Status;
    fn cudnnDestroyActivationDescriptor(activation: Handle) -> Status;
    fn cudnnSetActivationDescriptor(activation: Handle, mode: c_int, nans: c_int, limit: f64) -> Status;
    fn cudnnActivationForward(
        handle: Handle, activation: Handle, alpha: *const c_void, x_tensor: Handle, x: Handle, beta: *const c_void,
        y_tensor: Handle, y: Handle,
    ) -> Status;
}

library! {
    mod curand = Spec {
        name: "cuRAND",
        vendor: Nvidia,
        files: &[("libcurand", &[10])],
        flags: &["FLAGS_curand_dir", "FLAGS_cuda_dir"],
        wheel: Some("curand"),
        describe: |_| None,
    };
    use "curand.h";
    const CURAND_RNG_PSEUDO_DEFAULT = 100;
    fn curandGetProperty(property: c_int, value: *mut c_int) -> Status;
    fn curandCreateGenerator(generator: *mut Handle, kind: c_int) -> Status;
    fn curandCreateGeneratorHost(generator: *mut Handle, kind: c_int) -> Status;
    fn curandDestroyGenerator(generator: Handle) -> Status;
    fn curandGenerateUniform(generator: Handle, numbers: *mut f32, count: usize) -> Status;
}

collectives! {
    mod nccl = Spec {
        name: "NCCL",
        vendor: Nvidia,
        files: &[("libnccl", &[2])],
        flags: &["FLAGS_nccl_dir", "FLAGS_cuda_dir"],
        wheel: Some("nccl"),
        describe: described_by!(ncclGetErrorString),
    };
    use "nccl.h";
}
