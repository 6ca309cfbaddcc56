//! The services that running kernels call; [`oarlock_abi::Helper`] defines each.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Instant;

use oarlock_abi::{Context, Helper, HelperFn, Polling};

use crate::worker::Worker;
use crate::{Error, report};

pub const TABLE: [HelperFn; Helper::ALL.len()] = [report, math, clock, wait];

/// # Safety
/// `context` must be that of a launch that is running.
unsafe fn worker_of<'a>(context: *const Context) -> &'a Worker<'a> {
    // SAFETY: each thread of a launch keeps its context alive, and points `host` at its worker.
    unsafe { &*(*context).host.cast() }
}

unsafe extern "C" fn report(context: *const Context, site: u64, program: u64, lane: u64, values: u64, _: u64) -> u64 {
    // SAFETY: kernels pass on the context that they were given.
    let state = unsafe { worker_of(context) }.state;
    let Some(site) = state.info.sites.get(site as usize) else {
        state.fail(Error::Internal(format!("the kernel reported from unknown site {site}")));
        return 1;
    };
    let values = match site.values.len() {
        0 => &[],
        // SAFETY: the kernel passes one word for each of the site's values.
        count => unsafe { std::slice::from_raw_parts(values as *const u64, count) },
    };
    if let Err(error) = report::handle(state, site, program, lane, values) {
        state.fail(error);
    }
    state.has_failed().into()
}

extern "C" fn math(_: *const Context, function: u64, a: u64, b: u64, c: u64, d: u64) -> u64 {
    oarlock_scalar::call(function, a, b, c, d)
}

extern "C" fn clock(_: *const Context, _: u64, _: u64, _: u64, _: u64, _: u64) -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_nanos() as u64 + 1
}

unsafe extern "C" fn wait(context: *const Context, polling: u64, iteration: u64, _: u64, _: u64, _: u64) -> u64 {
    // SAFETY: kernels pass on the context that they were given.
    let worker = unsafe { worker_of(context) };
    (worker.on_wait)(Polling::ALL.get(polling as usize).copied().unwrap_or(Polling::WhileWorking), iteration);
    worker.state.has_failed().into()
}

/// One iteration of waiting for a program that is sure to be running.
pub fn pause() {
    thread_local! {
        static TURNS: Cell<u8> = const { Cell::new(0) };
    }
    // The awaited program may be on a thread that has no core at the moment.
    match TURNS.replace(TURNS.get().wrapping_add(1)) {
        u8::MAX => std::thread::yield_now(),
        _ => std::hint::spin_loop(),
    }
}
