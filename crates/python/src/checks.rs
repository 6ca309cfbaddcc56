//! The check, at each call of an op, that what its function read from outside is as it was.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

/// The two commonest reads need no call.
#[derive(Clone, Copy)]
enum Read {
    Item,
    Attribute,
    Call,
}

struct Check {
    read: Read,
    function: Py<PyAny>,
    arguments: Py<PyTuple>,
    value: Py<PyAny>,
}

#[pyclass(frozen, module = "oarlock._native")]
pub struct Checks {
    checks: Vec<Check>,
    is_same: Py<PyAny>,
}

#[pymethods]
impl Checks {
    /// Each is a function, its arguments and what it returned. `is_same` compares results that are not one object.
    #[new]
    fn new(given: Vec<(Bound<PyAny>, Bound<PyTuple>, Py<PyAny>)>, is_same: Bound<PyAny>) -> PyResult<Checks> {
        let py = is_same.py();
        let (get, getattr) = (py.get_type::<PyDict>().getattr("get")?, py.import("builtins")?.getattr("getattr")?);
        let check = |(function, arguments, value): (Bound<PyAny>, Bound<PyTuple>, _)| {
            let is_named = arguments.get_item(1).is_ok_and(|name| name.is_instance_of::<PyString>());
            let read = match function.is(&getattr) && is_named {
                true => Read::Attribute,
                false if function.is(&get) => Read::Item,
                false => Read::Call,
            };
            Check { read, function: function.unbind(), arguments: arguments.unbind(), value }
        };
        Ok(Checks { checks: given.into_iter().map(check).collect(), is_same: is_same.unbind() })
    }

    fn hold(&self, py: Python) -> bool {
        self.checks.iter().all(|check| self.holds(py, check).unwrap_or(false))
    }

    // The values often lead back to the op.
    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        for check in &self.checks {
            visit.call(&check.function)?;
            visit.call(&check.arguments)?;
            visit.call(&check.value)?;
        }
        visit.call(&self.is_same)
    }
}

/// What `States.current` gives, with no Python frame if nothing has changed.
pub fn current_state(states: &Bound<PyAny>) -> PyResult<u64> {
    let py = states.py();
    let latest = states.getattr(intern!(py, "_current"))?;
    let holds = latest.getattr(intern!(py, "checks"))?.cast_exact::<Checks>()?.get().hold(py);
    if holds { latest.getattr(intern!(py, "number")) } else { states.call_method0("current") }?.extract()
}

impl Checks {
    fn holds(&self, py: Python, check: &Check) -> PyResult<bool> {
        let arguments = check.arguments.bind(py);
        let argument = |index| arguments.get_borrowed_item(index);
        let found = match check.read {
            Read::Item => argument(0)?.cast::<PyDict>()?.get_item(argument(1)?)?,
            Read::Attribute => argument(0)?.getattr_opt(argument(1)?.cast::<PyString>()?)?,
            Read::Call => None,
        };
        let new = found.map_or_else(|| check.function.bind(py).call1(arguments), Ok)?;
        Ok(new.is(&check.value) || self.is_same.bind(py).call1((new, &check.value))?.is_truthy()?)
    }
}
