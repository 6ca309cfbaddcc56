//! The one mechanism behind every vendor's table: a library is found on first use, and each function on its first call.

mod declare;
mod loader;
mod search;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock, PoisonError};

pub(crate) use declare::library;
pub use declare::{CType, Declarations, Field};

use crate::error::Result;
use crate::{Error, Vendor};

/// A pointer that only the vendor's library looks into: a stream, a module, an address on the device.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Handle(pub usize);

/// What most functions return. Zero is success in every library.
#[repr(transparent)]
pub struct Status(c_int);

/// How to find a library.
pub struct Spec {
    pub name: &'static str,
    pub vendor: Vendor,
    /// Its file names up to `.so`, best first, each with the major versions to ask the system's loader for.
    pub files: &'static [(&'static str, &'static [u32])],
    /// Paddle's flags for its folder, most specific first.
    pub flags: &'static [&'static str],
    /// Its own folder among NVIDIA's wheels.
    pub wheel: Option<&'static str>,
    pub describe: fn(c_int) -> Option<String>,
}

pub struct Library {
    pub spec: Spec,
    pub declarations: fn() -> Declarations,
    loaded: OnceLock<Loaded>,
}

/// A library in memory. It is never closed.
pub struct Loaded {
    handle: Handle,
    pub path: PathBuf,
    passed_over: Vec<String>,
}

impl Loaded {
    pub fn has(&self, function: &str) -> bool {
        loader::symbol(self.handle, function).is_some()
    }
}

impl Library {
    pub(crate) const fn new(spec: Spec, declarations: fn() -> Declarations) -> Library {
        Library { spec, declarations, loaded: OnceLock::new() }
    }

    /// A failure is not remembered, so that a flag can still be set.
    pub fn load(&self) -> Result<&Loaded> {
        static SEARCH: Mutex<()> = Mutex::new(());
        if let Some(loaded) = self.loaded.get() {
            return Ok(loaded);
        }
        let _one_at_a_time = SEARCH.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(loaded) = self.loaded.get() {
            return Ok(loaded);
        }
        let loaded = search::find(&self.spec)?;
        let loaded = self.loaded.get_or_init(|| loaded);
        for warning in self.warnings() {
            _ = writeln!(std::io::stderr(), "oarlock: warning: {warning}; using {}", loaded.path.display());
        }
        Ok(loaded)
    }

    /// The flags that lead nowhere.
    pub fn warnings(&self) -> Vec<String> {
        let passed_over = self.loaded.get().into_iter().flat_map(|loaded| loaded.passed_over.clone());
        search::stray_flags(&self.spec).into_iter().chain(passed_over).collect()
    }

    pub(crate) fn bind(&self, function: &str) -> Result<*mut c_void> {
        let loaded = self.load()?;
        loader::symbol(loaded.handle, function).ok_or_else(|| {
            let (Spec { name, flags, .. }, path) = (&self.spec, loaded.path.display());
            Error::BadLibrary(format!("{path} has no function {function}; set {} to a newer {name}", flags[0]))
        })
    }
}

/// What a table's function gives for a C function's result.
pub trait Returned {
    type Value;
    fn checked(self, library: &Library, function: &'static str) -> Result<Self::Value>;
}

impl Returned for Status {
    type Value = ();
    fn checked(self, library: &Library, function: &'static str) -> Result {
        if self.0 == 0 {
            return Ok(());
        }
        let reason = (library.spec.describe)(self.0).unwrap_or_else(|| "no reason given".into());
        Err(Error::Call { library: library.spec.name, function, status: self.0, reason })
    }
}

macro_rules! returned_as_it_is {
    ($($type:ty),*) => {$(
        impl Returned for $type {
            type Value = $type;
            fn checked(self, _: &Library, _: &'static str) -> Result<$type> {
                Ok(self)
            }
        }
    )*};
}
returned_as_it_is!(i32, u32, usize, *const c_char);

/// Gives a function somewhere to write its result, and returns that.
pub(crate) fn out<T: Default>(call: impl FnOnce(*mut T) -> Result) -> Result<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// # Safety
/// `pointer` must be null or a C string.
pub(crate) unsafe fn text(pointer: Result<*const c_char>) -> Option<String> {
    // SAFETY: the caller's promise.
    pointer.ok().filter(|pointer| !pointer.is_null()).map(|at| unsafe { CStr::from_ptr(at) }.to_string_lossy().into())
}

/// The string that a function left in `buffer`.
pub(crate) fn text_in(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

/// Runs its function when dropped, so that a handle is released on every path.
pub(crate) struct Finally<F: FnMut() -> Result>(pub F);

impl<F: FnMut() -> Result> Drop for Finally<F> {
    fn drop(&mut self) {
        _ = self.0();
    }
}
