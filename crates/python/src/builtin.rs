//! Calls a C function of an extension module with no lookup. A call of an op asks PyTorch some twenty small questions,
//! and finding each by name takes about as long as its answer.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCFunction;

/// A function or a bound method that takes no arguments.
pub struct Builtin {
    object: Py<PyAny>,
    /// `None` unless it is written in C, with `METH_NOARGS`.
    function: Option<ffi::PyCFunction>,
}

impl Builtin {
    pub fn new(object: Bound<PyAny>) -> Builtin {
        // SAFETY: both take any builtin function.
        let function = unsafe {
            match object.is_instance_of::<PyCFunction>()
                && ffi::PyCFunction_GetFlags(object.as_ptr()) == ffi::METH_NOARGS
            {
                true => ffi::PyCFunction_GetFunction(object.as_ptr()),
                false => None,
            }
        };
        Builtin { object: object.unbind(), function }
    }

    pub fn call<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let Some(function) = self.function else { return self.object.bind(py).call0() };
        // SAFETY: this is how Python calls it.
        unsafe {
            Bound::from_owned_ptr_or_err(
                py,
                function(ffi::PyCFunction_GetSelf(self.object.as_ptr()), std::ptr::null_mut()),
            )
        }
    }
}

/// A method that takes no arguments.
pub struct Method {
    name: &'static str,
    /// Only its very instances are sure to have `function` as that method.
    classes: Vec<Py<PyAny>>,
    function: Option<ffi::PyCFunction>,
}

impl Method {
    /// It is quick on objects of the samples' classes.
    pub fn new(samples: &[&Bound<PyAny>], name: &'static str) -> PyResult<Method> {
        let mut method = Method { name, classes: vec![], function: None };
        for sample in samples {
            let function = Builtin::new(sample.getattr(name)?).function;
            if function.is_some_and(|it| std::ptr::fn_addr_eq(it, *method.function.get_or_insert(it))) {
                method.classes.push(sample.get_type().into_any().unbind());
            }
        }
        Ok(method)
    }

    pub fn call<'py>(&self, object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        match self.function {
            Some(function) if self.classes.iter().any(|class| class.as_ptr() == object.get_type_ptr().cast()) => {
                // SAFETY: it is a method of this object's class, which takes no arguments.
                unsafe { Bound::from_owned_ptr_or_err(object.py(), function(object.as_ptr(), std::ptr::null_mut())) }
            }
            _ => object.call_method0(self.name),
        }
    }
}
