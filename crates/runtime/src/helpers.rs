//! The services that running kernels call; [`oarlock_abi::Helper`] defines each.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Instant;

use oarlock_abi::{Context, Helper, HelperFn, SiteKind};

use crate::launch::State;
use crate::{Error, print};

pub const TABLE: [HelperFn; Helper::ALL.len()] = [report, math, clock, wait];

/// # Safety
/// `context` must be that of a launch that is running.
unsafe fn unpack<'a>(context: *const Context) -> (&'a Context, &'a State<'a>) {
    // SAFETY: a launch keeps its context alive, and points `host` at its state.
    unsafe { (&*context, &*(*context).host.cast()) }
}

unsafe extern "C" fn report(context: *const Context, site: u64, program: u64, lane: u64, values: u64, _: u64) -> u64 {
    // SAFETY: kernels pass on the context that they were given.
    let (context, state) = unsafe { unpack(context) };
    let Some(site) = state.info.sites.get(site as usize) else {
        state.fail(Error::Internal(format!("the kernel reported from unknown site {site}")));
        return 1;
    };
    let [x, y, z] = context.grid;
    let ids = unflatten(program, &[z, y, x]);
    let (program, lane) = ([ids[2], ids[1], ids[0]], unflatten(lane, &site.shape));
    match &site.kind {
        SiteKind::Print { .. } => {
            let values = match site.values.len() {
                0 => &[],
                // SAFETY: the kernel passes one word for each of the site's values.
                count => unsafe { std::slice::from_raw_parts(values as *const u64, count) },
            };
            print::write_to_stdout(&print::lines(site, program, &lane, values));
        }
        SiteKind::Assert { message } => {
            state.fail(Error::Assert { location: site.location.clone(), message: message.clone(), program, lane });
        }
    }
    state.has_failed().into()
}

/// The indices of the element at row-major position `flat`.
fn unflatten(mut flat: u64, shape: &[u32]) -> Vec<u32> {
    let mut indices = vec![0; shape.len()];
    for (index, &size) in indices.iter_mut().zip(shape).rev() {
        let size = u64::from(size.max(1));
        *index = (flat % size) as u32;
        flat /= size;
    }
    indices
}

extern "C" fn math(_: *const Context, function: u64, a: u64, b: u64, c: u64, d: u64) -> u64 {
    oarlock_scalar::call(function, a, b, c, d)
}

extern "C" fn clock(_: *const Context, _: u64, _: u64, _: u64, _: u64, _: u64) -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_nanos() as u64 + 1
}

unsafe extern "C" fn wait(context: *const Context, _: u64, _: u64, _: u64, _: u64, _: u64) -> u64 {
    thread_local! {
        static TURNS: Cell<u8> = const { Cell::new(0) };
    }
    // The awaited program may be on a thread that has no core at the moment.
    match TURNS.replace(TURNS.get().wrapping_add(1)) {
        u8::MAX => std::thread::yield_now(),
        _ => std::hint::spin_loop(),
    }
    // SAFETY: kernels pass on the context that they were given.
    unsafe { unpack(context) }.1.has_failed().into()
}
