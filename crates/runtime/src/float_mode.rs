//! Gives kernels the default floating-point mode on every thread. Frameworks turn on flush-to-zero for
//! single threads, which would make a program's result depend on the thread that ran it.

use std::arch::asm;

/// Holds the default mode on this thread until dropped.
pub struct DefaultFloatMode {
    /// The thread's own mode, if it differs.
    saved: Option<u32>,
}

impl DefaultFloatMode {
    pub fn enter() -> DefaultFloatMode {
        let saved = Some(read()).filter(|mode| mode & !STATUS_FLAGS != DEFAULT);
        if saved.is_some() {
            write(DEFAULT);
        }
        DefaultFloatMode { saved }
    }
}

impl Drop for DefaultFloatMode {
    fn drop(&mut self) {
        if let Some(mode) = self.saved {
            write(mode);
        }
    }
}

const DEFAULT: u32 = if cfg!(target_arch = "x86_64") { 0x1f80 } else { 0 };
const STATUS_FLAGS: u32 = if cfg!(target_arch = "x86_64") { 0x3f } else { 0 };

#[cfg(target_arch = "x86_64")]
fn read() -> u32 {
    let mut mode = 0;
    // SAFETY: writes only `mode`.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
    mode
}

#[cfg(target_arch = "x86_64")]
fn write(mode: u32) {
    // SAFETY: `mode` is the default, or what this thread had before.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
}

#[cfg(target_arch = "aarch64")]
fn read() -> u32 {
    let mode: u64;
    // SAFETY: only reads a register.
    unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
    mode as u32
}

#[cfg(target_arch = "aarch64")]
fn write(mode: u32) {
    // SAFETY: `mode` is the default, or what this thread had before.
    unsafe { asm!("msr fpcr, {}", in(reg) u64::from(mode), options(nostack)) };
}
