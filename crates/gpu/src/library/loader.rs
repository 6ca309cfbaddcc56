//! The system's dynamic loader.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Handle;

/// Returns the library and its real path, or the loader's reason.
pub fn open(name: &Path) -> Result<(Handle, PathBuf), String> {
    /// The start of glibc's `link_map`.
    #[repr(C)]
    struct LinkMap(usize, *const c_char);

    let c_name = CString::new(name.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: this runs the library's initialisers, which is what was asked for. The loader's strings are copied at once.
    unsafe {
        let handle = libc::dlopen(c_name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
        if handle.is_null() {
            let reason = super::text(Ok(libc::dlerror())).unwrap_or_default();
            return Err(reason.strip_prefix(&format!("{}: ", name.display())).unwrap_or(&reason).into());
        }
        let mut map: *const LinkMap = std::ptr::null();
        let known = libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0;
        Ok((Handle(handle as usize), if known { path(CStr::from_ptr((*map).1)) } else { name.into() }))
    }
}

pub fn symbol(library: Handle, name: &str) -> Option<*mut c_void> {
    let name = CString::new(name).ok()?;
    // SAFETY: the handle came from `open`, and is never closed.
    Some(unsafe { libc::dlsym(library.0 as *mut c_void, name.as_ptr()) }).filter(|address| !address.is_null())
}

/// Every library in the process.
pub fn loaded() -> Vec<PathBuf> {
    unsafe extern "C" fn visit(library: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record with a name, and the list that is given below.
        unsafe { (*paths.cast::<Vec<PathBuf>>()).push(path(CStr::from_ptr((*library).dlpi_name))) };
        0
    }
    let mut paths = Vec::<PathBuf>::new();
    // SAFETY: `visit` expects this pointer.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut paths).cast()) };
    paths
}

fn path(name: &CStr) -> PathBuf {
    OsStr::from_bytes(name.to_bytes()).into()
}
