//! Which build of each kernel a launch should run.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use oarlock_abi::Watch;
use oarlock_runtime::Error;

/// Set by `oarlock explain`.
pub static GUARDS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Set while this thread tries out configs, which `oarlock explain` should neither slow nor list.
    pub static TUNING: Cell<bool> = const { Cell::new(false) };
}

pub fn chosen() -> Result<Watch, Error> {
    match oarlock_runtime::requested_checks()? {
        Watch::Nothing if GUARDS.load(Ordering::Relaxed) && !TUNING.get() => Ok(Watch::Guards),
        requested => Ok(requested),
    }
}
