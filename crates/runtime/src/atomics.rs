//! Decides whether a launch may update memory under locks; see [`Context::locks`].
//!
//! The hardware's atomics ignore those locks. So a launch gets them only if nothing else can update its memory: no other
//! launch with atomics runs meanwhile, and no other process maps that memory.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{io, ptr};

use oarlock_abi::{Atomics, Context, KernelInfo, SiteKind};

use crate::Launch;
use crate::mapping::page_bytes;
use crate::threads::wait_until;

/// Far more than there can be launches.
const EXCLUSIVE: u64 = 1 << 32;

#[derive(Default)]
#[repr(align(64))]
struct Lock(#[expect(dead_code, reason = "only kernels use it")] AtomicU32);

const _: () = assert!(size_of::<Lock>() == Context::LOCK_BYTES);

#[derive(Default)]
pub struct Arbiter {
    /// The sum of the weights of all [`Permit`]s.
    holders: AtomicU64,
    locks: OnceLock<Box<[Lock]>>,
}

/// Held for as long as a launch with atomics runs.
pub struct Permit<'a> {
    arbiter: &'a Arbiter,
    weight: u64,
}

impl Arbiter {
    /// This waits only for a launch under locks, and such a launch waits for nothing.
    pub fn admit(&self, info: &KernelInfo, launch: &Launch) -> Option<Permit<'_>> {
        if info.atomics == Atomics::None {
            return None;
        }
        if may_lock(info, launch) && self.holders.compare_exchange(0, EXCLUSIVE, Acquire, Relaxed).is_ok() {
            return Some(Permit { arbiter: self, weight: EXCLUSIVE });
        }
        if self.holders.fetch_add(1, Acquire) >= EXCLUSIVE {
            wait_until(|| self.holders.load(Acquire) < EXCLUSIVE);
        }
        Some(Permit { arbiter: self, weight: 1 })
    }
}

impl Permit<'_> {
    pub fn locks(&self) -> *const u8 {
        let new = || (0..Context::LOCKS).map(|_| Lock::default()).collect();
        if self.weight == EXCLUSIVE { self.arbiter.locks.get_or_init(new).as_ptr().cast() } else { ptr::null() }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.arbiter.holders.fetch_sub(self.weight, Release);
    }
}

fn may_lock(info: &KernelInfo, launch: &Launch) -> bool {
    let calls_the_host =
        launch.cooperative || info.sites.iter().any(|site| matches!(site.kind, SiteKind::Print { .. }));
    let mut updated = info.params.iter().zip(launch.arguments).filter(|(param, _)| param.read && param.written);
    info.atomics == Atomics::Lockable && !calls_the_host && updated.all(|(_, &address)| is_private(address))
}

/// With an old size of 0, `mremap` maps shared memory a second time, and refuses private memory as invalid.
fn is_private(address: u64) -> bool {
    let page = page_bytes();
    // SAFETY: no mapping is moved or changed, and the new one, if any, is removed at once.
    unsafe {
        let copy = libc::mremap((address as usize / page * page) as *mut _, 0, page, libc::MREMAP_MAYMOVE);
        if copy == libc::MAP_FAILED {
            return io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL);
        }
        libc::munmap(copy, page);
    }
    false
}
