use std::ffi::c_int;

use super::Probe;
use super::work::{self, Collectives, Compiler, Generators, owned};
use crate::Target;
use crate::Vendor::Nvidia;
use crate::error::Result;
use crate::library::out;
use crate::tables::{cublas, cuda, cudnn, curand, nccl, nvrtc};

pub static PROBES: [Probe; 6] = [
    Probe { library: &cuda::LIBRARY, version: || work::driver_version(Nvidia), self_test: || work::copy(Nvidia) },
    Probe { library: &nvrtc::LIBRARY, version: || work::compiler_version(nvrtc::nvrtcVersion), self_test: compile },
    Probe { library: &cublas::LIBRARY, version: || version(cublas::cublasGetProperty), self_test: gemm },
    Probe { library: &cudnn::LIBRARY, version: || version(cudnn::cudnnGetProperty), self_test: relu },
    Probe { library: &curand::LIBRARY, version: || version(curand::curandGetProperty), self_test: random },
    Probe { library: &nccl::LIBRARY, version: || work::collectives_version(nccl::ncclGetVersion), self_test: reduce },
];

fn version(property: unsafe fn(c_int, *mut c_int) -> Result) -> Result<String> {
    use cublas::{MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL};
    let part = |which| out(|value| unsafe { property(which, value) });
    Ok(format!("{}.{}.{}", part(MAJOR_VERSION)?, part(MINOR_VERSION)?, part(PATCH_LEVEL)?))
}

fn compile() -> Result<String> {
    use nvrtc::*;
    let api = Compiler {
        create: nvrtcCreateProgram,
        destroy: nvrtcDestroyProgram,
        compile: nvrtcCompileProgram,
        log: (nvrtcGetProgramLogSize, nvrtcGetProgramLog),
        image: (nvrtcGetCUBINSize, nvrtcGetCUBIN),
    };
    work::compile(Nvidia, Target::Cuda(80), api)
}

fn gemm() -> Result<String> {
    use cublas::*;
    work::gemm(Nvidia, |a, b, c| unsafe {
        let (handle, _handle) = owned(|handle| cublasCreate_v2(handle), cublasDestroy_v2)?;
        cublasSgemm_v2(handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &1.0, a, 2, b, 2, &0.0, c, 2)
    })
}

fn relu() -> Result<String> {
    use cudnn::*;
    work::relu(Nvidia, |x, y| unsafe {
        let (handle, _handle) = owned(|handle| cudnnCreate(handle), cudnnDestroy)?;
        let (tensor, _tensor) = owned(|tensor| cudnnCreateTensorDescriptor(tensor), cudnnDestroyTensorDescriptor)?;
        let (relu, _relu) = owned(|relu| cudnnCreateActivationDescriptor(relu), cudnnDestroyActivationDescriptor)?;
        cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, 1, 1, 4)?;
        cudnnSetActivationDescriptor(relu, CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN, 0.0)?;
        let (one, zero) = (1f32, 0f32);
        cudnnActivationForward(handle, relu, (&raw const one).cast(), tensor, x, (&raw const zero).cast(), tensor, y)
    })
}

fn random() -> Result<String> {
    use curand::*;
    let api = Generators {
        create: curandCreateGenerator,
        create_on_host: Some(curandCreateGeneratorHost),
        destroy: curandDestroyGenerator,
        uniform: curandGenerateUniform,
        kind: CURAND_RNG_PSEUDO_DEFAULT,
    };
    work::random(Nvidia, api)
}

fn reduce() -> Result<String> {
    use nccl::*;
    let (create, destroy) = (ncclCommInitAll, ncclCommDestroy);
    work::all_reduce(
        Nvidia,
        Collectives { create, destroy, all_reduce: ncclAllReduce, float: ncclFloat32, sum: ncclSum },
    )
}
