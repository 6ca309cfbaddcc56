//! The warm path of a call on PyTorch's tensors. `python/oarlock/torch/_call.py` has the rest, and the same rules.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyList, PyTuple};
use smallvec::SmallVec;

use crate::builtin::Builtin;
use crate::errors::guard;
use crate::op::{Op, Results, native};
use crate::pointer::Kind;
use crate::torch::Torch;
use crate::values::{Role, Values};

#[pyclass(frozen, module = "oarlock._native")]
pub struct TorchCaller {
    has_function_mode: Builtin,
    /// For a PyTorch whose library cannot be asked.
    is_observed: Py<PyAny>,
    /// The globals of those modules of `torch.autograd`, which are quicker to read than attributes.
    forward_ad: Py<PyDict>,
    profiler: Py<PyDict>,
    is_grad_enabled: Builtin,
    increment_versions: Py<PyAny>,
    call_slowly: Py<PyAny>,
}

#[pymethods]
impl TorchCaller {
    #[new]
    fn new(
        has_function_mode: Bound<PyAny>,
        is_observed: Py<PyAny>,
        forward_ad: Py<PyDict>,
        profiler: Py<PyDict>,
        is_grad_enabled: Bound<PyAny>,
        increment_versions: Py<PyAny>,
        call_slowly: Py<PyAny>,
    ) -> Self {
        let has_function_mode = Builtin::new(has_function_mode);
        let is_grad_enabled = Builtin::new(is_grad_enabled);
        TorchCaller {
            has_function_mode,
            is_observed,
            forward_ad,
            profiler,
            is_grad_enabled,
            increment_versions,
            call_slowly,
        }
    }

    fn call<'py>(&self, op: &Bound<'py, PyAny>, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        guard(|| Ok(PyList::new(op.py(), self.results(op, native(op)?.get(), arguments)?)?.into_any()))
    }
}

impl TorchCaller {
    pub fn results<'py>(
        &self,
        op: &Bound<'py, PyAny>,
        native: &Op,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Results<'py>> {
        let py = op.py();
        let mut values = Values::new(arguments.len(), Some(Kind::Torch));
        if self.is_unobserved(py)?
            && self.is_plain(native, arguments)?
            // Only the dispatcher can take a tensor that has no data, and it names any other fault too.
            && native.read(arguments, false, &mut values).is_ok()
        {
            self.note_writes(native, arguments)?;
            return native.run_torch(arguments, &values);
        }
        self.call_slowly.bind(py).call1((op, arguments))?.try_iter()?.collect()
    }

    /// So that autograd notices if it had saved one of the tensors that the op writes.
    fn note_writes(&self, op: &Op, arguments: &Bound<PyTuple>) -> PyResult<()> {
        if op.roles().any(|role| role == Role::Written) {
            let (py, pairs) = (arguments.py(), arguments.iter_borrowed().zip(op.roles()));
            let written = pairs.filter(|(value, role)| *role == Role::Written && !value.is_none());
            let written: SmallVec<[_; 4]> = written.map(|(value, _)| value).collect();
            self.increment_versions.call1(py, (PyTuple::new(py, written)?,))?;
        }
        Ok(())
    }

    fn is_unobserved(&self, py: Python) -> PyResult<bool> {
        let is_observed = match &Torch::get(py)?.libtorch {
            Some(libtorch) => libtorch.is_observed(),
            None => self.is_observed.bind(py).call0()?.is_truthy()?,
        };
        if is_observed || self.has_function_mode.call(py)?.is_truthy()? {
            return Ok(false);
        }
        let level = self.forward_ad.bind(py).get_item(intern!(py, "_current_level"))?;
        let is_profiled = self.profiler.bind(py).get_item(intern!(py, "_is_profiler_enabled"))?;
        Ok(level.is_some_and(|level| level.extract().is_ok_and(|level: i64| level < 0))
            && !is_profiled.is_some_and(|it| it.is(PyBool::new(py, true))))
    }

    /// Whether autograd has no interest in any tensor, and each holds the values that it shows.
    fn is_plain(&self, op: &Op, arguments: &Bound<PyTuple>) -> PyResult<bool> {
        let py = arguments.py();
        let (torch, mut is_trained) = (Torch::get(py)?, false);
        for (value, role) in arguments.iter_borrowed().zip(op.roles()) {
            if role == Role::Attribute || value.is_none() {
                continue;
            }
            if !torch.is_plain(&value) {
                return Ok(false);
            }
            match torch.flags(&value)? {
                (_, true) => return Ok(false),
                (requires_grad, false) => is_trained |= requires_grad,
            }
        }
        Ok(!is_trained || !self.is_grad_enabled.call(py)?.is_truthy()?)
    }
}
