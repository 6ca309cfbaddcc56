//! Anonymous memory with page permissions.

use std::ops::Range;
use std::{io, ptr};

use crate::Error;

pub fn page_bytes() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// What a page allows once it is no longer writable.
#[derive(Clone, Copy)]
pub enum Access {
    None = libc::PROT_NONE as isize,
    Read = libc::PROT_READ as isize,
    Execute = (libc::PROT_READ | libc::PROT_EXEC) as isize,
}

/// Pages that start out zeroed and writable.
pub struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: a mapping owns its pages and hands out only a raw pointer.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn new(len: usize) -> Result<Mapping, Error> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping disturbs no other memory.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Error::System(format!("cannot map {len} bytes: {}", io::Error::last_os_error())));
        }
        Ok(Mapping { start: start.cast(), len })
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// Asks for huge pages. The system may refuse, and nothing but speed depends on it.
    pub fn prefer_huge_pages(&self) {
        // SAFETY: the pages are this mapping's own, and the advice changes none of their contents.
        unsafe { libc::madvise(self.start.cast(), self.len, libc::MADV_HUGEPAGE) };
    }

    /// Takes away the right to write `pages`.
    pub fn restrict(&mut self, pages: Range<usize>, access: Access) -> Result<(), Error> {
        assert!(pages.end <= self.len);
        // SAFETY: the pages are this mapping's own.
        match unsafe { libc::mprotect(self.start.wrapping_add(pages.start).cast(), pages.len(), access as i32) } {
            0 => Ok(()),
            _ => Err(Error::System(format!("cannot set page permissions: {}", io::Error::last_os_error()))),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are this mapping's own, and its owner is done with them.
        unsafe { libc::munmap(self.start.cast(), self.len) };
    }
}
