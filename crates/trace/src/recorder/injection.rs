//! NVTX v3, as a tool sees it: each library that makes NVTX calls hands us its tables of functions to fill in.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Mutex;

use super::session::lock;
use super::{Event, each_log, new_id, tell_each_log};
use crate::nvtx::{self, Callbacks, GetExportTable};
use crate::spool;

/// A handle must stay valid for ever, so only this many bytes of names get one of their own.
const MAX_REGISTERED_BYTES: usize = 32 << 20;
/// About what keeping a name costs beyond its text.
const ENTRY_BYTES: usize = 96;

/// What the handle of a domain or of a registered string points to.
struct Registered {
    text: &'static [u8],
    /// Never 0, which is the default domain's.
    hash: u32,
}

type Handle = Option<&'static Registered>;

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category_color_and_payload: [u32; 7],
    message_type: i32,
    message: *const c_void,
}

/// The forms that NVTX takes a name in.
trait Message {
    /// # Safety
    /// The pointer must be null, or valid as NVTX requires for as long as the result lives.
    unsafe fn text<'a>(self) -> Cow<'a, [u8]>;
}

type Narrow = *const c_char;
type Wide = *const u32;
type Full = *const Attributes;

impl Message for Narrow {
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: the string is terminated.
        Cow::Borrowed(if self.is_null() { b"" } else { unsafe { CStr::from_ptr(self) }.to_bytes() })
    }
}

impl Message for Wide {
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        let most = if self.is_null() { 0 } else { spool::MAX_TEXT_BYTES };
        // SAFETY: the string is terminated, and is read no further.
        let codes = (0..most).map(|index| unsafe { *self.add(index) }).take_while(|&code| code != 0);
        codes.map(|code| char::from_u32(code).unwrap_or('\u{fffd}')).collect::<String>().into_bytes().into()
    }
}

impl Message for Full {
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: the structure has the size that it states, and the message has the type that it states.
        unsafe {
            if self.is_null() || usize::from((*self).size) < size_of::<Attributes>() {
                return Cow::default();
            }
            let message = (*self).message;
            match (*self).message_type {
                1 => (message as Narrow).text(),
                2 => (message as Wide).text(),
                3 => message.cast::<Registered>().as_ref().map(|name| name.text).unwrap_or_default().into(),
                _ => Cow::default(),
            }
        }
    }
}

/// # Safety
/// As for [`Message::text`].
unsafe fn with_event<R>(domain: Handle, message: impl Message, act: impl FnOnce(&Event) -> R) -> R {
    // SAFETY: the caller vouches for the message.
    let name = unsafe { message.text() };
    act(&Event::in_domain(domain.map(|domain| domain.text).unwrap_or_default(), &name))
}

unsafe extern "C" fn domain_mark<M: Message>(domain: Handle, message: M) {
    // SAFETY: NVTX's caller vouches for the message, here and below.
    unsafe { with_event(domain, message, |event| super::mark(event)) }
}

unsafe extern "C" fn domain_start<M: Message>(domain: Handle, message: M) -> u64 {
    let id = new_id();
    // SAFETY: as above.
    unsafe { with_event(domain, message, |event| super::start(event, id)) };
    id
}

extern "C" fn domain_end(_: Handle, id: u64) {
    super::end(id);
}

unsafe extern "C" fn domain_push<M: Message>(domain: Handle, message: M) -> c_int {
    // SAFETY: as above.
    unsafe { with_event(domain, message, |event| each_log(|log| log.push(stack_of(domain), event))) }
}

extern "C" fn domain_pop(domain: Handle) -> c_int {
    each_log(|log| log.pop(stack_of(domain)))
}

fn stack_of(domain: Handle) -> u32 {
    domain.map_or(0, |domain| domain.hash)
}

unsafe extern "C" fn mark<M: Message>(message: M) {
    // SAFETY: as above.
    unsafe { domain_mark(None, message) }
}

