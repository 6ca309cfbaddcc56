//! The warm path of a call on PyTorch's tensors. `python/oarlock/torch/_call.py` has the rest, and the same rules.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyList, PyTuple};

use crate::binder::{call_as_given, native};
use crate::builtin::Builtin;
use crate::errors::guard;
use crate::op::Op;
use crate::pointer::Kind;
use crate::torch::Torch;
use crate::values::{Role, Values};

#[pyclass(frozen, module = "oarlock._native")]
pub struct TorchCaller {
    /// Functions that say whether some mode or transform must see the call.
    observers: Vec<Builtin>,
    /// The globals of those modules of `torch.autograd`, which are quicker to read than attributes.
    forward_ad: Py<PyDict>,
    profiler: Py<PyDict>,
    is_grad_enabled: Builtin,
    call_slowly: Py<PyAny>,
}

#[pymethods]
impl TorchCaller {
    #[new]
    fn new(
        observers: Vec<Bound<PyAny>>,
        forward_ad: Py<PyDict>,
        profiler: Py<PyDict>,
        is_grad_enabled: Bound<PyAny>,
        call_slowly: Py<PyAny>,
    ) -> Self {
        let observers = observers.into_iter().map(Builtin::new).collect();
        TorchCaller { observers, forward_ad, profiler, is_grad_enabled: Builtin::new(is_grad_enabled), call_slowly }
    }

    fn call<'py>(&self, op: &Bound<'py, PyAny>, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        guard(|| Ok(self.results(op, &native(op)?, arguments)?.into_any()))
    }

    fn call_as_given<'py>(
        &self,
        op: &Bound<'py, PyAny>,
        given: &Bound<'py, PyTuple>,
        keywords: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyAny>> {
        call_as_given(op, given, keywords, |native, arguments| self.results(op, native, arguments))
    }
}

impl TorchCaller {
    fn results<'py>(
        &self,
        op: &Bound<'py, PyAny>,
        native: &Bound<'py, Op>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = op.py();
        let mut values = Values::new(arguments.len(), Some(Kind::Torch));
        if self.is_unobserved(py)?
            && self.is_plain(native.get(), arguments)?
            // Only the dispatcher can take a tensor that has no data, and it names any other fault too.
            && native.get().read(arguments, false, &mut values).is_ok()
        {
            return native.get().run_torch(arguments, &values);
        }
        Ok(self.call_slowly.bind(py).call1((op, arguments))?.cast_into()?)
    }

    fn is_unobserved(&self, py: Python) -> PyResult<bool> {
        for observer in &self.observers {
            if observer.call(py)?.is_truthy()? {
                return Ok(false);
            }
        }
        let level = self.forward_ad.bind(py).get_item(intern!(py, "_current_level"))?;
        let is_profiled = self.profiler.bind(py).get_item(intern!(py, "_is_profiler_enabled"))?;
        Ok(level.is_some_and(|level| level.extract().is_ok_and(|level: i64| level < 0))
            && !is_profiled.is_some_and(|it| it.is(PyBool::new(py, true))))
    }

    /// Whether autograd has no interest in any tensor, and each holds the values that it shows.
    fn is_plain(&self, op: &Op, arguments: &Bound<PyTuple>) -> PyResult<bool> {
        let py = arguments.py();
        let (torch, is_training) = (Torch::get(py)?, self.is_grad_enabled.call(py)?.is_truthy()?);
        for (value, role) in arguments.iter_borrowed().zip(op.roles()) {
            if role == Role::Attribute || value.is_none() {
                continue;
            }
            if role == Role::Written
                || !torch.is_plain(&value)
                || (is_training && value.getattr(intern!(py, "requires_grad"))?.is_truthy()?)
                || torch.is_neg.call(&value)?.is_truthy()?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
