//! `oarlock._native`: glue between Python objects and the compiler and runtime. `_native.pyi` has its types.

mod errors;
mod kernel;
mod launcher;
mod pointer;
mod scalar;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;

    use crate::errors::{self, CompileError, guard};
    #[pymodule_export]
    use crate::{kernel::Kernel, launcher::Launcher};

    /// Returns the object code, and its `KernelInfo` as JSON.
    #[pyfunction]
    #[pyo3(signature = (ttir, *, level, assume_disjoint, contract))]
    fn compile(
        py: Python,
        ttir: &str,
        level: &str,
        assume_disjoint: bool,
        contract: bool,
    ) -> PyResult<(Vec<u8>, String)> {
        let level = level.parse().map_err(PyValueError::new_err)?;
        let options =
            oarlock_compiler::Options { level, machine: level, assume_disjoint, contract, check: false, dump: false };
        guard(|| {
            let compiled = py.detach(|| oarlock_compiler::compile(ttir, &options));
            let compiled = compiled.map_err(|error| CompileError::new_err(error.to_string()))?;
            Ok((compiled.object, serde_json::to_string(&compiled.info).map_err(errors::internal)?))
        })
    }

    #[pyfunction]
    fn selected_level() -> PyResult<&'static str> {
        Ok(oarlock_runtime::selected_level().map_err(errors::from_runtime)?.name())
    }

    #[pyfunction]
    fn last_level_cache_bytes() -> u64 {
        oarlock_runtime::last_level_cache_bytes()
    }

    #[pyfunction]
    fn num_threads() -> PyResult<usize> {
        oarlock_runtime::num_threads().map_err(errors::from_runtime)
    }

    #[pyfunction]
    fn set_num_threads(threads: i64) -> PyResult<()> {
        oarlock_runtime::set_num_threads(threads.try_into().unwrap_or(0)).map_err(errors::from_runtime)
    }
}
