//! Calls a C function of an extension module with no lookup. A call of an op asks PyTorch several small questions,
//! and finding each by name takes about as long as its answer.

use std::ptr::null_mut;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCFunction;

/// A function or a bound method that takes no arguments.
pub struct Builtin {
    object: Py<PyAny>,
    /// `None` unless it is written in C, with `METH_NOARGS`. With it comes the object that it is bound to.
    function: Option<(ffi::PyCFunction, Option<Py<PyAny>>)>,
}

impl Builtin {
    pub fn new(object: Bound<PyAny>) -> Builtin {
        // SAFETY: all take any builtin function.
        let function = unsafe {
            match object.is_instance_of::<PyCFunction>()
                && ffi::PyCFunction_GetFlags(object.as_ptr()) == ffi::METH_NOARGS
            {
                true => {
                    let owner = Bound::from_borrowed_ptr_or_opt(object.py(), ffi::PyCFunction_GetSelf(object.as_ptr()));
                    ffi::PyCFunction_GetFunction(object.as_ptr()).map(|function| (function, owner.map(Bound::unbind)))
                }
                false => None,
            }
        };
        Builtin { object: object.unbind(), function }
    }

    pub fn call<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let Some((function, owner)) = &self.function else { return self.object.bind(py).call0() };
        let owner = owner.as_ref().map_or(null_mut(), Py::as_ptr);
        // SAFETY: this is how Python calls it.
        unsafe { Bound::from_owned_ptr_or_err(py, function(owner, null_mut())) }
    }
}
