use std::ffi::{c_char, c_int, c_uint, c_void};

use super::{collectives, described_by};
use crate::Vendor::Amd;
use crate::library::{Handle, Spec, Status, library};

library! {
    mod hip = Spec {
        name: "HIP",
        vendor: Amd,
        files: &[("libamdhip64", &[7, 6, 5])],
        flags: &["FLAGS_rocm_dir"],
        wheel: None,
        describe: |status| {
            // SAFETY: the first takes nothing, and the second any number, for which it returns a static string.
            unsafe {
                // HIP keeps the failure for the thread, and a framework would take it for that of its next kernel.
                _ = hipGetLastError();
                crate::library::text(hipGetErrorString(status))
            }
        },
    };
    use "hip/hip_runtime_api.h";
    const hipErrorNoDevice = 100;
    const hipErrorInvalidDevice = 101;
    const hipDeviceAttributeMultiprocessorCount = 63;
    const hipDeviceAttributeMemoryPoolsSupported = 88;
    const HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0;
    const hipMemAllocationTypePinned = 1;
    const hipMemLocationTypeDevice = 1;
    const hipMemPoolAttrReleaseThreshold = 4;
    const hipMemcpyHostToDevice = 1;
    const hipMemcpyDeviceToHost = 2;
    const hipMemcpyDeviceToDevice = 3;
    const hipStreamCaptureStatusNone = 0;
    const hipStreamCaptureModeRelaxed = 2;
    struct hipDeviceProp_tR0600 {
        name: [u8; 256], _identity: [u64; 5], sharedMemPerBlock: usize, _limits: [u64; 107], gcnArchName: [u8; 256],
        _rest: [u64; 7],
    }
    struct hipMemLocation { r#type: c_int, id: c_int }
    struct hipMemPoolProps { allocType: c_int, handleTypes: c_int, location: hipMemLocation, _rest: [u64; 9] }
    fn hipGetErrorString(status: c_int) -> *const c_char;
    fn hipGetLastError() -> c_int;
    fn hipRuntimeGetVersion(version: *mut c_int) -> Status;
    fn hipInit(flags: c_uint) -> Status;
    fn hipGetDeviceCount(count: *mut c_int) -> Status;
    fn hipGetDevicePropertiesR0600(properties: *mut hipDeviceProp_tR0600, device: c_int) -> Status;
    fn hipDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int) -> Status;
    fn hipGetDevice(device: *mut c_int) -> Status;
    fn hipSetDevice(device: c_int) -> Status;
    fn hipModuleLoadData(module: *mut Handle, image: *const c_void) -> Status;
    fn hipModuleUnload(module: Handle) -> Status;
    fn hipModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) -> Status;
    fn hipFuncGetAttribute(value: *mut c_int, attribute: c_int, function: Handle) -> Status;
    fn hipModuleLaunchKernel(
        function: Handle, x: c_uint, y: c_uint, z: c_uint, block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared: c_uint, stream: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void,
    ) -> Status;
    fn hipModuleLaunchCooperativeKernel(
        function: Handle, x: c_uint, y: c_uint, z: c_uint, block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared: c_uint, stream: Handle, parameters: *mut *mut c_void,
    ) -> Status;
    fn hipMemPoolCreate(pool: *mut Handle, properties: *const hipMemPoolProps) -> Status;
    fn hipMemPoolSetAttribute(pool: Handle, attribute: c_int, value: *mut c_void) -> Status;
    fn hipMallocFromPoolAsync(address: *mut Handle, bytes: usize, pool: Handle, stream: Handle) -> Status;
    fn hipFreeAsync(address: Handle, stream: Handle) -> Status;
    fn hipMalloc(address: *mut Handle, bytes: usize) -> Status;
    fn hipFree(address: Handle) -> Status;
    fn hipMemsetD8Async(address: Handle, value: u8, bytes: usize, stream: Handle) -> Status;
    fn hipMemcpyAsync(to: Handle, from: Handle, bytes: usize, direction: c_int, stream: Handle) -> Status;
    fn hipStreamSynchronize(stream: Handle) -> Status;
    fn hipStreamIsCapturing(stream: Handle, status: *mut c_int) -> Status;
    fn hipThreadExchangeStreamCaptureMode(mode: *mut c_int) -> Status;
    fn hipEventCreate(event: *mut Handle) -> Status;
    fn hipEventRecord(event: Handle, stream: Handle) -> Status;
    fn hipEventSynchronize(event: Handle) -> Status;
    fn hipEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle) -> Status;
    fn hipEventDestroy(event: Handle) -> Status;
}

library! {
    mod hiprtc = Spec {
        name: "hiprtc",
        vendor: Amd,
        files: &[("libhiprtc", &[7, 6, 5])],
        flags: &["FLAGS_rocm_dir"],
        wheel: None,
        describe: described_by!(hiprtcGetErrorString),
    };
    use "hip/hiprtc.h";
    fn hiprtcGetErrorString(status: c_int) -> *const c_char;
    fn hiprtcVersion(major: *mut c_int, minor: *mut c_int) -> Status;
    fn hiprtcCreateProgram(
        program: *mut Handle, source: *const c_char, name: *const c_char, header_count: c_int,
        headers: *const *const c_char, header_names: *const *const c_char,
    ) -> Status;
    fn hiprtcDestroyProgram(program: *mut Handle) -> Status;
    fn hiprtcCompileProgram(program: Handle, option_count: c_int, options: *const *const c_char) -> Status;
    fn hiprtcGetProgramLogSize(program: Handle, bytes: *mut usize) -> Status;
    fn hiprtcGetProgramLog(program: Handle, log: *mut u8) -> Status;
    fn hiprtcGetCodeSize(program: Handle, bytes: *mut usize) -> Status;
    fn hiprtcGetCode(program: Handle, image: *mut u8) -> Status;
}

