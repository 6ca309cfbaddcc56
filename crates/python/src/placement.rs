//! Which device a tensor is on, and which stream its work belongs to.

use oarlock_runtime::DeviceId;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;

use crate::pointer::{Kind, kind};

pub fn named(backend: &str, index: u32) -> DeviceId {
    match backend {
        "cuda" => DeviceId::Cuda(index),
        "hip" => DeviceId::Hip(index),
        _ => DeviceId::Cpu,
    }
}

/// Of a PyTorch tensor or a `DeviceArray`.
pub fn device(tensor: &Bound<PyAny>, kind: Kind) -> PyResult<DeviceId> {
    let py = tensor.py();
    if kind == Kind::DeviceArray {
        let (backend, index): (String, u32) = tensor.getattr("place")?.extract()?;
        return Ok(named(&backend, index));
    }
    if tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
        return Ok(DeviceId::Cpu);
    }
    if !tensor.getattr(intern!(py, "is_cuda"))?.is_truthy()? {
        let device = tensor.getattr("device")?;
        return Err(PyValueError::new_err(format!("it is on {device}, but ops run on the CPU, CUDA and ROCm")));
    }
    // PyTorch for ROCm calls its devices CUDA too.
    let is_cuda = torch(py)?.getattr(intern!(py, "version"))?.getattr(intern!(py, "hip"))?.is_none();
    let index = tensor.call_method0(intern!(py, "get_device"))?.extract()?;
    Ok(if is_cuda { DeviceId::Cuda(index) } else { DeviceId::Hip(index) })
}

/// Of a tensor on a GPU.
pub fn stream(tensor: &Bound<PyAny>) -> PyResult<u64> {
    let py = tensor.py();
    if kind(tensor)? == Kind::DeviceArray {
        return tensor.getattr("stream")?.extract();
    }
    // What Triton and Inductor call; `torch.cuda.current_stream` takes microseconds to wrap it.
    let index = tensor.call_method0(intern!(py, "get_device"))?;
    torch(py)?.getattr(intern!(py, "_C"))?.call_method1(intern!(py, "_cuda_getCurrentRawStream"), (index,))?.extract()
}

fn torch(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static TORCH: pyo3::sync::PyOnceLock<Py<PyModule>> = pyo3::sync::PyOnceLock::new();
    Ok(TORCH.get_or_try_init(py, || py.import("torch").map(Bound::unbind))?.bind(py))
}
