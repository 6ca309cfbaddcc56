//! The C ABI. `python/oarlock/include/oarlock.h` documents each function, and its caller's duties.

#![allow(clippy::missing_safety_doc)]

mod memory;
mod ranges;
mod status;
mod types;

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;

use oarlock_runtime::{Bundle, Error, Op, ParallelFor, Temporaries, Value};
use smallvec::SmallVec;

use memory::HostAllocator;
use status::{guard, null};
use types::{Argument, DlTensor, Returned, slice};

#[unsafe(no_mangle)]
pub extern "C" fn oarlock_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn oarlock_bundle_open(path: *const c_char, bundle: Option<&mut *mut Bundle>) -> i32 {
    guard(|| {
        let bundle = bundle.ok_or_else(|| null("bundle"))?;
        *bundle = std::ptr::null_mut();
        // SAFETY: a path that is not null is a C string.
        let path = unsafe { string(path) }.ok_or_else(|| null("path"))?;
        *bundle = Box::into_raw(Box::new(Bundle::open(OsStr::from_bytes(path.to_bytes()))?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn oarlock_bundle_close(bundle: Option<Box<Bundle>>) {
    guard(|| {
        drop(bundle);
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn oarlock_bundle_op(
    bundle: Option<&Bundle>,
    name: *const c_char,
    op: Option<&mut *const Op>,
) -> i32 {
    guard(|| {
        let op = op.ok_or_else(|| null("op"))?;
        *op = std::ptr::null();
        // SAFETY: a name that is not null is a C string.
        let name = unsafe { string(name) }.map(CStr::to_string_lossy);
        *op = bundle.ok_or_else(|| null("bundle"))?.op(name.as_deref())?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn oarlock_infer(
    op: Option<&Op>,
    arguments: *const Argument,
    argument_count: usize,
    results: *mut Returned,
    capacity: usize,
    count: Option<&mut usize>,
) -> i32 {
    guard(|| {
        let (op, count) = (op.ok_or_else(|| null("op"))?, count.ok_or_else(|| null("count"))?);
        // SAFETY: the caller passes that many arguments.
        let outputs = op.infer(&unsafe { values(op, arguments, argument_count)? })?;
        *count = outputs.len();
        if outputs.len() > if results.is_null() { 0 } else { capacity } {
            return Err(Error::Argument(format!(
                "{} has {count} results, which is more than there is room for",
                op.name()
            )));
        }
        for (index, output) in outputs.iter().enumerate() {
            // SAFETY: there is room for it.
            unsafe { results.add(index).write(Returned::new(output)) };
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn oarlock_call(
    op: Option<&Op>,
    arguments: *const Argument,
    argument_count: usize,
    outputs: *const DlTensor,
    output_count: usize,
    stream: *mut c_void,
) -> i32 {
    // SAFETY: the contracts are the same.
    unsafe { call(op, arguments, argument_count, outputs, output_count, stream, Temporaries::Own) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn oarlock_call_with_allocator(
    op: Option<&Op>,
    arguments: *const Argument,
    argument_count: usize,
    outputs: *const DlTensor,
    output_count: usize,
    stream: *mut c_void,
    allocator: Option<&HostAllocator>,
) -> i32 {
    let lent = allocator.map_or(Temporaries::Own, |allocator| Temporaries::Allocator(allocator));
    // SAFETY: the contracts are the same.
    unsafe { call(op, arguments, argument_count, outputs, output_count, stream, lent) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn oarlock_workspace_size(
    op: Option<&Op>,
    arguments: *const Argument,
    argument_count: usize,
    bytes: Option<&mut usize>,
) -> i32 {
    guard(|| {
        let (op, bytes) = (op.ok_or_else(|| null("op"))?, bytes.ok_or_else(|| null("bytes"))?);
        // SAFETY: the caller passes that many arguments.
        *bytes = op.prepare(&unsafe { values(op, arguments, argument_count)? })?.workspace_bytes()? as usize;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn oarlock_call_with_workspace(
    op: Option<&Op>,
    arguments: *const Argument,
    argument_count: usize,
    outputs: *const DlTensor,
    output_count: usize,
    stream: *mut c_void,
    workspace: *mut c_void,
    bytes: usize,
) -> i32 {
    let start = workspace as u64;
    let lent = Temporaries::Workspace(start..if start == 0 { 0 } else { start.saturating_add(bytes as u64) });
    // SAFETY: the contracts are the same.
    unsafe { call(op, arguments, argument_count, outputs, output_count, stream, lent) }
}

/// # Safety
/// As the header says of `oarlock_call`.
unsafe fn call(
    op: Option<&Op>,
    arguments: *const Argument,
    argument_count: usize,
    outputs: *const DlTensor,
    output_count: usize,
    stream: *mut c_void,
    lent: Temporaries,
) -> i32 {
    guard(|| {
        let op = op.ok_or_else(|| null("op"))?;
        // SAFETY: the caller passes that many arguments and outputs, and vouches for their memory and the kernels.
        unsafe {
            let call = op.prepare(&values(op, arguments, argument_count)?)?;
            let outputs = slice(outputs, output_count).ok_or_else(|| null("outputs"))?.iter().enumerate();
            // The other entries may hold anything.
            let outputs = outputs.map(|(index, output)| {
                let refuse = |problem| Error::Argument(format!("{}: output {index} {problem}", op.name()));
                call.is_new(index).then(|| output.tensor().map_err(refuse)).transpose()
            });
            let outputs = outputs.collect::<Result<SmallVec<[_; 4]>, _>>()?;
            call.run_with(&outputs, stream as u64, lent)
        }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn oarlock_set_num_threads(threads: i32) -> i32 {
    guard(|| oarlock_runtime::set_num_threads(threads.try_into().unwrap_or(0)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn oarlock_set_parallel_for(parallel_for: Option<ParallelFor>, host: *mut c_void) {
    // SAFETY: the contracts are the same.
    unsafe { oarlock_runtime::set_parallel_for(parallel_for, host) }
}

/// # Safety
/// `text` must be null or a C string.
unsafe fn string<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller vouches for it.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// # Safety
/// There must be `count` arguments, whose pointers are null or valid.
unsafe fn values<'a>(op: &Op, arguments: *const Argument, count: usize) -> Result<SmallVec<[Value<'a>; 8]>, Error> {
    // SAFETY: the caller vouches for them.
    let arguments = unsafe { slice(arguments, count) }.ok_or_else(|| null("arguments"))?;
    let mut values = SmallVec::new();
    for (index, argument) in arguments.iter().enumerate() {
        let refuse = |problem| {
            let name = op.parameters().nth(index).map_or_else(|| format!("argument {index}"), |it| it.0.into());
            Error::Argument(format!("{}: {name} {problem}", op.name()))
        };
        // SAFETY: as above.
        values.push(unsafe { argument.value() }.map_err(refuse)?);
    }
    Ok(values)
}