library! {
    mod rocblas = Spec {
        name: "rocBLAS",
        vendor: Amd,
        files: &[("librocblas", &[5, 4])],
        flags: &["FLAGS_rocm_dir"],
        wheel: None,
        describe: described_by!(rocblas_status_to_string),
    };
    use "rocblas/rocblas.h";
    const rocblas_operation_none = 111;
    fn rocblas_status_to_string(status: c_int) -> *const c_char;
    fn rocblas_get_version_string(version: *mut u8, capacity: usize) -> Status;
    fn rocblas_create_handle(handle: *mut Handle) -> Status;
    fn rocblas_destroy_handle(handle: Handle) -> Status;
    fn rocblas_sgemm(
        handle: Handle, a_op: c_int, b_op: c_int, m: c_int, n: c_int, k: c_int, alpha: *const f32, a: *const f32,
        a_stride: c_int, b: *const f32, b_stride: c_int, beta: *const f32, c: *mut f32, c_stride: c_int,
    ) -> Status;
}

library! {
    mod miopen = Spec {
        name: "MIOpen",
        vendor: Amd,
        files: &[("libMIOpen", &[1])],
        flags: &["FLAGS_miopen_dir", "FLAGS_rocm_dir"],
        wheel: None,
        describe: described_by!(miopenGetErrorString),
    };
    use "miopen/miopen.h";
    const miopenFloat = 1;
    const miopenActivationRELU = 3;
    fn miopenGetErrorString(status: c_int) -> *const c_char;
    fn miopenGetVersion(major: *mut usize, minor: *mut usize, patch: *mut usize) -> Status;
    fn miopenCreate(handle: *mut Handle) -> Status;
    fn miopenDestroy(handle: Handle) -> Status;
    fn miopenCreateTensorDescriptor(tensor: *mut Handle) -> Status;
    fn miopenDestroyTensorDescriptor(tensor: Handle) -> Status;
    fn miopenSet4dTensorDescriptor(tensor: Handle, element: c_int, n: c_int, c: c_int, h: c_int, w: c_int) -> Status;
    fn miopenCreateActivationDescriptor(activation: *mut Handle) -> Status;
    fn miopenDestroyActivationDescriptor(activation: Handle) -> Status;
    fn miopenSetActivationDescriptor(activation: Handle, mode: c_int, alpha: f64, beta: f64, gamma: f64) -> Status;
    fn miopenActivationForward(
        handle: Handle, activation: Handle, alpha: *const c_void, x_tensor: Handle, x: Handle, beta: *const c_void,
        y_tensor: Handle, y: Handle,
    ) -> Status;
}

library! {
    mod hiprand = Spec {
        name: "hipRAND",
        vendor: Amd,
        files: &[("libhiprand", &[1])],
        flags: &["FLAGS_rocm_dir"],
        wheel: None,
        describe: |_| None,
    };
    use "hiprand/hiprand.h";
    const HIPRAND_RNG_PSEUDO_DEFAULT = 400;
    fn hiprandGetVersion(version: *mut c_int) -> Status;
    fn hiprandCreateGenerator(generator: *mut Handle, kind: c_int) -> Status;
    fn hiprandDestroyGenerator(generator: Handle) -> Status;
    fn hiprandGenerateUniform(generator: Handle, numbers: *mut f32, count: usize) -> Status;
}

library! {
    mod rocrand = Spec {
        name: "rocRAND",
        vendor: Amd,
        files: &[("librocrand", &[1])],
        flags: &["FLAGS_rocm_dir"],
        wheel: None,
        describe: |_| None,
    };
    use "rocrand/rocrand.h";
    const ROCRAND_RNG_PSEUDO_DEFAULT = 400;
    fn rocrand_get_version(version: *mut c_int) -> Status;
    fn rocrand_create_generator(generator: *mut Handle, kind: c_int) -> Status;
    fn rocrand_destroy_generator(generator: Handle) -> Status;
    fn rocrand_generate_uniform(generator: Handle, numbers: *mut f32, count: usize) -> Status;
}

collectives! {
    mod rccl = Spec {
        name: "RCCL",
        vendor: Amd,
        files: &[("librccl", &[1])],
        flags: &["FLAGS_rccl_dir", "FLAGS_rocm_dir"],
        wheel: None,
        describe: described_by!(ncclGetErrorString),
    };
    use "rccl/rccl.h";
}

library! {
    mod roctx = Spec {
        name: "ROCTX",
        vendor: Amd,
        files: &[("librocprofiler-sdk-roctx", &[1, 0]), ("libroctx64", &[4])],
        flags: &["FLAGS_rocm_dir"],
        wheel: None,
        describe: |_| None,
    };
    use "roctracer/roctx.h";
    fn roctx_version_major() -> u32;
    fn roctx_version_minor() -> u32;
    fn roctxRangePushA(message: *const c_char) -> c_int;
    fn roctxRangePop() -> c_int;
}
