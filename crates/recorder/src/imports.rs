//! Redirects the calls that loaded libraries make through their global offset tables.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use libc::{Elf64_Phdr, Elf64_Sym};

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
/// `GLOB_DAT` and `JUMP_SLOT`.
const SLOT_KINDS: [u32; 2] = if cfg!(target_arch = "aarch64") { [1025, 1026] } else { [6, 7] };

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

/// A function whose callers can be sent to another first.
pub struct Hook {
    symbol: &'static CStr,
    original: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Callers {
    All,
    /// Not the library that defines the function.
    Others,
}

impl Hook {
    pub const fn new(symbol: &'static CStr) -> Hook {
        Hook { symbol, original: AtomicUsize::new(0) }
    }

    /// # Safety
    /// `F` must be the function's type, and a call must have been redirected.
    #[inline]
    pub unsafe fn original<F>(&self) -> F {
        // SAFETY: the address was stored before any slot was written.
        unsafe { std::mem::transmute_copy(&self.original.load(Acquire)) }
    }

    /// Sends the calls of every loaded library to `target`, or back to the function. Returns whether any has a slot.
    ///
    /// # Safety
    /// `target` must be a function of the same type.
    pub unsafe fn redirect(&self, callers: Callers, target: Option<*const ()>) -> bool {
        let mut is_found = false;
        for object in Object::all() {
            // Opening it keeps it loaded meanwhile. One that has a slot stays so, and with it the function.
            let path = if object.path.is_empty() { std::ptr::null() } else { object.path.as_ptr() };
            // SAFETY: it loads nothing, and the object's tables are as the loader has checked them.
            unsafe {
                let handle = libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
                if handle.is_null() {
                    continue;
                }
                let found = libc::dlsym(handle, self.symbol.as_ptr()) as usize;
                // The callers of a second copy of the function are left alone.
                let is_ours = found != 0
                    && self.original.compare_exchange(0, found, AcqRel, Acquire).err().is_none_or(|it| it == found);
                let slots = if is_ours { object.slots(self.symbol, callers) } else { vec![] };
                for &slot in &slots {
                    is_found |= object.write(slot, target.map_or(found, |target| target as usize));
                }
                if slots.is_empty() {
                    libc::dlclose(handle);
                }
            }
        }
        is_found
    }
}

struct Object {
    path: CString,
    base: usize,
    segments: Vec<Elf64_Phdr>,
}

impl Object {
    fn all() -> Vec<Object> {
        unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, objects: *mut c_void) -> c_int {
            // SAFETY: the loader describes a live object, and `objects` is the vector below.
            unsafe {
                let (info, objects) = (&*info, &mut *objects.cast::<Vec<Object>>());
                let segments = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()).to_vec();
                objects.push(Object {
                    path: CStr::from_ptr(info.dlpi_name).into(),
                    base: info.dlpi_addr as _,
                    segments,
                });
            }
            0
        }
        let mut objects: Vec<Object> = vec![];
        // SAFETY: the callback only reads what it is given.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut objects).cast()) };
        objects
    }

    fn segment(&self, kind: u32) -> Option<std::ops::Range<usize>> {
        let segment = self.segments.iter().find(|segment| segment.p_type == kind)?;
        let start = self.base + segment.p_vaddr as usize;
        Some(start..start + segment.p_memsz as usize)
    }

    /// The addresses of the slots that hold `symbol`.
    ///
    /// # Safety
    /// The object must stay loaded.
    unsafe fn slots(&self, symbol: &CStr, callers: Callers) -> Vec<usize> {
        let Some(dynamic) = self.segment(libc::PT_DYNAMIC) else { return vec![] };
        // SAFETY: the segment is a list of tags and values.
        let entries = unsafe { std::slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / 16) };
        let value = |tag| entries.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag).map(|it| it[1]);
        // The loader adds the base to these, unless the segment is read-only.
        let address = |tag| value(tag).map(|at| if at < self.base { self.base + at } else { at });
        let (Some(symbols), Some(strings)) = (address(DT_SYMTAB), address(DT_STRTAB)) else { return vec![] };
        let tables = [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)].into_iter().filter_map(|(start, bytes)| {
            let (start, count) = (address(start)? as *const Relocation, value(bytes)? / size_of::<Relocation>());
            // SAFETY: the loader has read the same table.
            Some(unsafe { std::slice::from_raw_parts(start, count) })
        });
        // SAFETY: a relocation names an entry of the symbol table, and that a string.
        let is_wanted = |relocation: &&Relocation| unsafe {
            let entry = &*(symbols as *const Elf64_Sym).add(relocation.symbol as usize);
            (callers == Callers::All || entry.st_shndx == 0)
                && libc::strcmp((strings as *const c_char).add(entry.st_name as usize), symbol.as_ptr()) == 0
        };
        let slots = tables.flatten().filter(|relocation| SLOT_KINDS.contains(&relocation.kind));
        slots.filter(is_wanted).map(|relocation| self.base + relocation.offset).collect()
    }

    /// # Safety
    /// `slot` must be one of this object's.
    unsafe fn write(&self, slot: usize, value: usize) -> bool {
        // SAFETY: a slot is an aligned word, and its page gets back the protection that the loader gave it.
        unsafe {
            let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let page_of = |address: usize| address & !(page_bytes - 1);
            let sealed = self.segment(libc::PT_GNU_RELRO).unwrap_or_default();
            let is_sealed = (page_of(sealed.start)..page_of(sealed.end)).contains(&slot);
            let protect = |access| !is_sealed || libc::mprotect(page_of(slot) as *mut c_void, page_bytes, access) == 0;
            protect(libc::PROT_READ | libc::PROT_WRITE) && {
                AtomicUsize::from_ptr(slot as *mut usize).store(value, Release);
                protect(libc::PROT_READ)
            }
        }
    }
}
