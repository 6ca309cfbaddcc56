//! `oarlock._native`: glue between Python objects and the compiler and runtime. `_native.pyi` has its types.

mod array;
mod builtin;
mod checks;
mod dlpack;
mod errors;
mod gpu;
mod kernel;
mod launcher;
mod libtorch;
mod nesting;
mod op;
mod paddle;
mod placement;
mod pointer;
mod ranges;
mod recording;
mod routes;
mod scalar;
mod signals;
mod source;
mod torch;
mod torch_caller;
mod values;
mod watch;

// Exports the C ABI from this module too.
use oarlock as _;
use pyo3::prelude::*;

#[pymodule]
mod _native {
    use oarlock_abi::Watch;
    use oarlock_compiler::{Compiled, Options};
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::dlpack::{export::Buffer, import::Imported};
    use crate::errors::{self, CompileError, guard};
    #[pymodule_export]
    use crate::gpu::{DeviceMemory, VendorLibrary, check_gpu_build, gpus, vendor_libraries};
    #[pymodule_export]
    use crate::ranges::{Span, mark, range_end, range_pop, range_push, range_start};
    #[pymodule_export]
    use crate::recording::{PyTrace, close_spool, create_spool, refresh_listeners};
    #[pymodule_export]
    use crate::{
        checks::Checks, kernel::Kernel, launcher::Launcher, op::Bundle, op::Op, paddle::PaddleCaller, routes::Routes,
        source::Probe, torch_caller::TorchCaller,
    };

    #[pymodule_export]
    const ABI_VERSION: u32 = oarlock_abi::VERSION;

    #[pymodule_init]
    fn init(_module: &Bound<PyModule>) -> PyResult<()> {
        oarlock_runtime::set_interrupt_check(crate::signals::check);
        Ok(())
    }

    fn build(py: Python, ttir: &str, options: Options) -> PyResult<Compiled> {
        guard(|| {
            py.detach(|| oarlock_compiler::compile(ttir, &options))
                .map_err(|error| CompileError::new_err(error.to_string()))
        })
    }

    fn options(level: &str, assume_disjoint: bool, contract: bool) -> PyResult<Options> {
        let level = level.parse().map_err(PyValueError::new_err)?;
        Ok(Options { level, machine: level, assume_disjoint, contract, watch: Watch::Nothing, dump: false })
    }

    /// Returns the object code, and its `KernelInfo` as JSON.
    #[pyfunction]
    #[pyo3(signature = (ttir, *, level, assume_disjoint, contract, watch = "nothing"))]
    fn compile(
        py: Python,
        ttir: &str,
        level: &str,
        assume_disjoint: bool,
        contract: bool,
        watch: &str,
    ) -> PyResult<(Vec<u8>, String)> {
        let watch = watch.parse().map_err(PyValueError::new_err)?;
        let compiled = build(py, ttir, Options { watch, ..options(level, assume_disjoint, contract)? })?;
        Ok((compiled.object, serde_json::to_string(&compiled.info).map_err(errors::internal)?))
    }

    /// Returns JSON: the formula for a program's dots or null, and each parameter's element type.
    #[pyfunction]
    fn count_flops(py: Python, ttir: &str) -> PyResult<String> {
        let counted = errors::guard(|| {
            py.detach(|| oarlock_compiler::count_flops(ttir)).map_err(|error| CompileError::new_err(error.to_string()))
        })?;
        serde_json::to_string(&counted).map_err(errors::internal)
    }

    /// The file, line, problem and remedy, and whether it depends on a guard.
    type Note = ((String, u32, String, String), bool);
    /// The file, line and schedule.
    type Decision = (String, u32, String);
    type Stages = Vec<(String, String)>;
    type Explanation = (String, Vec<Note>, Vec<Decision>, Stages);

    /// Returns the kernel's name, its notes and schedules, and each stage's extension and text if `dump` is set.
    #[pyfunction]
    fn explain(
        py: Python,
        ttir: &str,
        level: &str,
        assume_disjoint: bool,
        contract: bool,
        dump: bool,
    ) -> PyResult<Explanation> {
        let compiled = build(py, ttir, Options { dump, ..options(level, assume_disjoint, contract)? })?;
        let notes = compiled
            .notes
            .into_iter()
            .map(|note| ((note.location.file, note.location.line, note.problem, note.remedy), note.is_guard));
        let decisions = compiled.decisions.into_iter().map(|it| (it.location.file, it.location.line, it.text));
        Ok((compiled.info.name, notes.collect(), decisions.collect(), compiled.dumps))
    }

    #[pyfunction]
    fn watch_guards() {
        crate::watch::GUARDS.store(true, std::sync::atomic::Ordering::Relaxed);
    }

    /// Returns what this thread had set before.
    #[pyfunction]
    fn set_tuning(tuning: bool) -> bool {
        crate::watch::TUNING.replace(tuning)
    }

    #[pyfunction]
    fn is_checked() -> PyResult<bool> {
        Ok(matches!(crate::watch::chosen().map_err(errors::from_runtime)?, Watch::Bounds | Watch::BoundsAndRaces))
    }

    /// Each has the kernel's name, the file and the line.
    #[pyfunction]
    fn failed_guards() -> Vec<(String, String, u32)> {
        oarlock_runtime::failed_guards().into_iter().map(|(name, at)| (name, at.file, at.line)).collect()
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
