//! Maps a relocatable ELF object into memory, with no page both writable and executable.

mod link;
mod relocate;

use std::ops::Range;

use oarlock_abi::Entry;

use crate::Error;
use crate::mapping::{Access, Mapping, page_bytes};
use link::Layout;
use relocate::Machine;

/// Loaded code, which stays mapped for as long as this lives.
pub struct Code {
    pub entry: Entry,
    /// The addresses of the instructions.
    pub text: Range<usize>,
    _mapping: Mapping,
}

impl Code {
    pub fn load(object: &[u8]) -> Result<Code, Error> {
        let layout = Layout::new(object, page_bytes()).map_err(Error::Object)?;
        if layout.machine != Machine::HOST {
            return Err(Error::Object(format!("it is for {:?}, and this is {:?}", layout.machine, Machine::HOST)));
        }
        let mut mapping = Mapping::new(layout.size)?;
        let start = mapping.start();
        // SAFETY: the mapping is new, writable and this long.
        let image = unsafe { std::slice::from_raw_parts_mut(start, layout.size) };
        let entry = layout.link(image, start as u64).map_err(Error::Object)?;
        let text = start as usize..start as usize + layout.text_size;
        flush_instruction_cache(&text);
        mapping.restrict(0..layout.text_size, Access::Execute)?;
        mapping.restrict(layout.text_size..layout.size, Access::Read)?;
        // SAFETY: the address is in the mapped code. Calling it is unsafe, and the caller vouches for the object then.
        let entry = unsafe { std::mem::transmute::<*mut u8, Entry>(start.wrapping_add(entry)) };
        Ok(Code { entry, text, _mapping: mapping })
    }
}

#[cfg(target_arch = "x86_64")]
fn flush_instruction_cache(_: &Range<usize>) {}

#[cfg(target_arch = "aarch64")]
fn flush_instruction_cache(text: &Range<usize>) {
    unsafe extern "C" {
        fn __clear_cache(start: usize, end: usize);
    }
    // SAFETY: the range is mapped.
    unsafe { __clear_cache(text.start, text.end) };
}
