//! Finds the overload of an op that takes a call, where the classes of its arguments alone decide that.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};

struct Route {
    classes: Vec<Py<PyType>>,
    /// One of `shortcuts` in `_op.py`.
    shortcut: Py<PyAny>,
    overload: Py<PyAny>,
}

#[pyclass(frozen, module = "oarlock._native")]
#[derive(Default)]
pub struct Routes(boxcar::Vec<Route>);

#[pymethods]
impl Routes {
    #[new]
    fn new() -> Routes {
        Routes::default()
    }

    /// For arguments of the same classes as these, which are one for each parameter.
    fn add(&self, arguments: &Bound<PyTuple>, shortcut: Py<PyAny>, overload: Py<PyAny>) {
        let classes = arguments.iter().map(|it| it.get_type().unbind()).collect();
        self.0.push(Route { classes, shortcut, overload });
    }

    /// What the op returns, or `NotImplemented` if there is no route.
    fn call<'py>(&self, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let py = arguments.py();
        let classes = || arguments.iter_borrowed().map(|it| it.get_type_ptr().cast());
        match self.0.iter().find(|(_, route)| route.classes.iter().map(Py::as_ptr).eq(classes())) {
            Some((_, route)) => route.shortcut.bind(py).call1((&route.overload, arguments, PyDict::new(py))),
            None => Ok(py.NotImplemented().into_bound(py)),
        }
    }

    // An overload leads back to its op.
    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.0.iter().try_for_each(|(_, route)| visit.call(&route.overload))
    }
}
