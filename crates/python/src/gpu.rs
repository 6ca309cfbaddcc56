//! What export, DLPack, `oarlock doctor` and `oarlock selftest` ask of GPUs and their libraries.

use oarlock_gpu::probe::{self, Probe};
use oarlock_gpu::{Build, Error, Gpu, Handle, Queue, Vendor};
use oarlock_runtime::DeviceId;
use pyo3::exceptions::{PyFileNotFoundError, PyOSError, PyValueError};
use pyo3::prelude::*;

use crate::errors::{self, CompileError, guard};

fn call<T>(work: impl FnOnce() -> Result<T, Error>) -> PyResult<T> {
    guard(|| {
        work().map_err(|error| match error {
            Error::NoLibrary(message) => PyFileNotFoundError::new_err(message),
            error => PyOSError::new_err(error.to_string()),
        })
    })
}

fn vendor(backend: &str) -> PyResult<Vendor> {
    let vendor = Vendor::ALL.into_iter().find(|vendor| vendor.backend() == backend);
    vendor.ok_or_else(|| PyValueError::new_err(format!("no GPU backend is called {backend}")))
}

#[pyclass(frozen)]
pub struct VendorLibrary(&'static Probe);

#[pymethods]
impl VendorLibrary {
    #[getter]
    fn name(&self) -> &'static str {
        self.0.library.spec.name
    }

    #[getter]
    fn vendor(&self) -> String {
        self.0.library.spec.vendor.to_string()
    }

    #[getter]
    fn flag(&self) -> &'static str {
        self.0.library.spec.flags[0]
    }

    /// Loads it. Raises `FileNotFoundError` if there is no copy at all.
    fn path(&self) -> PyResult<String> {
        call(|| Ok(self.0.library.load()?.path.display().to_string()))
    }

    fn warnings(&self) -> Vec<String> {
        self.0.library.warnings()
    }

    fn missing_functions(&self) -> PyResult<Vec<&'static str>> {
        let loaded = call(|| self.0.library.load())?;
        let functions = (self.0.library.declarations)().functions;
        Ok(functions.into_iter().map(|(name, _)| name).filter(|name| !loaded.has(name)).collect())
    }

    fn version(&self) -> PyResult<String> {
        call(self.0.version)
    }

    /// Whether it could run, and what it did or why not.
    fn self_test(&self) -> PyResult<(bool, String)> {
        call(|| match (self.0.self_test)() {
            Err(Error::NoDevice(reason)) => Ok((false, reason)),
            done => Ok((true, done?)),
        })
    }
}

#[pyfunction]
pub fn vendor_libraries() -> Vec<VendorLibrary> {
    probe::all().map(VendorLibrary).collect()
}

/// The name and target of each device.
#[pyfunction]
pub fn gpus(backend: &str) -> PyResult<Vec<(String, String)>> {
    let vendor = vendor(backend)?;
    let describe = |index| Gpu::get(vendor, index as i32).map(|gpu| (gpu.name.clone(), gpu.target.to_string()));
    call(|| (0..Gpu::count(vendor)?).map(describe).collect())
}

#[pyfunction]
pub fn check_gpu_build(image: &[u8], info: &str) -> PyResult<()> {
    let build: Build = serde_json::from_str(info).map_err(errors::internal)?;
    guard(|| build.check(image).map_err(|error| CompileError::new_err(error.to_string())))
}

/// Bytes on a device, for the default stream.
#[pyclass(frozen)]
pub struct DeviceMemory {
    gpu: &'static Gpu,
    #[pyo3(get)]
    address: u64,
    bytes: usize,
}

#[pymethods]
impl DeviceMemory {
    #[new]
    fn new(backend: &str, index: i32, content: &[u8]) -> PyResult<Self> {
        let vendor = vendor(backend)?;
        call(|| {
            let queue = Queue::on_default_stream(Gpu::get(vendor, index)?)?;
            let memory = DeviceMemory { gpu: queue.gpu, address: queue.allocate(content.len())?, bytes: content.len() };
            // SAFETY: it has just been made that large.
            unsafe { queue.upload(memory.address, content) }.map(|()| memory)
        })
    }

    fn read(&self) -> PyResult<Vec<u8>> {
        let mut content = vec![0; self.bytes];
        // SAFETY: it is that large.
        call(|| unsafe { Queue::on_default_stream(self.gpu)?.download(&mut content, self.address) })?;
        Ok(content)
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: it was allocated on this stream, and has no other owner.
        _ = Queue::on_default_stream(self.gpu).and_then(|queue| unsafe { queue.free(self.address) });
    }
}

fn gpu_of(device: DeviceId) -> Result<&'static Gpu, Error> {
    match device {
        DeviceId::Cuda(index) => Gpu::get(Vendor::Nvidia, index as i32),
        DeviceId::Hip(index) => Gpu::get(Vendor::Amd, index as i32),
        _ => Err(Error::Wrong("the array is on no GPU".into())),
    }
}

pub fn synchronize(device: DeviceId, stream: u64) -> PyResult<()> {
    // SAFETY: the array's library gave the stream as its own.
    call(|| unsafe { Queue::new(gpu_of(device)?, Handle(stream as usize)) }?.synchronize())
}

/// Bytes on a device, for any stream.
pub struct SharedMemory {
    gpu: &'static Gpu,
    pub address: u64,
}

impl SharedMemory {
    pub fn new(device: DeviceId, bytes: usize) -> PyResult<SharedMemory> {
        call(|| {
            let queue = Queue::on_default_stream(gpu_of(device)?)?;
            Ok(SharedMemory { gpu: queue.gpu, address: queue.allocate_shared(bytes)? })
        })
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: it has no other owner.
        _ = Queue::on_default_stream(self.gpu).and_then(|queue| unsafe { queue.free_shared(self.address) });
    }
}
