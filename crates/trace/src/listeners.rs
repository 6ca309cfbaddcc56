//! Finds out who listens, on first use.

use std::env::var_os;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::library::Library;
use crate::recorder::{self, Recorder};
use crate::{nvtx, roctx, spool};

const TOOLS: u8 = 1;
const RECORDER: u8 = 2;
/// Whether each of those two also wants Oarlock's own ranges.
const OURS_TO_TOOLS: u8 = 4;
const OURS_TO_RECORDER: u8 = 8;
const UNKNOWN: u8 = u8::MAX;

static STATE: AtomicU8 = AtomicU8::new(UNKNOWN);
static FOUND_TOOLS: OnceLock<Tools> = OnceLock::new();
static FOUND_RECORDER: OnceLock<Option<&Recorder>> = OnceLock::new();

pub struct Tools {
    pub nvtx: Option<nvtx::Tool>,
    pub roctx: Option<roctx::Tool>,
}

/// Those who are told of one range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listeners(u8);

impl Listeners {
    pub const NONE: Listeners = Listeners(0);

    #[inline]
    pub fn of_user_ranges() -> Listeners {
        Listeners(state() & (TOOLS | RECORDER))
    }

    #[inline]
    pub fn of_our_ranges() -> Listeners {
        Listeners(state() / OURS_TO_TOOLS)
    }

    pub fn without_tools(self) -> Listeners {
        Listeners(self.0 & !TOOLS)
    }

    pub fn tools(self) -> Option<&'static Tools> {
        if self.0 & TOOLS == 0 { None } else { FOUND_TOOLS.get() }
    }

    pub fn recorder(self) -> Option<&'static Recorder> {
        if self.0 & RECORDER == 0 { None } else { *FOUND_RECORDER.get()? }
    }
}

/// Whether anyone listens to Oarlock's own ranges.
#[inline]
pub fn is_on() -> bool {
    Listeners::of_our_ranges() != Listeners::NONE
}

/// Whether the recorder does, which alone has a use for counts of bytes and operations.
#[inline]
pub fn is_recording() -> bool {
    state() & OURS_TO_RECORDER != 0
}

#[inline]
fn state() -> u8 {
    match STATE.load(Acquire) {
        UNKNOWN => first_state(),
        state => state,
    }
}

#[cold]
fn first_state() -> u8 {
    // A refresh that came in between knows better.
    _ = STATE.compare_exchange(UNKNOWN, look(), AcqRel, Relaxed);
    STATE.load(Acquire)
}

fn look() -> u8 {
    let asked = var_os("NVTX").map(|value| !matches!(value.to_string_lossy().trim(), "" | "0"));
    let tools = FOUND_TOOLS.get_or_init(|| Tools { nvtx: nvtx::Tool::find(), roctx: roctx::Tool::find() });
    let mut state = 0;
    if tools.nvtx.is_some() || tools.roctx.is_some() {
        state |= if asked == Some(true) { TOOLS | OURS_TO_TOOLS } else { TOOLS };
    }
    if !spool::paths().is_empty() && FOUND_RECORDER.get_or_init(recorder::find).is_some() {
        // Setting `NVTX` changes what other programs do, so a recording must not need it.
        state |= if asked == Some(false) { RECORDER } else { RECORDER | OURS_TO_RECORDER };
    }
    state
}

fn refresh() {
    recorder::refresh();
    STATE.store(look(), Release);
}

/// Copies of later releases call this, so its name and meaning stay.
#[unsafe(no_mangle)]
extern "C" fn _oarlock_refresh_1() {
    refresh();
}

/// Has every copy of this crate in the process read the environment again, once a recording has begun or ended.
pub fn refresh_every_copy() {
    refresh();
    Library::for_each(|library| {
        // SAFETY: it is the function above.
        if let Some(refresh) = unsafe { library.get::<extern "C" fn()>(c"_oarlock_refresh_1") } {
            refresh();
        }
    });
}
