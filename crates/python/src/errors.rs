//! Turns errors and panics into Python exceptions.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use oarlock_runtime::Error;
use pyo3::exceptions::{PyOSError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;

pyo3::import_exception!(oarlock, BundleError);
pyo3::import_exception!(oarlock, CompileError);
pyo3::import_exception!(oarlock, KernelError);

pub fn from_runtime(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Setting(_) | Error::Launch(_) | Error::Argument(_) | Error::NotCovered(_) => {
            PyValueError::new_err(message)
        }
        Error::Type(_) => PyTypeError::new_err(message),
        Error::Bundle(_) => BundleError::new_err(message),
        Error::System(_) => PyOSError::new_err(message),
        Error::Assert { .. } | Error::OutOfBounds { .. } | Error::Check(_) => KernelError::new_err(message),
        Error::Interrupted(_) if let Some(raised) = crate::signals::take_raised() => raised,
        _ => PyRuntimeError::new_err(message),
    }
}

pub fn internal(reason: impl Display) -> PyErr {
    PyRuntimeError::new_err(format!("internal error in Oarlock: {reason}"))
}

/// PyO3 would raise a panic as a `BaseException`, which `except Exception` misses.
pub fn guard<T>(body: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    catch_unwind(AssertUnwindSafe(|| crate::source::forgetting_raised(body))).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(internal(message.unwrap_or("a panic")))
    })
}

/// The same kind of exception, with `context` ahead of its message.
pub fn with_context(py: Python, error: PyErr, context: &str) -> PyErr {
    PyErr::from_type(error.get_type(py), format!("{context}: {}", error.value(py)))
}
