//! Ranges for profilers. None of these calls can fail.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};

/// # Safety
/// `name` must be null, or a string that outlives the result.
unsafe fn text<'a>(name: *const c_char) -> Cow<'a, str> {
    // SAFETY: the caller vouches for it.
    if name.is_null() { Cow::default() } else { unsafe { CStr::from_ptr(name) }.to_string_lossy() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oarlock_range_push(name: *const c_char) -> i32 {
    // SAFETY: the header asks for a string or null.
    oarlock_trace::range_push(&unsafe { text(name) })
}

#[unsafe(no_mangle)]
extern "C" fn oarlock_range_pop() -> i32 {
    oarlock_trace::range_pop()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oarlock_range_start(name: *const c_char) -> u64 {
    // SAFETY: the header asks for a string or null.
    oarlock_trace::range_start(&unsafe { text(name) })
}

#[unsafe(no_mangle)]
extern "C" fn oarlock_range_end(id: u64) {
    oarlock_trace::range_end(id);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oarlock_mark(name: *const c_char) {
    // SAFETY: the header asks for a string or null.
    oarlock_trace::mark(&unsafe { text(name) });
}
