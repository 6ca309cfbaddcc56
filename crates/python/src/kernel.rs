//! A loaded kernel, which Triton passes to the launcher as its function handle.

use std::sync::OnceLock;

use pyo3::prelude::*;

use crate::errors::{self, guard};

#[pyclass(frozen, weakref, module = "oarlock._native")]
pub struct Kernel {
    pub loaded: oarlock_runtime::Kernel,
    /// Returns the object code and info of the build that allows arguments to overlap.
    build_aliased: Py<PyAny>,
    aliased: OnceLock<oarlock_runtime::Kernel>,
}

#[pymethods]
impl Kernel {
    #[new]
    fn new(object: &[u8], info: &str, build_aliased: Py<PyAny>) -> PyResult<Kernel> {
        guard(|| Ok(Kernel { loaded: load(object, info)?, build_aliased, aliased: OnceLock::new() }))
    }
}

impl Kernel {
    pub fn aliased(&self, py: Python) -> PyResult<&oarlock_runtime::Kernel> {
        if let Some(kernel) = self.aliased.get() {
            return Ok(kernel);
        }
        // Building releases the GIL, so it must not happen inside the lock.
        let (object, info): (Vec<u8>, String) = self.build_aliased.call0(py)?.extract(py)?;
        let kernel = load(&object, &info)?;
        Ok(self.aliased.get_or_init(|| kernel))
    }
}

fn load(object: &[u8], info: &str) -> PyResult<oarlock_runtime::Kernel> {
    let info = serde_json::from_str(info).map_err(errors::internal)?;
    oarlock_runtime::Kernel::load(object, info).map_err(errors::from_runtime)
}
