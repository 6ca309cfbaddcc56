//! `liboarlock_recorder.so`, which a recording brings into each of its processes. It holds the process's recorder,
//! and adds the frameworks' operators and the work of GPUs to the ranges.
//!
//! It is apart from `liboarlock` because ROCm starts its profiler in any process that has `rocprofiler_configure`.
//! The functions here are for `python/oarlock/_profile`.

mod gpu;
mod imports;
mod operators;

use std::ffi::{CStr, OsString, c_char};
use std::sync::{Mutex, MutexGuard, PoisonError};

use oarlock_trace::collect;

/// A C++ program that uses Paddle has no Python to say when, so its operators are followed from its first range on.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        operators::paddle::update();
        note_what_is_missing();
    }
    on_load
};

/// Follows the frameworks that are loaded now, or lets go of them, as the recordings require.
#[unsafe(no_mangle)]
extern "C" fn oarlock_recorder_update() {
    operators::paddle::update();
    operators::torch::update();
    gpu::cupti::watch_other_clients();
    note_what_is_missing();
}

/// The tool that one of NVIDIA's variables names, unless that is this recorder.
fn other_tool(variable: &str) -> Option<OsString> {
    let ours = std::env::var_os("_OARLOCK_RECORDER");
    std::env::var_os(variable).filter(|tool| !tool.is_empty() && Some(tool) != ours.as_ref())
}

fn note_what_is_missing() {
    gpu::cupti::note_injected_tool();
    if std::env::var_os("ROCP_TOOL_LIBRARIES").is_none() {
        gpu::rocprofiler::note_absence();
    }
    if let Some(tool) = other_tool("NVTX_INJECTION64_PATH") {
        collect::note(&format!("NVTX serves one tool, so other libraries' ranges went to {}.", tool.display()));
    }
}

#[unsafe(no_mangle)]
extern "C" fn oarlock_recorder_request_paddle(is_on: bool) {
    operators::paddle::request(is_on);
}

#[unsafe(no_mangle)]
extern "C" fn oarlock_recorder_request_torch(is_on: bool) {
    operators::torch::request(is_on);
}

#[unsafe(no_mangle)]
extern "C" fn oarlock_recorder_set_capturing(is_on: bool) {
    collect::set_capturing(is_on);
}

/// After a recording has begun or ended inside a process, which may be using its GPU already.
#[unsafe(no_mangle)]
extern "C" fn oarlock_recorder_update_gpu() {
    gpu::cupti::update();
    gpu::rocprofiler::update();
}

/// Before a recording ends inside a process. With `wait`, the current device finishes its work first.
#[unsafe(no_mangle)]
extern "C" fn oarlock_recorder_flush_gpu(wait: bool) {
    gpu::cupti::flush(wait);
    gpu::rocprofiler::flush();
    gpu::rocprofiler::note_absence();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oarlock_recorder_leave_cupti_to(client: *const c_char) {
    // SAFETY: the caller passes a string.
    gpu::cupti::leave_to(&String::from_utf8_lossy(unsafe { bytes(client) }));
}

/// The path of the only CUPTI that can still be used, or null if any can.
#[unsafe(no_mangle)]
extern "C" fn oarlock_recorder_attached_cupti() -> *const c_char {
    gpu::cupti::ATTACHED.get().map_or(std::ptr::null(), |path| path.as_ptr())
}

/// # Safety
/// `text` must be null, or a string that outlives the result.
unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller vouches for it.
    if text.is_null() { b"" } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
