//! ROCTX, which is an ordinary library that AMD's profilers listen to.

use std::env::var_os;
use std::ffi::{CStr, c_char, c_int};
use std::path::PathBuf;

use crate::library::Library;

/// Each library's names, and a variable that its profiler sets: `rocprofv3`, then the older `rocprof`.
const LIBRARIES: [(&[&str], &str); 2] = [
    (
        &["librocprofiler-sdk-roctx.so.1", "librocprofiler-sdk-roctx.so.0", "librocprofiler-sdk-roctx.so"],
        "ROCP_TOOL_LIBRARIES",
    ),
    (&["libroctx64.so.4", "libroctx64.so"], "ROCTRACER_DOMAIN"),
];

pub struct Tool {
    push: unsafe extern "C" fn(*const c_char) -> c_int,
    pop: extern "C" fn() -> c_int,
    start: unsafe extern "C" fn(*const c_char) -> u64,
    stop: extern "C" fn(u64),
    mark: unsafe extern "C" fn(*const c_char),
}

impl Tool {
    /// Loads ROCTX only under a profiler. Otherwise it uses one that the process has, to which any tool may listen.
    pub fn find() -> Option<Tool> {
        let folder = PathBuf::from(var_os("ROCM_PATH").unwrap_or("/opt/rocm".into())).join("lib");
        let is_another_tool = |value| Some(value) != var_os("_OARLOCK_RECORDER");
        let profiled = LIBRARIES.iter().filter(|(_, variable)| var_os(variable).is_some_and(is_another_tool));
        let profiled = profiled.flat_map(|(names, _)| *names);
        let library = (profiled.clone().find_map(Library::if_loaded))
            .or_else(|| {
                profiled.clone().find_map(|name| Library::load(name).or_else(|| Library::load(folder.join(name))))
            })
            .or_else(|| LIBRARIES.iter().flat_map(|(names, _)| *names).find_map(Library::if_loaded))?;
        // SAFETY: the fields have the types that `roctx.h` gives these functions.
        unsafe {
            Some(Tool {
                push: library.get(c"roctxRangePushA")?,
                pop: library.get(c"roctxRangePop")?,
                start: library.get(c"roctxRangeStartA")?,
                stop: library.get(c"roctxRangeStop")?,
                mark: library.get(c"roctxMarkA")?,
            })
        }
    }

    pub fn push(&self, name: &CStr) -> c_int {
        // SAFETY: the name outlives the call.
        unsafe { (self.push)(name.as_ptr()) }
    }

    pub fn pop(&self) -> c_int {
        (self.pop)()
    }

    pub fn start(&self, name: &CStr) -> u64 {
        // SAFETY: the name outlives the call.
        unsafe { (self.start)(name.as_ptr()) }
    }

    pub fn end(&self, id: u64) {
        (self.stop)(id);
    }

    pub fn mark(&self, name: &CStr) {
        // SAFETY: the name outlives the call.
        unsafe { (self.mark)(name.as_ptr()) }
    }
}
