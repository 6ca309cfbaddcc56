//! Where a call's temporaries come from.

use std::cell::Cell;
use std::ops::Range;

use crate::Error;

/// Of each temporary, and of a GPU kernel's scratch.
pub const ALIGNMENT: u64 = 256;

/// Memory on the device of a call's tensors, in the order of its stream.
pub trait Allocator {
    /// Returns an address, with any alignment. `bytes` is not 0.
    fn allocate(&self, bytes: u64) -> Result<u64, Error>;

    /// Called once the work that uses the memory has been queued, which on a GPU is before it has run.
    ///
    /// # Safety
    /// The memory must have come from `allocate`, with this size, and no later work may use it.
    unsafe fn free(&self, address: u64, bytes: u64);
}

#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Temporaries<'a> {
    /// From the heap, or on a GPU from a pool of Oarlock's own.
    #[default]
    Own,
    Allocator(&'a dyn Allocator),
    /// Addresses on the device, at least [`crate::Call::workspace_bytes`] of them.
    Workspace(Range<u64>),
}

/// Hands out a range as a stack.
pub struct Workspace {
    range: Range<u64>,
    next: Cell<u64>,
}

impl Workspace {
    pub fn new(range: Range<u64>) -> Workspace {
        Workspace { next: Cell::new(range.start), range }
    }
}

impl Allocator for Workspace {
    fn allocate(&self, bytes: u64) -> Result<u64, Error> {
        let end = self.next.get().checked_add(bytes).filter(|&end| end <= self.range.end);
        let size = self.range.end - self.range.start;
        let end = end.ok_or_else(|| Error::Argument(format!("the workspace of {size} bytes is too small")))?;
        Ok(self.next.replace(end))
    }

    unsafe fn free(&self, address: u64, _: u64) {
        self.next.set(address);
    }
}

/// Aligned memory that is freed, in stream order, when this is dropped.
pub struct Allocation<'a> {
    allocator: &'a dyn Allocator,
    pub address: u64,
    block: Range<u64>,
}

impl<'a> Allocation<'a> {
    /// What it asks of its allocator.
    pub fn padded(bytes: u64) -> u64 {
        if bytes == 0 { 0 } else { bytes.saturating_add(ALIGNMENT) }
    }

    pub fn new(allocator: &'a dyn Allocator, bytes: u64) -> Result<Allocation<'a>, Error> {
        let bytes = Allocation::padded(bytes);
        let start = if bytes == 0 { 0 } else { allocator.allocate(bytes)? };
        Ok(Allocation { allocator, address: start.next_multiple_of(ALIGNMENT), block: start..start + bytes })
    }
}

impl Drop for Allocation<'_> {
    fn drop(&mut self) {
        if !self.block.is_empty() {
            // SAFETY: it came from `allocate`, and its owner has asked for all the work that uses it.
            unsafe { self.allocator.free(self.block.start, self.block.end - self.block.start) }
        }
    }
}
