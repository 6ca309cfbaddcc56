//! The warm path of a call on Paddle's tensors. `python/oarlock/paddle/_call.py` has the rest.
//!
//! Paddle's own dispatch already overflows the processor's instruction caches, so Python before it costs several
//! times what it does alone.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};
use smallvec::SmallVec;

use crate::errors::guard;

/// Keeps Paddle's SOT, if it is on, from translating the Python that `work` runs: an op's own, and Triton's.
pub fn untranslated<T>(py: Python, work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let modules = MODULES.import(py, "sys", "modules")?;
    let switch = modules.get_item("paddle.base.core")?.and_then(|core| core.getattr("set_eval_frame").ok());
    let Some(set_eval_frame) = switch else { return work() };
    let translator = set_eval_frame.call1((py.None(),))?;
    let result = work();
    if !translator.is_none() {
        set_eval_frame.call1((translator,))?;
    }
    result
}

/// Tells calls apart by their op, their attributes, and which tensors are given and need a gradient.
#[derive(Default)]
struct Key(SmallVec<[u8; 256]>);

impl Key {
    fn add(&mut self, letter: u8, word: u64) {
        self.0.push(letter);
        self.0.extend_from_slice(&word.to_ne_bytes());
    }

    /// `None` for a value that has to be converted first, which its class may do in any way.
    fn add_attribute(&mut self, value: &Bound<PyAny>) -> Option<()> {
        let integer = |value: &Bound<PyAny>| value.cast_exact::<PyInt>().ok()?.extract::<i64>().ok();
        if value.is_none() {
            self.0.push(b'n');
        } else if let Some(number) = integer(value) {
            self.add(b'i', number as u64);
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            self.add(b'f', number.value().to_bits());
        } else if let Ok(truth) = value.cast_exact::<PyBool>() {
            self.add(b'b', truth.is_true().into());
        } else if let Ok(text) = value.cast_exact::<PyString>() {
            let text = text.to_str().ok()?;
            self.add(b's', text.len() as u64);
            self.0.extend_from_slice(text.as_bytes());
        } else if value.is_exact_instance_of::<PyTuple>() || value.is_exact_instance_of::<PyList>() {
            self.0.push(b'l');
            for item in value.try_iter().ok()? {
                self.add(b',', integer(&item.ok()?)? as u64);
            }
        } else {
            return None;
        }
        Some(())
    }
}

/// The fields are Paddle's objects of those names, and then those of `_call.py`.
#[pyclass(frozen, module = "oarlock._native")]
pub struct PaddleCaller {
    tensor: Py<PyType>,
    in_dynamic_mode: Py<PyAny>,
    has_grad: Py<PyAny>,
    run_custom_op: Py<PyAny>,
    shortcuts: Py<PyDict>,
    call_slowly: Py<PyAny>,
}

#[pymethods]
impl PaddleCaller {
    #[new]
    fn new(
        tensor: Py<PyType>,
        in_dynamic_mode: Py<PyAny>,
        has_grad: Py<PyAny>,
        run_custom_op: Py<PyAny>,
        shortcuts: Py<PyDict>,
        call_slowly: Py<PyAny>,
    ) -> PaddleCaller {
        PaddleCaller { tensor, in_dynamic_mode, has_grad, run_custom_op, shortcuts, call_slowly }
    }

    fn call<'py>(&self, op: &Bound<'py, PyAny>, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        guard(|| self.try_shortcut(op, arguments))
    }
}

impl PaddleCaller {
    pub fn try_shortcut<'py>(
        &self,
        op: &Bound<'py, PyAny>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = op.py();
        let mut inputs = SmallVec::new();
        let is_eager = self.in_dynamic_mode.bind(py).call0()?.is_truthy()?;
        let key = if is_eager { self.key(op, arguments, &mut inputs)? } else { None };
        let key = key.map(|key| PyBytes::new(py, &key.0));
        let mut failure = None;
        if let Some(key) = &key
            && let Some(shortcut) = self.shortcuts.bind(py).get_item(key)?
        {
            let (operator, attribute) = shortcut.extract()?;
            inputs.insert(0, operator);
            inputs.push(attribute);
            match self.run_custom_op.bind(py).call1(PyTuple::new(py, &inputs)?) {
                Ok(results) => return Ok(results),
                Err(error) => failure = Some(error.into_value(py)),
            }
        }
        untranslated(py, || self.call_slowly.bind(py).call1((op, arguments, key, failure)))
    }

    /// Also lists the tensors. Addresses stand for ops, and `_call.py` forgets an op's keys when it is freed.
    fn key<'py>(
        &self,
        op: &Bound<'py, PyAny>,
        arguments: &Bound<'py, PyTuple>,
        tensors: &mut SmallVec<[Bound<'py, PyAny>; 12]>,
    ) -> PyResult<Option<Key>> {
        let (py, mut key, mut is_trained) = (op.py(), Key::default(), None);
        key.add(b'o', op.as_ptr() as u64);
        for value in arguments {
            if !value.is_exact_instance(self.tensor.bind(py)) {
                if key.add_attribute(&value).is_some() {
                    continue;
                }
                if !value.is_instance(self.tensor.bind(py))? {
                    return Ok(None);
                }
            }
            let is_constant = value.getattr(intern!(py, "stop_gradient"))?.is_truthy()?;
            if !is_constant && is_trained.is_none() {
                is_trained = Some(self.has_grad.bind(py).call0()?.is_truthy()?);
            }
            if is_constant || is_trained == Some(false) {
                key.0.push(b'c');
            } else {
                // Only floats have gradients.
                key.add(b'g', value.getattr(intern!(py, "dtype"))?.hash()? as u64);
            }
            tensors.push(value);
        }
        if is_trained == Some(true) {
            key.add(b'o', op.getattr(intern!(py, "_backward"))?.as_ptr() as u64);
        }
        Ok(Some(key))
    }
}
