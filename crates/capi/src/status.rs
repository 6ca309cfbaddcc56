//! Turns errors and panics into statuses.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use oarlock_runtime::Error;

thread_local! {
    static LAST_ERROR: RefCell<Option<CString>> = const { RefCell::new(None) };
}

#[unsafe(no_mangle)]
pub extern "C" fn oarlock_last_error() -> *const c_char {
    let last = LAST_ERROR.try_with(|last| last.borrow().as_ref().map(|message| message.as_ptr()));
    last.ok().flatten().unwrap_or(c"".as_ptr())
}

pub fn null(name: &str) -> Error {
    Error::Argument(format!("{name} is NULL"))
}

/// Returns an `oarlock_status`.
pub fn guard(body: impl FnOnce() -> Result<(), Error>) -> i32 {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::Internal(message.unwrap_or("a panic").into()))
    });
    let Err(error) = outcome else { return 0 };
    // A thread that is ending has no place for it.
    _ = LAST_ERROR.try_with(|last| last.replace(CString::new(error.to_string().replace('\0', "\\0")).ok()));
    match error {
        Error::Type(_) | Error::Argument(_) | Error::Setting(_) | Error::Launch(_) => 1,
        Error::NotCovered(_) => 2,
        Error::Bundle(_) | Error::Object(_) => 3,
        Error::Assert { .. } | Error::OutOfBounds { .. } | Error::Check(_) => 4,
        Error::System(_) => 5,
        _ => 6,
    }
}
