//! Paddle makes a `phi::RecordEvent` for each operator, in dygraph and in the predictor, but has no callback for them.
//! So its libraries' calls of the constructors and of `End` come here first. Its own profiler sees them as before.

use std::ffi::{c_char, c_int};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use oarlock_trace::{Kind, Library, collect};

use crate::imports::{Callers, Hook};
use crate::{bytes, lock};

/// Of `phi::TracerEventType`.
const OPERATOR: c_int = 0;
const DATALOADER: c_int = 1;
const PROFILE_STEP: c_int = 2;
/// From here on: forward, backward, optimisation, communication, Python's operators, and Python's own events.
const FORWARD: c_int = 9;
const PYTHON_USER_DEFINED: c_int = 14;

static FROM_POINTER: Hook = Hook::new(c"_ZN3phi11RecordEventC1EPKcNS_15TracerEventTypeEjNS_9EventRoleE");
static FROM_STRING: Hook = Hook::new(
    c"_ZN3phi11RecordEventC1ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEENS_15TracerEventTypeEjNS_9EventRoleE",
);
static END: Hook = Hook::new(c"_ZN3phi11RecordEvent3EndEv");
static IS_REQUESTED: AtomicBool = AtomicBool::new(false);

type Constructor<Name> = unsafe extern "C-unwind" fn(usize, Name, c_int, u32, c_int);

/// For `nvprof_enable_record_event`.
pub fn request(is_on: bool) {
    IS_REQUESTED.store(is_on, Relaxed);
    update();
}

pub fn update() {
    static IS_FOLLOWED: Mutex<bool> = Mutex::new(false);
    let is_wanted = IS_REQUESTED.load(Relaxed) || super::are_recorded();
    let mut is_followed = lock(&IS_FOLLOWED);
    if !is_wanted && !*is_followed {
        return;
    }
    // The end comes first, so that no range begins which cannot end.
    let hooks = [(&END, end as *const ()), (&FROM_POINTER, from_pointer as _), (&FROM_STRING, from_string as _)];
    // SAFETY: each symbol spells out its function's type.
    let redirect = |(hook, ours): (&Hook, _)| unsafe { hook.redirect(Callers::All, is_wanted.then_some(ours)) };
    let is_found = hooks.into_iter().all(redirect);
    if !is_found && Library::if_loaded("libpaddle.so").is_some() {
        collect::note("Paddle's operators are missing: this release or build of Paddle marks them in another way.");
    }
    *is_followed = is_wanted;
}

fn begin(object: usize, name: &[u8], kind: c_int, level: u32) {
    let is_requested = IS_REQUESTED.load(Relaxed);
    match kind {
        DATALOADER | PROFILE_STEP | FORWARD..=PYTHON_USER_DEFINED if level == 1 => {
            super::begin(object, Kind::User, name, is_requested)
        }
        // Higher levels are an operator's inner steps.
        OPERATOR if level == 1 => {
            if let Some(name) = operator_name(name) {
                super::begin(object, Kind::Operator, name, is_requested);
            }
        }
        _ => {}
    }
}

/// A gradient has two events, of which `Global_` includes the sums that follow it. Built-ins only pack lists.
fn operator_name(event: &[u8]) -> Option<&[u8]> {
    let name = event.strip_suffix(b" dygraph").or(event.strip_prefix(b"Global_")).unwrap_or(event);
    (!event.starts_with(b"Local_") && !event.starts_with(b"builtin_")).then_some(name)
}

unsafe extern "C-unwind" fn from_pointer(object: usize, name: *const c_char, kind: c_int, level: u32, role: c_int) {
    // SAFETY: these are the arguments that Paddle meant for it.
    unsafe {
        FROM_POINTER.original::<Constructor<_>>()(object, name, kind, level, role);
        begin(object, bytes(name), kind, level);
    }
}

/// A `std::string` starts with the address of its terminated text.
unsafe extern "C-unwind" fn from_string(
    object: usize,
    name: *const *const c_char,
    kind: c_int,
    level: u32,
    role: c_int,
) {
    // SAFETY: as above.
    unsafe {
        FROM_STRING.original::<Constructor<_>>()(object, name, kind, level, role);
        begin(object, bytes(*name), kind, level);
    }
}

unsafe extern "C-unwind" fn end(object: usize) {
    super::end(object);
    // SAFETY: as above.
    unsafe { END.original::<unsafe extern "C-unwind" fn(usize)>()(object) }
}
