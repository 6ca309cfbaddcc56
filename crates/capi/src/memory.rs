//! Memory that a C caller lends for a call's temporaries.

use std::ffi::c_void;

use oarlock_runtime::{Allocator, Error};

use crate::status::null;

/// `oarlock_allocator`.
#[repr(C)]
pub struct HostAllocator {
    allocate: Option<unsafe extern "C" fn(state: *mut c_void, bytes: usize) -> *mut c_void>,
    free: Option<unsafe extern "C" fn(state: *mut c_void, memory: *mut c_void)>,
    state: *mut c_void,
}

impl Allocator for HostAllocator {
    fn allocate(&self, bytes: u64) -> Result<u64, Error> {
        let allocate = self.allocate.ok_or_else(|| null("allocate"))?;
        // SAFETY: whoever lent it vouches for its functions.
        match unsafe { allocate(self.state, bytes as usize) } as u64 {
            0 => Err(Error::System(format!("the caller's allocator refused {bytes} bytes of temporaries"))),
            address => Ok(address),
        }
    }

    unsafe fn free(&self, address: u64, _: u64) {
        if let Some(free) = self.free {
            // SAFETY: as above.
            unsafe { free(self.state, address as *mut c_void) }
        }
    }
}
