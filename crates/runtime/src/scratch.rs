//! Each thread's scratch arena. It only grows, so a warm launch allocates nothing.

use std::cell::RefCell;

use crate::Error;
use crate::mapping::{Access, Mapping, page_bytes};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// From this size on, small pages overflow the first-level TLB, and fill the second-level cache's sets unevenly.
const HUGE_FROM_BYTES: usize = 256 << 10;

struct Arena {
    mapping: Mapping,
    /// Where the usable part begins.
    skipped: usize,
    capacity: usize,
}

thread_local! {
    static ARENA: RefCell<Option<Arena>> = const { RefCell::new(None) };
}

impl Arena {
    fn new(bytes: usize) -> Result<Arena, Error> {
        let (page, is_huge) = (page_bytes(), bytes >= HUGE_FROM_BYTES);
        let unit = if is_huge { HUGE_PAGE_BYTES.max(page) } else { page };
        let capacity = bytes.next_multiple_of(unit);
        let mut mapping = Mapping::new(capacity + unit)?;
        let skipped = mapping.start().addr().wrapping_neg() % unit;
        if is_huge {
            mapping.prefer_huge_pages();
        }
        // A last, forbidden page turns an overrun into a fault instead of damage.
        mapping.restrict(skipped + capacity..skipped + capacity + page, Access::None)?;
        Ok(Arena { mapping, skipped, capacity })
    }

    fn start(&self) -> *mut u8 {
        self.mapping.start().wrapping_add(self.skipped)
    }
}

/// Returns at least `bytes` of page-aligned memory, valid until this thread's next call.
pub fn arena(bytes: u64) -> Result<*mut u8, Error> {
    let bytes = bytes.min(isize::MAX as u64) as usize;
    ARENA.with_borrow_mut(|arena| match arena {
        Some(arena) if arena.capacity >= bytes => Ok(arena.start()),
        _ => Ok(arena.insert(Arena::new(bytes)?).start()),
    })
}

/// Keeps this thread's arena from any launch that `work` makes, for a kernel that is still using it.
pub fn set_aside<T>(work: impl FnOnce() -> T) -> T {
    let arena = ARENA.take();
    let result = work();
    ARENA.set(arena);
    result
}
