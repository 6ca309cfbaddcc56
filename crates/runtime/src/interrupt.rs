//! Lets the host program stop a launch whose programs are waiting, as on Ctrl-C.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::scratch;

const INTERVAL: Duration = Duration::from_millis(50);

static CHECK: OnceLock<fn() -> bool> = OnceLock::new();

/// `check` is called now and then during the main thread's launches of kernels that poll, and stops one by returning
/// true. It may launch kernels itself. Only the first call of this counts.
pub fn set_interrupt_check(check: fn() -> bool) {
    _ = CHECK.set(check);
}

/// The launching thread's.
#[derive(Default)]
pub struct Interrupts {
    due: Cell<Option<Instant>>,
}

impl Interrupts {
    pub fn has_arrived(&self) -> bool {
        let Some(check) = CHECK.get() else { return false };
        let now = Instant::now();
        let is_due = self.due.get().is_some_and(|due| now >= due);
        let has_arrived = is_due && is_main_thread() && scratch::set_aside(check);
        if is_due || self.due.get().is_none() {
            self.due.set(Some(Instant::now() + INTERVAL));
        }
        has_arrived
    }
}

fn is_main_thread() -> bool {
    // SAFETY: the call takes no arguments. Older C libraries have no function for it.
    unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(std::process::id()) }
}
