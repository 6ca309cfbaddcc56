use std::ffi::c_int;

use super::Probe;
use super::work::{self, Collectives, Compiler, Generators, owned};
use crate::Vendor::Amd;
use crate::error::Result;
use crate::library::{out, text_in};
use crate::tables::{hip, hiprand, hiprtc, miopen, rccl, rocblas, rocrand, roctx};
use crate::{Error, Target};

pub static PROBES: [Probe; 8] = [
    Probe { library: &hip::LIBRARY, version: || work::driver_version(Amd), self_test: || work::copy(Amd) },
    Probe { library: &hiprtc::LIBRARY, version: || work::compiler_version(hiprtc::hiprtcVersion), self_test: compile },
    Probe { library: &rocblas::LIBRARY, version: rocblas_version, self_test: gemm },
    Probe { library: &miopen::LIBRARY, version: miopen_version, self_test: relu },
    Probe { library: &hiprand::LIBRARY, version: || version(hiprand::hiprandGetVersion), self_test: hip_random },
    Probe { library: &rocrand::LIBRARY, version: || version(rocrand::rocrand_get_version), self_test: roc_random },
    Probe { library: &rccl::LIBRARY, version: || work::collectives_version(rccl::ncclGetVersion), self_test: reduce },
    Probe { library: &roctx::LIBRARY, version: roctx_version, self_test: range },
];

fn version(get: unsafe fn(*mut c_int) -> Result) -> Result<String> {
    let number = out(|number| unsafe { get(number) })?;
    Ok(format!("{}.{}.{}", number / 100_000, number / 100 % 1000, number % 100))
}

fn rocblas_version() -> Result<String> {
    let mut version = [0; 256];
    unsafe { rocblas::rocblas_get_version_string(version.as_mut_ptr(), version.len()) }?;
    Ok(text_in(&version).trim_end_matches('.').into())
}

fn miopen_version() -> Result<String> {
    let (mut major, mut minor, mut patch) = (0, 0, 0);
    unsafe { miopen::miopenGetVersion(&mut major, &mut minor, &mut patch) }.map(|()| format!("{major}.{minor}.{patch}"))
}

fn roctx_version() -> Result<String> {
    // The library of rocprofiler-sdk has neither function.
    if !roctx::LIBRARY.load()?.has("roctx_version_major") {
        return Ok("unknown".into());
    }
    unsafe { Ok(format!("{}.{}", roctx::roctx_version_major()?, roctx::roctx_version_minor()?)) }
}

fn compile() -> Result<String> {
    use hiprtc::*;
    let api = Compiler {
        create: hiprtcCreateProgram,
        destroy: hiprtcDestroyProgram,
        compile: hiprtcCompileProgram,
        log: (hiprtcGetProgramLogSize, hiprtcGetProgramLog),
        image: (hiprtcGetCodeSize, hiprtcGetCode),
    };
    work::compile(Amd, Target::Hip("gfx90a".into()), api)
}

fn gemm() -> Result<String> {
    use rocblas::*;
    work::gemm(Amd, |a, b, c| unsafe {
        let (handle, _handle) = owned(|handle| rocblas_create_handle(handle), rocblas_destroy_handle)?;
        rocblas_sgemm(handle, rocblas_operation_none, rocblas_operation_none, 2, 2, 2, &1.0, a, 2, b, 2, &0.0, c, 2)
    })
}

fn relu() -> Result<String> {
    use miopen::*;
    work::relu(Amd, |x, y| unsafe {
        let (handle, _handle) = owned(|handle| miopenCreate(handle), miopenDestroy)?;
        let (tensor, _tensor) = owned(|tensor| miopenCreateTensorDescriptor(tensor), miopenDestroyTensorDescriptor)?;
        let (relu, _relu) = owned(|relu| miopenCreateActivationDescriptor(relu), miopenDestroyActivationDescriptor)?;
        miopenSet4dTensorDescriptor(tensor, miopenFloat, 1, 1, 1, 4)?;
        miopenSetActivationDescriptor(relu, miopenActivationRELU, 0.0, 0.0, 0.0)?;
        let (one, zero) = (1f32, 0f32);
        miopenActivationForward(handle, relu, (&raw const one).cast(), tensor, x, (&raw const zero).cast(), tensor, y)
    })
}

fn hip_random() -> Result<String> {
    use hiprand::*;
    let api = Generators {
        create: hiprandCreateGenerator,
        create_on_host: None,
        destroy: hiprandDestroyGenerator,
        uniform: hiprandGenerateUniform,
        kind: HIPRAND_RNG_PSEUDO_DEFAULT,
    };
    work::random(Amd, api)
}

fn roc_random() -> Result<String> {
    use rocrand::*;
    let api = Generators {
        create: rocrand_create_generator,
        create_on_host: None,
        destroy: rocrand_destroy_generator,
        uniform: rocrand_generate_uniform,
        kind: ROCRAND_RNG_PSEUDO_DEFAULT,
    };
    work::random(Amd, api)
}

fn reduce() -> Result<String> {
    use rccl::*;
    let (create, destroy) = (ncclCommInitAll, ncclCommDestroy);
    work::all_reduce(Amd, Collectives { create, destroy, all_reduce: ncclAllReduce, float: ncclFloat32, sum: ncclSum })
}

fn range() -> Result<String> {
    match unsafe { (roctx::roctxRangePushA(c"oarlock doctor".as_ptr())?, roctx::roctxRangePop()?) } {
        (0.., 0..) => Ok("pushed and popped a range".into()),
        levels => Err(Error::Wrong(format!("pushing and popping a range gave {levels:?}"))),
    }
}
