//! Puts a call's arguments in the order of an op's parameters, with no Python frame.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::errors::guard;
use crate::op::Op;

#[pyclass(frozen, module = "oarlock._native")]
pub struct Binder {
    /// Each one's interned name, and its default if it has one.
    parameters: Vec<(Py<PyString>, Option<Py<PyAny>>)>,
    /// How many may be given by position.
    positional: usize,
}

#[pymethods]
impl Binder {
    #[new]
    fn new(names: Vec<String>, positional: usize, defaults: &Bound<PyDict>) -> PyResult<Binder> {
        let parameter = |name: &String| {
            Ok((PyString::intern(defaults.py(), name).unbind(), defaults.get_item(name)?.map(Bound::unbind)))
        };
        Ok(Binder { parameters: names.iter().map(parameter).collect::<PyResult<_>>()?, positional })
    }
}

impl Binder {
    /// `None` for a call that Python's own binding should take, or refuse in the words that users know.
    fn bind<'py>(&self, given: &Bound<'py, PyTuple>, keywords: &Bound<'py, PyDict>) -> Option<Bound<'py, PyTuple>> {
        let py = given.py();
        let rest = self.parameters.get(given.len()..).filter(|_| given.len() <= self.positional)?;
        let mut bound: SmallVec<[Bound<PyAny>; 16]> = given.iter().collect();
        let mut unused = keywords.len();
        for (name, default) in rest {
            let named = if unused > 0 { keywords.get_item(name).ok()? } else { None };
            unused -= usize::from(named.is_some());
            bound.push(named.or_else(|| Some(default.as_ref()?.bind(py).clone()))?);
        }
        PyTuple::new(py, bound).ok().filter(|_| unused == 0)
    }
}

pub fn native<'py>(op: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Op>> {
    Ok(op.getattr(intern!(op.py(), "_native"))?.cast_into_exact()?)
}

/// Takes the arguments as the user gave them, and returns what the op does. `NotImplemented` if they do not bind.
pub fn call_as_given<'py>(
    op: &Bound<'py, PyAny>,
    given: &Bound<'py, PyTuple>,
    keywords: &Bound<'py, PyDict>,
    call: impl FnOnce(&Bound<'py, Op>, &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyList>>,
) -> PyResult<Bound<'py, PyAny>> {
    guard(|| {
        let py = op.py();
        let binder = op.getattr(intern!(py, "_binder"))?.cast_into_exact::<Binder>()?;
        let Some(arguments) = binder.get().bind(given, keywords) else {
            return Ok(py.NotImplemented().into_bound(py));
        };
        let native = native(op)?;
        native.get().nest(&call(&native, &arguments)?, &arguments)
    })
}
