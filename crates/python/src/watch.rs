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

/// The variable is read at each launch, so that a test can set it for itself.
pub fn chosen() -> Result<Watch, Error> {
    match std::env::var_os("OARLOCK_CHECK").unwrap_or_default().to_string_lossy().trim() {
        "" | "0" if GUARDS.load(Ordering::Relaxed) && !TUNING.get() => Ok(Watch::Guards),
        "" | "0" => Ok(Watch::Nothing),
        "1" => Ok(Watch::BoundsAndRaces),
        other if other.eq_ignore_ascii_case("bounds") => Ok(Watch::Bounds),
        other => Err(Error::Setting(format!("OARLOCK_CHECK must be 0, 1 or bounds, not {other:?}"))),
    }
}