unsafe extern "C" fn start<M: Message>(message: M) -> u64 {
    // SAFETY: as above.
    unsafe { domain_start(None, message) }
}

unsafe extern "C" fn push<M: Message>(message: M) -> c_int {
    // SAFETY: as above.
    unsafe { domain_push(None, message) }
}

unsafe extern "C" fn name_thread<M: Message>(thread: u32, name: M) {
    // SAFETY: as above.
    let name = unsafe { name.text() };
    tell_each_log(|log| log.name_thread(thread, &name));
}

unsafe extern "C" fn register<M: Message>(_: Handle, text: M) -> Handle {
    static KNOWN: Mutex<(BTreeMap<&[u8], &Registered>, usize)> = Mutex::new((BTreeMap::new(), 0));
    static TOO_MANY: Registered = Registered { text: b"(too many registered names)", hash: 1 };
    // SAFETY: as above.
    let text = unsafe { text.text() };
    let text = spool::cut(&text);
    let (known, bytes) = &mut *lock(&KNOWN);
    if !known.contains_key(text) && *bytes < MAX_REGISTERED_BYTES {
        *bytes += text.len() + ENTRY_BYTES;
        let (text, hash) = (&*text.to_vec().leak(), BuildHasherDefault::<DefaultHasher>::new().hash_one(text));
        known.insert(text, Box::leak(Box::new(Registered { text, hash: hash as u32 | 1 })));
    }
    Some(known.get(text).copied().unwrap_or(&TOO_MANY))
}

unsafe extern "C" fn create_domain<M: Message>(name: M) -> Handle {
    // SAFETY: as above.
    unsafe { register(None, name) }
}

/// NVTX calls this in the library that `NVTX_INJECTION64_PATH` names. Functions that are left out do nothing.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(get_export_table: GetExportTable) -> c_int {
    type Function = *mut c_void;
    let core: &[(usize, &[Function])] = &[
        (nvtx::MARK, &[mark::<Full> as _, mark::<Narrow> as _, mark::<Wide> as _]),
        (nvtx::START, &[start::<Full> as _, start::<Narrow> as _, start::<Wide> as _]),
        (nvtx::END, &[super::end as _]),
        (nvtx::PUSH, &[push::<Full> as _, push::<Narrow> as _, push::<Wide> as _]),
        (nvtx::POP, &[super::pop as _]),
        (nvtx::NAME_THREAD, &[name_thread::<Narrow> as _, name_thread::<Wide> as _]),
    ];
    let core2: &[(usize, &[Function])] = &[
        (nvtx::DOMAIN_MARK, &[domain_mark::<Full> as _]),
        (nvtx::DOMAIN_START, &[domain_start::<Full> as _]),
        (nvtx::DOMAIN_END, &[domain_end as _]),
        (nvtx::DOMAIN_PUSH, &[domain_push::<Full> as _]),
        (nvtx::DOMAIN_POP, &[domain_pop as _]),
        (nvtx::REGISTER_STRING, &[register::<Narrow> as _, register::<Wide> as _]),
        (nvtx::CREATE_DOMAIN, &[create_domain::<Narrow> as _, create_domain::<Wide> as _]),
    ];
    // SAFETY: the tables are laid out as NVTX defines them, and each function has the type of its slot.
    unsafe {
        let Some(callbacks) = get_export_table(nvtx::CALLBACKS_TABLE).cast::<Callbacks>().as_ref() else { return 0 };
        for (module, groups) in [(nvtx::CORE, core), (nvtx::CORE2, core2)] {
            let (mut table, mut count) = (std::ptr::null(), 0 as c_uint);
            if (callbacks.get_module)(module, &mut table, &mut count) == 0 || table.is_null() {
                continue;
            }
            for (id, &function) in groups.iter().flat_map(|&(first, functions)| (first..).zip(functions)) {
                if id < count as usize
                    && let Some(slot) = (*table.add(id)).as_mut()
                {
                    *slot = function;
                }
            }
        }
    }
    1
}
