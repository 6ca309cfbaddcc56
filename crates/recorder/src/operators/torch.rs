//! PyTorch tells callbacks of each `at::RecordFunction`, on every thread, beside any profiler of its own.

use std::ffi::c_char;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use oarlock_trace::{Kind, Library, collect};

use crate::{bytes, lock};

/// Of `at::RecordScope`: operators, their gradients and TorchScript's functions; and `record_function`.
const OPERATOR_SCOPES: &[usize] = &[0, 1, 2];
const USER_SCOPES: &[usize] = &[7];

/// `at::RecordFunctionCallback`.
#[repr(C)]
struct Callback {
    /// It returns a `std::unique_ptr`, whose place x86-64 passes first and gets back.
    start: unsafe extern "C" fn(context: *mut usize, function: usize) -> *mut usize,
    end: unsafe extern "C" fn(function: usize, context: usize),
    sampling_probability: f64,
    /// One for each scope, and then whether it needs inputs, outputs and ids.
    flags: [bool; 16],
}

struct Api {
    add: unsafe extern "C" fn(Callback) -> u64,
    remove: unsafe extern "C" fn(u64),
    name: unsafe extern "C" fn(function: usize) -> *const c_char,
    is_async: unsafe extern "C" fn(function: usize) -> bool,
}

static API: OnceLock<Option<Api>> = OnceLock::new();
static IS_REQUESTED: AtomicBool = AtomicBool::new(false);

impl Api {
    fn find(torch: &Library) -> Option<Api> {
        // SAFETY: the fields have the types that `ATen/record_function.h` gives these functions.
        let api = unsafe {
            Api {
                add: torch.get(c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")?,
                remove: torch.get(c"_ZN2at14removeCallbackEm")?,
                name: torch.get(c"_ZNK2at14RecordFunction4nameEv")?,
                is_async: torch.get(c"_ZNK2at14RecordFunction7isAsyncEv")?,
            }
        };
        cfg!(target_arch = "x86_64").then_some(api)
    }
}

/// For `emit_nvtx`.
pub fn request(is_on: bool) {
    IS_REQUESTED.store(is_on, Relaxed);
    update();
}

pub fn update() {
    static HANDLES: Mutex<Option<[u64; 2]>> = Mutex::new(None);
    let Some(torch) = Library::if_loaded("libtorch_cpu.so") else { return };
    let is_wanted = IS_REQUESTED.load(Relaxed) || super::are_recorded();
    let Some(api) = API.get_or_init(|| Api::find(&torch)) else {
        return collect::note("PyTorch's operators are missing: they are recorded only for PyTorch 2 on x86-64.");
    };
    let mut handles = lock(&HANDLES);
    if !is_wanted {
        // SAFETY: they are ours. Operators that have begun still call `end`.
        handles.take().into_iter().flatten().for_each(|handle| unsafe { (api.remove)(handle) });
    } else if handles.is_none() {
        let callbacks = [(start::<false> as _, OPERATOR_SCOPES), (start::<true> as _, USER_SCOPES)];
        *handles = Some(callbacks.map(|(start, scopes)| {
            let flags = std::array::from_fn(|index| scopes.contains(&index));
            // SAFETY: PyTorch copies the callback, and this library is never unloaded.
            unsafe { (api.add)(Callback { start, end, sampling_probability: 1.0, flags }) }
        }));
    }
}

unsafe extern "C" fn start<const IS_USERS: bool>(context: *mut usize, function: usize) -> *mut usize {
    let kind = if IS_USERS { Kind::User } else { Kind::Operator };
    // SAFETY: PyTorch passes a live `RecordFunction`, and room for the result.
    unsafe {
        if let Some(Some(api)) = API.get() {
            let name = bytes((api.name)(function));
            // A collective ends on whichever thread completes it.
            if (api.is_async)(function) {
                collect::start(kind, function as u64, name);
            } else {
                super::begin(function, kind, name, IS_REQUESTED.load(Relaxed));
            }
        }
        context.write(0);
    }
    context
}

unsafe extern "C" fn end(function: usize, _: usize) {
    // SAFETY: as above.
    if API.get().and_then(Option::as_ref).is_some_and(|api| unsafe { (api.is_async)(function) }) {
        collect::end(function as u64);
    }
    super::end(function);
}
