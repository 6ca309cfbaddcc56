//! The check, at each call of an op, that what its function read from outside is as it was.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PySet, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

/// The commonest reads need no call.
#[derive(Clone, Copy)]
enum Read {
    Item,
    Attribute,
    Contents,
    Call,
}

struct Check {
    read: Read,
    function: Py<PyAny>,
    arguments: Py<PyTuple>,
    value: Py<PyAny>,
    /// A bound method is a new object each time that it is read.
    is_method: bool,
}

#[pyclass(frozen, module = "oarlock._native")]
pub struct Checks {
    /// The number of the state that they stand for.
    #[pyo3(get)]
    state: u64,
    checks: Vec<Check>,
    is_same: Py<PyAny>,
}

#[pymethods]
impl Checks {
    /// Each is a function, its arguments and what it returned. `is_same` compares results that are not one object.
    /// `contents` is the function that lists a collection's items, or a dict's keys and then its values.
    #[new]
    fn new(
        state: u64,
        given: Vec<(Bound<PyAny>, Bound<PyTuple>, Bound<PyAny>)>,
        is_same: Bound<PyAny>,
        contents: Bound<PyAny>,
    ) -> PyResult<Checks> {
        let py = is_same.py();
        let (get, getattr) = (py.get_type::<PyDict>().getattr("get")?, py.import("builtins")?.getattr("getattr")?);
        let method = py.import("types")?.getattr("MethodType")?;
        let check = |(function, arguments, value): (Bound<PyAny>, Bound<PyTuple>, Bound<PyAny>)| {
            let is_named = arguments.get_item(1).is_ok_and(|name| name.is_instance_of::<PyString>());
            let read = match function.is(&getattr) && is_named {
                true => Read::Attribute,
                false if function.is(&get) => Read::Item,
                false if function.is(&contents) => Read::Contents,
                false => Read::Call,
            };
            let is_method = value.is_exact_instance(&method);
            Check { read, function: function.unbind(), arguments: arguments.unbind(), value: value.unbind(), is_method }
        };
        Ok(Checks { state, checks: given.into_iter().map(check).collect(), is_same: is_same.unbind() })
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
    let latest = states.getattr(intern!(py, "checks"))?.cast_into_exact::<Checks>()?;
    if latest.get().hold(py) { Ok(latest.get().state) } else { states.call_method0("current")?.extract() }
}

impl Checks {
    fn holds(&self, py: Python, check: &Check) -> PyResult<bool> {
        let arguments = check.arguments.bind(py);
        let argument = |index| arguments.get_borrowed_item(index);
        let found = match check.read {
            Read::Item => argument(0)?.cast::<PyDict>()?.get_item(argument(1)?)?,
            Read::Attribute => argument(0)?.getattr_opt(argument(1)?.cast::<PyString>()?)?,
            Read::Contents if has_contents(&*argument(0)?, check.value.bind(py).cast()?)? => return Ok(true),
            Read::Contents | Read::Call => None,
        };
        let new = found.map_or_else(|| check.function.bind(py).call1(arguments), Ok)?;
        let old = check.value.bind(py);
        if check.is_method && new.get_type_ptr() == old.get_type_ptr() {
            return new.eq(old);
        }
        Ok(new.is(old) || self.is_same.bind(py).call1((new, old))?.is_truthy()?)
    }
}

/// Whether `contents` would list these very objects. Some that are only equal may still be the same to `is_same`.
fn has_contents(collection: &Bound<PyAny>, items: &Bound<PyTuple>) -> PyResult<bool> {
    let is_at = |index: usize, item: &Bound<PyAny>| items.get_borrowed_item(index).is_ok_and(|it| it.is(item));
    let count = collection.len()?;
    if let Ok(dict) = collection.cast_exact::<PyDict>() {
        let is_kept = |(index, (key, value))| is_at(index, &key) && is_at(count + index, &value);
        return Ok(items.len() == 2 * count && dict.iter().enumerate().all(is_kept));
    }
    let is_plain = collection.is_exact_instance_of::<PyList>() || collection.is_exact_instance_of::<PySet>();
    let is_kept = |(index, item): (usize, PyResult<_>)| item.is_ok_and(|item| is_at(index, &item));
    Ok(is_plain && items.len() == count && collection.try_iter()?.enumerate().all(is_kept))
}
