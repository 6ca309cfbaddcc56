//! The calls that make ranges, and their way to each listener.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::marker::PhantomData;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::listeners::{Listeners, Tools};
use crate::recorder::{self, Event};
use crate::{Details, Kind};

thread_local! {
    /// The depth is counted here too, since there may be no listener, or one that does not count. With two counters,
    /// neither call waits for the other's store.
    static PUSHES_AND_POPS: [Cell<u32>; 2] = const { [Cell::new(0), Cell::new(0)] };
}

/// Begins a range inside this thread's current one. Returns its depth, from 0.
#[inline]
pub fn range_push(name: &str) -> i32 {
    let depth = PUSHES_AND_POPS
        .with(|[pushes, pops]| pushes.replace(pushes.get().wrapping_add(1)).wrapping_sub(pops.get()) as i32);
    match Listeners::of_user_ranges() {
        Listeners::NONE => depth,
        listeners => depth.max(push_named(listeners, name)),
    }
}

/// Ends this thread's innermost range. Returns its depth, or -1 if there is none.
#[inline]
pub fn range_pop() -> i32 {
    let depth = PUSHES_AND_POPS.with(|[pushes, pops]| {
        if pushes == pops {
            std::hint::cold_path();
            return -1;
        }
        pops.set(pops.get().wrapping_add(1));
        pushes.get().wrapping_sub(pops.get()) as i32
    });
    match Listeners::of_user_ranges() {
        Listeners::NONE => depth,
        listeners => depth.max(pop(listeners)),
    }
}

/// Begins a range that ends when the result is dropped.
#[inline]
pub fn range(name: &str) -> Range {
    range_push(name);
    Range(Ending::Pop, PhantomData)
}

/// Begins one of Oarlock's own ranges, about the op or kernel `subject`. `details` is called only if someone listens.
#[inline]
pub fn span<'a>(kind: Kind, subject: &str, details: impl FnOnce() -> Details<'a>) -> Range {
    let mut listeners = Listeners::of_our_ranges();
    if kind == Kind::Work {
        listeners = listeners.without_tools();
    }
    if listeners != Listeners::NONE {
        push(listeners, kind, subject, &details());
    }
    Range(Ending::Tell(listeners), PhantomData)
}

/// An open range, which belongs to its thread.
#[must_use = "the range ends when this is dropped"]
pub struct Range(Ending, PhantomData<*const ()>);

enum Ending {
    Pop,
    Tell(Listeners),
}

impl Drop for Range {
    #[inline]
    fn drop(&mut self) {
        match self.0 {
            Ending::Pop => _ = range_pop(),
            Ending::Tell(Listeners::NONE) => {}
            Ending::Tell(listeners) => _ = pop(listeners),
        }
    }
}

/// Begins a range that need not nest, and that any thread may end. Returns its id.
pub fn range_start(name: &str) -> u64 {
    let listeners = Listeners::of_user_ranges();
    // A tool's own id is passed on, so that other libraries can end the range too.
    let id = listeners.tools().and_then(|Tools { nvtx, roctx }| {
        let name = terminated(name.to_owned());
        let ids = (nvtx.as_ref().and_then(|tool| tool.start(&name)), roctx.as_ref().map(|tool| tool.start(&name)));
        if let (Some(nvtx_id), Some(roctx_id)) = ids {
            roctx_ids().insert(nvtx_id, roctx_id);
        }
        ids.0.or(ids.1)
    });
    let id = id.unwrap_or_else(recorder::new_id);
    if let Some(recorder) = listeners.recorder() {
        (recorder.start)(&Event::named(name), id);
    }
    id
}

/// Ends the range that [`range_start`] returned this id for.
pub fn range_end(id: u64) {
    let listeners = Listeners::of_user_ranges();
    if let Some(recorder) = listeners.recorder() {
        (recorder.end)(id);
    }
    if let Some(Tools { nvtx, roctx }) = listeners.tools() {
        if let Some(tool) = nvtx {
            tool.end(id);
        }
        if let Some(tool) = roctx {
            tool.end(roctx_ids().remove(&id).unwrap_or(id));
        }
    }
}

/// Notes an instant.
pub fn mark(name: &str) {
    let listeners = Listeners::of_user_ranges();
    if let Some(Tools { nvtx, roctx }) = listeners.tools() {
        let name = terminated(name.to_owned());
        nvtx.iter().for_each(|tool| tool.mark(&name));
        roctx.iter().for_each(|tool| tool.mark(&name));
    }
    if let Some(recorder) = listeners.recorder() {
        (recorder.mark)(&Event::named(name));
    }
}

fn push_named(listeners: Listeners, name: &str) -> i32 {
    push(listeners, Kind::User, name, &Details::default())
}

/// Returns the greatest depth that a listener tells, which counts other libraries' ranges too; or else -1.
#[inline]
fn push(listeners: Listeners, kind: Kind, subject: &str, details: &Details) -> i32 {
    let depth = listeners.tools().map_or(-1, |tools| push_to_tools(tools, kind, subject, details.config));
    listeners.recorder().map_or(depth, |recorder| depth.max((recorder.push)(&Event::new(kind, subject, details))))
}

#[inline(never)]
pub(crate) fn push_to_tools(Tools { nvtx, roctx }: &Tools, kind: Kind, subject: &str, config: &str) -> i32 {
    // Those tools show a GPU's own times beside the range.
    let title = if kind == Kind::Launch { subject.to_owned() } else { kind.title(subject) };
    let name = terminated(if kind == Kind::Trial { format!("{title}: {config}") } else { title });
    let depth = nvtx.as_ref().and_then(|tool| tool.push(&name)).unwrap_or(-1);
    depth.max(roctx.as_ref().map_or(-1, |tool| tool.push(&name)))
}

fn pop(listeners: Listeners) -> i32 {
    let depth = listeners.recorder().map_or(-1, |recorder| (recorder.pop)());
    listeners.tools().map_or(depth, |tools| depth.max(pop_from_tools(tools)))
}

#[inline(never)]
pub(crate) fn pop_from_tools(Tools { nvtx, roctx }: &Tools) -> i32 {
    let depth = nvtx.as_ref().and_then(|tool| tool.pop()).unwrap_or(-1);
    depth.max(roctx.as_ref().map_or(-1, |tool| tool.pop()))
}

fn terminated(name: String) -> CString {
    CString::new(if name.contains('\0') { name.replace('\0', "\u{fffd}") } else { name }).unwrap_or_default()
}

/// By NVTX's id, while both kinds of tool listen.
fn roctx_ids() -> MutexGuard<'static, BTreeMap<u64, u64>> {
    static IDS: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
    IDS.lock().unwrap_or_else(PoisonError::into_inner)
}
