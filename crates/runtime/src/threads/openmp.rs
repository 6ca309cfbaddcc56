//! Borrows the threads of an OpenMP runtime that something else has loaded. GNU's, Intel's and LLVM's
//! all export GNU's entry points.

use std::ffi::{CStr, CString, c_int, c_uint, c_void};
use std::mem::transmute;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Job, MAX_THREADS, NUMBER, call_job};

type Parallel = unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);
type Query = extern "C" fn() -> c_int;

pub struct OpenMp {
    parallel: Parallel,
    max_threads: Query,
    thread_number: Query,
    binds_threads: bool,
}

impl OpenMp {
    /// Keeps the library loaded for good.
    fn open(path: &CStr) -> Option<OpenMp> {
        // SAFETY: `RTLD_NOLOAD` runs no code, and the functions have these types in every OpenMP runtime.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).as_mut()? as *mut c_void;
            let symbol = |name: &CStr| libc::dlsym(library, name.as_ptr());
            let query = |name| transmute::<*mut c_void, Option<Query>>(symbol(name));
            Some(OpenMp {
                parallel: transmute::<*mut c_void, Option<Parallel>>(symbol(c"GOMP_parallel"))?,
                max_threads: query(c"omp_get_max_threads")?,
                thread_number: query(c"omp_get_thread_num")?,
                binds_threads: query(c"omp_get_proc_bind")?() != 0,
            })
        }
    }

    /// The framework's own team size. It is worth matching, since libgomp ends and starts threads whenever the
    /// size changes. A size of 1 says nothing: Paddle sets it on import.
    pub fn team_size(&self, cores: usize) -> Option<usize> {
        // Binding narrows the main thread's affinity to one core, which `cores` then reflects.
        let limit = if self.binds_threads { MAX_THREADS } else { cores };
        usize::try_from((self.max_threads)()).ok().filter(|&size| size > 1).map(|size| size.min(limit))
    }

    pub fn run(&self, threads: usize, job: Job) {
        let mut job: Job = &|| {
            NUMBER.set((self.thread_number)() as usize);
            job();
        };
        // SAFETY: the job is `Sync`, and the call returns only once every thread has left it.
        unsafe { (self.parallel)(call_job, (&raw mut job).cast(), threads as c_uint, 0) }
    }
}

/// Looks for a runtime whenever libraries have been loaded, until it has found one.
#[derive(Default)]
pub struct Finder {
    found: OnceLock<OpenMp>,
    loads_seen: AtomicU64,
}

impl Finder {
    pub fn find(&self) -> Option<&OpenMp> {
        if self.found.get().is_none() {
            let mut search = Search { loads_seen: self.loads_seen.load(Relaxed), loads: 0, paths: Vec::new() };
            // SAFETY: `visit` expects this pointer.
            unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
            if let Some(openmp) = search.paths.iter().find_map(|path| OpenMp::open(path)) {
                _ = self.found.set(openmp);
            }
            self.loads_seen.store(search.loads, Relaxed);
        }
        self.found.get()
    }
}

struct Search {
    loads_seen: u64,
    loads: u64,
    paths: Vec<CString>,
}

unsafe extern "C" fn visit(library: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid record with a name, and `find` passes its search.
    let (loads, path, search) =
        unsafe { ((*library).dlpi_adds, CStr::from_ptr((*library).dlpi_name), &mut *search.cast::<Search>()) };
    search.loads = loads;
    let file = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    // Wheels rename their copies, as in libgomp-a34b3233.so.1.
    let stem = file.split(|byte| b".-".contains(byte)).next().unwrap_or_default();
    if matches!(stem, b"libgomp" | b"libiomp5" | b"libomp") {
        search.paths.push(path.to_owned());
    }
    (loads == search.loads_seen).into()
}
