//! Lets the runtime ask Python to trace an op and compile its kernels.

use std::cell::RefCell;

use oarlock_abi::Watch;
use oarlock_runtime::{Assumptions, Build, Context, Description, Error, Source, Value};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{IntoPyObjectExt, PyErr, ffi};

use crate::checks::current_state;
use crate::errors;
use crate::paddle::untranslated;

thread_local! {
    /// What Python raised during this thread's call, with the error that stood for it in the runtime.
    static RAISED: RefCell<Vec<(Error, PyErr)>> = const { RefCell::new(Vec::new()) };
}
/// Callers through the C ABI never collect theirs.
const MAX_RAISED: usize = 256;

/// Wraps an `oarlock._jit.Jit`.
pub struct Jit {
    object: Py<PyAny>,
    /// Its attribute of that name, which is `None` for an op that reads nothing that can change.
    states: Option<Py<PyAny>>,
}

/// The exception that Python raised, if that is what the error stands for.
pub fn exception(error: Error) -> PyErr {
    let raised = RAISED.take().into_iter().rfind(|(stand_in, _)| *stand_in == error);
    raised.map_or_else(|| errors::from_runtime(error), |(_, exception)| exception)
}

/// Runs a call from Python, and then drops the exceptions that the runtime got past, such as that of a config which does
/// not fit. Their tracebacks hold the callers' frames, and so the call's tensors.
pub fn forgetting_raised<T>(call: impl FnOnce() -> T) -> T {
    let earlier = RAISED.with_borrow(Vec::len);
    let result = call();
    // Dropping them runs Python code, so it happens outside the borrow.
    drop(RAISED.with_borrow_mut(|raised| (raised.len() > earlier).then(|| raised.split_off(earlier))));
    result
}

fn stand_in(jit: &Bound<PyAny>, exception: PyErr) -> Error {
    let is_unusable = jit.call_method1("is_unusable", (exception.value(jit.py()),)).and_then(|it| it.is_truthy());
    carry(if is_unusable.unwrap_or(false) { Error::NotCovered } else { Error::Argument }, exception)
}

/// The error that carries an exception through the runtime.
pub fn carry(kind: fn(String) -> Error, exception: PyErr) -> Error {
    let error = kind(exception.to_string());
    // Dropping an exception runs Python code, so it happens outside the borrow.
    let mut raised = RAISED.take();
    raised.drain(..raised.len().saturating_sub(MAX_RAISED));
    raised.push((error.clone(), exception));
    RAISED.set(raised);
    error
}

/// `None` once Python has shut down. PyO3 would take the GIL for held if a function of ours is further up the stack,
/// but Paddle releases it around an operator.
pub fn with_python<T>(work: impl FnOnce(Python) -> T) -> Option<T> {
    struct Held(ffi::PyGILState_STATE);
    impl Drop for Held {
        fn drop(&mut self) {
            // SAFETY: this thread took the state, and has left it as it was.
            unsafe { ffi::PyGILState_Release(self.0) }
        }
    }
    // SAFETY: the first may be called at any time, and the second on any thread of a running Python.
    let _held = unsafe { (ffi::Py_IsInitialized() != 0).then(|| Held(ffi::PyGILState_Ensure()))? };
    Python::try_attach(work)
}

impl Jit {
    pub fn new(object: Bound<PyAny>) -> PyResult<Jit> {
        let states = object.getattr_opt("states")?.filter(|states| !states.is_none()).map(Bound::unbind);
        Ok(Jit { object: object.unbind(), states })
    }

    fn ask<T>(&self, question: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> Result<T, Error> {
        let answer = with_python(|py| {
            let jit = self.object.bind(py);
            let answer = untranslated(py, || Ok(question(jit).map_err(|exception| stand_in(jit, exception))));
            answer.unwrap_or_else(|exception| Err(stand_in(jit, exception)))
        });
        answer.ok_or_else(shut_down)?
    }
}

/// Its `value` is what the function returns. `torch.compile` guards on a native attribute, and would trace a property.
#[pyclass(frozen, module = "oarlock._native")]
pub struct Probe(Py<PyAny>);

#[pymethods]
impl Probe {
    #[new]
    fn new(function: Py<PyAny>) -> Probe {
        Probe(function)
    }

    #[getter]
    fn value(&self, py: Python) -> PyResult<Py<PyAny>> {
        self.0.call0(py)
    }
}

fn shut_down() -> Error {
    Error::System("the op needs Python, which has shut down".into())
}

/// The arguments and the device, as `Jit` takes them.
fn describe<'py>(py: Python<'py>, arguments: &[Value], context: &Context) -> PyResult<Bound<'py, PyTuple>> {
    let spec = py.import("oarlock._signature")?.getattr("Spec")?;
    let convert = |(index, value): (usize, &Value)| match *value {
        Value::Tensor(it) => {
            spec.call1((it.shape, it.dtype.name(), it.strides, it.address % 16, context.is_channels_last(index)))
        }
        Value::Int(number) => number.into_bound_py_any(py),
        Value::Float(number) => number.into_bound_py_any(py),
        Value::Bool(truth) => truth.into_bound_py_any(py),
        Value::Str(text) => text.into_bound_py_any(py),
        Value::Ints(items) => items.into_bound_py_any(py),
        _ => Ok(py.None().into_bound(py)),
    };
    let arguments = arguments.iter().enumerate().map(convert).collect::<PyResult<Vec<_>>>()?;
    (arguments, (context.target, context.processors, context.shared_bytes)).into_pyobject(py)
}

impl Source for Jit {
    fn trace(&self, arguments: &[Value], context: &Context) -> Result<Option<String>, Error> {
        self.ask(|jit| jit.call_method1("trace", describe(jit.py(), arguments, context)?)?.extract())
    }

    fn results_vary(&self, arguments: &[Value], context: &Context) -> Result<bool, Error> {
        self.ask(|jit| jit.call_method1("results_vary", describe(jit.py(), arguments, context)?)?.extract())
    }

    fn state(&self) -> Result<u64, Error> {
        let Some(states) = &self.states else { return Ok(0) };
        // Every call pays for this, so it does without the care that `ask` takes.
        let answer = with_python(|py| current_state(states.bind(py))).ok_or_else(shut_down)?;
        answer.map_err(|exception| carry(Error::Argument, exception))
    }

    fn build(&self, kernel: &str, device: &Description, facts: Assumptions, watch: Watch) -> Result<Build, Error> {
        let facts = (facts.ones, facts.aligned, facts.disjoint, facts.small);
        let question = (kernel, device.targets.first(), facts, watch.name());
        let ((ones, aligned, disjoint, small), object, info, ptx) =
            self.ask(|jit| jit.call_method1("build", question)?.extract())?;
        Ok(Build { assumes: Assumptions { ones, aligned, disjoint, small }, object, info, ptx })
    }

    fn watch(&self) -> Result<Watch, Error> {
        crate::watch::chosen()
    }
}
