//! NVTX v3, as a program sees it: a tool's library is loaded, and fills in tables of functions.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Acquire;

use crate::library::Library;
use crate::recorder;

pub const CALLBACKS_TABLE: u32 = 1;
const VERSION_TABLE: u32 = 3;

/// Modules, of which these two have the ranges.
pub const CORE: c_uint = 1;
pub const CORE2: c_uint = 5;
const MODULES: usize = 7;
/// No module has more functions, counting the unused number 0.
const SLOTS: usize = 16;

/// Functions of `CORE`. The first three take attributes, and are followed by forms for narrow and for wide strings.
pub const MARK: usize = 1;
pub const START: usize = 4;
pub const PUSH: usize = 8;
pub const END: usize = 7;
pub const POP: usize = 11;
pub const NAME_THREAD: usize = 14;

/// Functions of `CORE2`.
pub const DOMAIN_MARK: usize = 1;
pub const DOMAIN_START: usize = 2;
pub const DOMAIN_END: usize = 3;
pub const DOMAIN_PUSH: usize = 4;
pub const DOMAIN_POP: usize = 5;
pub const REGISTER_STRING: usize = 10;
pub const CREATE_DOMAIN: usize = 12;

pub type GetExportTable = unsafe extern "C" fn(id: u32) -> *const c_void;
/// Points to each of a module's function pointers.
pub type FunctionTable = *const *mut *mut c_void;

#[repr(C)]
pub struct Callbacks {
    pub size: usize,
    pub get_module: unsafe extern "C" fn(module: c_uint, table: *mut FunctionTable, count: *mut c_uint) -> c_int,
}

#[repr(C)]
struct Version {
    size: usize,
    version: u32,
    reserved: u32,
    set_tool_version: extern "C" fn(u32),
}

type Slot = AtomicPtr<c_void>;

static FUNCTIONS: [[Slot; SLOTS]; MODULES] = [const { [const { Slot::new(ptr::null_mut()) }; SLOTS] }; MODULES];

/// As in NVTX's own tables, the first and last entries are null.
static TABLES: [[Option<&Slot>; SLOTS + 1]; MODULES] = {
    let mut tables = [[None; SLOTS + 1]; MODULES];
    let mut index = 0;
    while index < MODULES * SLOTS {
        if index % SLOTS != 0 {
            tables[index / SLOTS][index % SLOTS] = Some(&FUNCTIONS[index / SLOTS][index % SLOTS]);
        }
        index += 1;
    }
    tables
};

unsafe extern "C" fn get_export_table(id: u32) -> *const c_void {
    extern "C" fn ignore(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks { size: size_of::<Callbacks>(), get_module };
    static VERSION: Version = Version { size: size_of::<Version>(), version: 3, reserved: 0, set_tool_version: ignore };
    match id {
        CALLBACKS_TABLE => (&raw const CALLBACKS).cast(),
        VERSION_TABLE => (&raw const VERSION).cast(),
        _ => ptr::null(),
    }
}

unsafe extern "C" fn get_module(module: c_uint, table: *mut FunctionTable, count: *mut c_uint) -> c_int {
    let Some(slots) = TABLES.get(module as usize).filter(|_| module != 0) else { return 0 };
    // SAFETY: the tool passes null or places for the answers.
    unsafe {
        if let Some(table) = table.as_mut() {
            *table = slots.as_ptr().cast();
        }
        if let Some(count) = count.as_mut() {
            *count = SLOTS as c_uint;
        }
    }
    1
}

/// A tool that has filled in the tables. It may have left any function out, and may change them later.
pub struct Tool(());

impl Tool {
    pub fn find() -> Option<Tool> {
        let library = Library::load(std::env::var_os("NVTX_INJECTION64_PATH")?)?;
        if recorder::of(&library).is_some() {
            return None;
        }
        type Initialize = unsafe extern "C" fn(GetExportTable) -> c_int;
        // SAFETY: NVTX gives the entry point this type.
        let status = unsafe { library.get::<Initialize>(c"InitializeInjectionNvtx2")?(get_export_table) };
        (status != 0).then_some(Tool(()))
    }

    /// # Safety
    /// `F` must be the type that NVTX gives the function.
    unsafe fn function<F: Copy>(&self, id: usize) -> Option<F> {
        let address = FUNCTIONS[CORE as usize][id].load(Acquire);
        // SAFETY: the caller vouches for the type.
        (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
    }

    /// # Safety
    /// The function after `id` must take a string and return an `R`.
    unsafe fn call_with_name<R>(&self, id: usize, name: &CStr) -> Option<R> {
        // SAFETY: the caller vouches for the type, and the name outlives the call.
        unsafe { Some(self.function::<unsafe extern "C" fn(*const c_char) -> R>(id + 1)?(name.as_ptr())) }
    }

    pub fn push(&self, name: &CStr) -> Option<c_int> {
        // SAFETY: `int nvtxRangePushA(const char*)`.
        unsafe { self.call_with_name(PUSH, name) }
    }

    pub fn pop(&self) -> Option<c_int> {
        // SAFETY: `int nvtxRangePop(void)`.
        unsafe { self.function::<extern "C" fn() -> c_int>(POP) }.map(|pop| pop())
    }

    pub fn start(&self, name: &CStr) -> Option<u64> {
        // SAFETY: `uint64_t nvtxRangeStartA(const char*)`.
        unsafe { self.call_with_name(START, name) }
    }

    pub fn end(&self, id: u64) {
        // SAFETY: `void nvtxRangeEnd(uint64_t)`.
        if let Some(end) = unsafe { self.function::<extern "C" fn(u64)>(END) } {
            end(id);
        }
    }

    pub fn mark(&self, name: &CStr) {
        // SAFETY: `void nvtxMarkA(const char*)`.
        unsafe { self.call_with_name::<()>(MARK, name) };
    }
}
