//! Runs Python's signal handlers while a kernel waits, so that Ctrl-C ends it.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, PoisonError};

use pyo3::{PyErr, Python, ffi};

use crate::source::with_python;

/// What a handler raised, until it is raised again outside the launch.
static RAISED: Mutex<Option<PyErr>> = Mutex::new(None);

pub fn take_raised() -> Option<PyErr> {
    RAISED.lock().unwrap_or_else(PoisonError::into_inner).take()
}

/// Whether a handler raised an exception.
pub fn check() -> bool {
    let check = |py: Python| {
        let Err(error) = py.check_signals() else { return false };
        let _earlier = RAISED.lock().unwrap_or_else(PoisonError::into_inner).replace(error);
        // A call through the C ABI, as Paddle's is, brings back only a message.
        // SAFETY: the function has the type that Python expects, and ignores its argument.
        unsafe { ffi::Py_AddPendingCall(Some(raise_if_not_taken), std::ptr::null_mut()) };
        true
    };
    with_python(check).unwrap_or(false)
}

extern "C" fn raise_if_not_taken(_: *mut c_void) -> c_int {
    take_raised().and_then(|error| with_python(|py| error.restore(py))).map_or(0, |()| -1)
}
