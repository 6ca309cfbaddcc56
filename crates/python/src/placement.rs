//! Devices, as Python names them.

use oarlock_runtime::DeviceId;
use pyo3::prelude::*;

pub fn named(backend: &str, index: u32) -> DeviceId {
    match backend {
        "cuda" => DeviceId::Cuda(index),
        "hip" => DeviceId::Hip(index),
        _ => DeviceId::Cpu,
    }
}

/// From a backend's name and a device's number.
pub fn from_pair(pair: &Bound<PyAny>) -> PyResult<DeviceId> {
    let (backend, index): (String, u32) = pair.extract()?;
    Ok(named(&backend, index))
}
