//! Puts a call's arguments in the order of an op's parameters, with no Python frame.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use smallvec::SmallVec;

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
    pub fn bind<'py>(&self, given: &Bound<'py, PyTuple>, keywords: &Bound<'py, PyDict>) -> Option<Bound<'py, PyTuple>> {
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
