//! Real memory for a buffer. Only pages with a touched element can be read, and only those with a written element
//! can be written. The first or the last touched element lies against a page that cannot.

use std::collections::BTreeMap;
use std::ops::Range;

use oarlock_interp::float::decode;
use oarlock_ir::Elem;

use crate::case::Buffer;
use crate::oracle::Cell;

const GUARD_BYTES: i64 = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    Before,
    After,
}

pub struct Pages<'a> {
    pub buffer: Buffer,
    cells: &'a BTreeMap<i64, Cell>,
    mapping: Range<i64>,
    /// The address of element 0, which need not be mapped.
    pub origin: i64,
    /// The addresses from the first touched element to the last.
    pub storage: Range<u64>,
    /// The elements of each page that can be written.
    writable: Vec<Range<i64>>,
}

/// No op fixes the payload of a NaN, and sums and maxima do not fix the sign of a zero.
fn same(elem: Elem, a: u64, b: u64) -> bool {
    let equal = |a: f64, b: f64| a == b || a.is_nan() && b.is_nan();
    a == b || elem.is_float() && equal(decode(elem, a), decode(elem, b))
}

fn show(elem: Elem, bits: u64) -> String {
    if elem.is_float() { format!("{:?}", decode(elem, bits)) } else { elem.signed(bits).to_string() }
}

impl<'a> Pages<'a> {
    pub fn new(buffer: Buffer, cells: &'a BTreeMap<i64, Cell>, guard: Guard) -> Pages<'a> {
        // SAFETY: this only reads a constant of the system.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
        let width = i64::from(buffer.elem.bytes());
        let start = cells.keys().next().map_or(0, |first| first * width);
        let end = cells.keys().next_back().map_or(0, |last| (last + 1) * width);
        let size = (end - start + page - 1) / page * page + 2 * GUARD_BYTES;
        // Atomics take other paths in memory that processes may share.
        let sharing = if guard == Guard::Before { libc::MAP_SHARED } else { libc::MAP_PRIVATE };
        let flags = sharing | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), size as usize, libc::PROT_NONE, flags, -1, 0) };
        assert_ne!(base, libc::MAP_FAILED, "cannot reserve {size} bytes of addresses");
        let mapping = base as i64..base as i64 + size;
        let origin = match guard {
            Guard::Before => mapping.start + GUARD_BYTES - start,
            Guard::After => mapping.end - GUARD_BYTES - end,
        };
        let mut touched = BTreeMap::<i64, bool>::new();
        for (index, cell) in cells {
            *touched.entry((origin + index * width) / page * page).or_default() |= cell.is_written();
        }
        let storage = (origin + start) as u64..(origin + end) as u64;
        let mut pages = Pages { buffer, cells, mapping, origin, storage, writable: vec![] };
        for (address, written) in touched {
            let elements = (address - origin) / width..(address + page - origin) / width;
            // SAFETY: the page is inside this buffer's mapping.
            let protect = |access| assert_eq!(unsafe { libc::mprotect(address as *mut _, page as usize, access) }, 0);
            protect(libc::PROT_READ | libc::PROT_WRITE);
            for index in elements.clone() {
                pages.element(index).copy_from_slice(&buffer.initial(index).to_le_bytes()[..width as usize]);
            }
            if written { pages.writable.push(elements) } else { protect(libc::PROT_READ) }
        }
        pages
    }

    fn element(&mut self, index: i64) -> &mut [u8] {
        let width = self.buffer.elem.bytes() as usize;
        // SAFETY: callers name only elements of pages that are writable at the time, and no kernel is running.
        unsafe { std::slice::from_raw_parts_mut((self.origin + index * width as i64) as *mut u8, width) }
    }

    /// Describes the first element that differs from the interpreter's.
    pub fn compare(&mut self) -> Result<(), String> {
        let Buffer { id, elem, .. } = self.buffer;
        for index in self.writable.clone().into_iter().flatten() {
            let found = self.element(index).iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            let (expected, right, note) = match self.cells.get(&index).filter(|cell| cell.is_written()) {
                Some(cell) => (cell.bits, same(elem, cell.bits, found), ""),
                None => (self.buffer.initial(index), self.buffer.initial(index) == found, ", which no lane writes,"),
            };
            if !right {
                let (found, expected) = (show(elem, found), show(elem, expected));
                return Err(format!("element {index} of buffer {id}{note} is {found}, not {expected}"));
            }
        }
        Ok(())
    }
}

impl Drop for Pages<'_> {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { libc::munmap(self.mapping.start as *mut _, (self.mapping.end - self.mapping.start) as usize) };
    }
}
