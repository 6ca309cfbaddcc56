//! A loaded kernel, which Triton passes to the launcher as its function handle.

use std::sync::OnceLock;

use oarlock_abi::Watch;
use pyo3::prelude::*;

use crate::errors::{self, guard};

#[pyclass(frozen, weakref, module = "oarlock._native")]
pub struct Kernel {
    pub loaded: oarlock_runtime::Kernel,
    /// Takes whether arguments are disjoint and what to watch; returns that build's object code and info.
    build_variant: Py<PyAny>,
    variants: [[OnceLock<oarlock_runtime::Kernel>; Watch::ALL.len()]; 2],
}

#[pymethods]
impl Kernel {
    #[new]
    fn new(object: &[u8], info: &str, build_variant: Py<PyAny>) -> PyResult<Kernel> {
        guard(|| Ok(Kernel { loaded: load(object, info)?, build_variant, variants: Default::default() }))
    }
}

impl Kernel {
    /// Any but the usual build is made on first need.
    pub fn variant(&self, py: Python, disjoint: bool, watch: Watch) -> PyResult<&oarlock_runtime::Kernel> {
        if disjoint && watch == Watch::Nothing {
            return Ok(&self.loaded);
        }
        let variant = &self.variants[usize::from(disjoint)][watch as usize];
        if let Some(kernel) = variant.get() {
            return Ok(kernel);
        }
        // Building releases the GIL, so it must not happen inside the lock.
        let (object, info): (Vec<u8>, String) = self.build_variant.call1(py, (disjoint, watch.name()))?.extract(py)?;
        let kernel = load(&object, &info)?;
        Ok(variant.get_or_init(|| kernel))
    }
}

fn load(object: &[u8], info: &str) -> PyResult<oarlock_runtime::Kernel> {
    let info = serde_json::from_str(info).map_err(errors::internal)?;
    oarlock_runtime::Kernel::load(object, info).map_err(errors::from_runtime)
}
