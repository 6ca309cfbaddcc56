//! Shared libraries, found at run time. One that is used stays loaded.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::NonNull;

pub struct Library(NonNull<c_void>);

impl Library {
    pub fn load(path: impl AsRef<OsStr>) -> Option<Library> {
        Library::open(path.as_ref(), 0)
    }

    pub fn if_loaded(path: impl AsRef<OsStr>) -> Option<Library> {
        Library::open(path.as_ref(), libc::RTLD_NOLOAD)
    }

    fn open(path: &OsStr, flags: c_int) -> Option<Library> {
        let path = CString::new(path.as_bytes()).ok().filter(|path| !path.is_empty())?;
        // SAFETY: the path is terminated. Loading runs the library's code, which is what naming it asks for.
        NonNull::new(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | flags) }).map(Library)
    }

    /// # Safety
    /// `T` must be the type of a pointer to that symbol.
    pub unsafe fn get<T: Copy>(&self, symbol: &CStr) -> Option<T> {
        // SAFETY: the handle is open, and the caller vouches for the type.
        unsafe {
            NonNull::new(libc::dlsym(self.0.as_ptr(), symbol.as_ptr())).map(|found| std::mem::transmute_copy(&found))
        }
    }

    /// Calls `visit` with each library that is loaded now, and keeps none of them from being unloaded later.
    pub fn for_each(visit: impl Fn(&Library)) {
        unsafe extern "C" fn collect(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
            // SAFETY: the loader describes a live object, and `paths` is the vector below.
            unsafe {
                if !(*info).dlpi_name.is_null() {
                    (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).to_owned());
                }
            }
            0
        }
        let mut paths: Vec<CString> = vec![];
        // SAFETY: the callback only reads what it is given.
        unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut paths).cast()) };
        for library in paths.iter().filter_map(|path| Library::if_loaded(OsStr::from_bytes(path.as_bytes()))) {
            visit(&library);
            // SAFETY: this undoes our own opening.
            unsafe { libc::dlclose(library.0.as_ptr()) };
        }
    }
}
