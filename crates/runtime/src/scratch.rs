//! Each thread's scratch arena. It only grows, so a warm launch allocates nothing.

use std::cell::RefCell;

use crate::Error;
use crate::mapping::{Access, Mapping, page_bytes};

thread_local! {
    static ARENA: RefCell<Option<(Mapping, u64)>> = const { RefCell::new(None) };
}

/// Returns at least `bytes` of page-aligned memory, valid until this thread's next call.
pub fn arena(bytes: u64) -> Result<*mut u8, Error> {
    ARENA.with_borrow_mut(|arena| match arena {
        Some((mapping, capacity)) if *capacity >= bytes => Ok(mapping.start()),
        _ => {
            let page = page_bytes();
            let capacity = (bytes.min(isize::MAX as u64) as usize).next_multiple_of(page);
            let mut mapping = Mapping::new(capacity + page)?;
            // A last, forbidden page turns an overrun into a fault instead of damage.
            mapping.restrict(capacity..capacity + page, Access::None)?;
            Ok(arena.insert((mapping, capacity as u64)).0.start())
        }
    })
}
