//! Writes ranges to the spools that the environment names.
//!
//! One copy of this crate records for its whole process. Other copies reach it through [`Recorder`], and other
//! libraries through NVTX (`injection`), so all of a thread's ranges are on one stack.

pub mod collect;
mod injection;
mod log;
mod session;
mod stream;

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::library::Library;
use crate::{Details, Kind, clock, spool};
use log::Log;
pub use session::refresh;

/// Saved models carry copies of earlier releases, which call this table. It and [`Event`] can never change.
#[repr(C)]
pub struct Recorder {
    pub push: extern "C" fn(&Event) -> i32,
    pub pop: extern "C" fn() -> i32,
    pub start: extern "C" fn(&Event, id: u64),
    pub end: extern "C" fn(id: u64),
    pub mark: extern "C" fn(&Event),
}

#[repr(C)]
pub struct Event<'a> {
    kind: u32,
    grid: [u32; 3],
    bytes: u64,
    flops: u64,
    name: Text<'a>,
    /// The NVTX domain of a user's range, and the config of any other.
    label: Text<'a>,
}

#[repr(C)]
struct Text<'a>(*const u8, usize, PhantomData<&'a [u8]>);

impl<'a> Text<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Text(bytes.as_ptr(), bytes.len(), PhantomData)
    }

    fn get(&self) -> &'a [u8] {
        // SAFETY: it was made from a slice of this lifetime.
        spool::cut(unsafe { std::slice::from_raw_parts(self.0, self.1) })
    }
}

impl<'a> Event<'a> {
    pub fn new(kind: Kind, name: &'a str, &Details { grid, bytes, flops, config }: &Details<'a>) -> Self {
        let (name, label) = (Text::new(name.as_bytes()), Text::new(config.as_bytes()));
        Event { kind: kind as u32, grid, bytes, flops, name, label }
    }

    pub fn named(name: &'a str) -> Self {
        Event::in_domain(b"", name.as_bytes())
    }

    fn in_domain(domain: &'a [u8], name: &'a [u8]) -> Self {
        let (name, label) = (Text::new(name), Text::new(domain));
        Event { kind: Kind::User as u32, grid: [0; 3], bytes: 0, flops: 0, name, label }
    }
}

static OWN: Recorder = Recorder { push, pop, start, end, mark };

#[unsafe(no_mangle)]
extern "C" fn _oarlock_recorder_1() -> &'static Recorder {
    &OWN
}

pub fn of(library: &Library) -> Option<&'static Recorder> {
    // SAFETY: it is the function above.
    unsafe { library.get::<extern "C" fn() -> &'static Recorder>(c"_oarlock_recorder_1") }.map(|get| get())
}

/// The recorder in the library that the environment names, or this copy's if it names none.
pub fn find() -> Option<&'static Recorder> {
    std::env::var_os("_OARLOCK_RECORDER").map_or(Some(&OWN), |path| of(&Library::load(path)?))
}

/// Follows the clock, so that copies, and processes that share an id, need not agree on a counter.
pub fn new_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = clock::monotonic_nanos();
    let next = |last: u64| now.max(last + 1);
    next(LAST.update(Relaxed, Relaxed, next))
}

struct Thread {
    generation: u64,
    /// One for each recording, of which there are several only if one was begun inside another.
    logs: Vec<Log>,
}

impl Thread {
    const fn new() -> Thread {
        Thread { generation: 0, logs: Vec::new() }
    }

    #[inline]
    fn logs(&mut self) -> &mut [Log] {
        let generation = session::GENERATION.load(Acquire);
        if self.generation != generation {
            self.catch_up(generation);
        }
        &mut self.logs
    }

    #[cold]
    fn catch_up(&mut self, generation: u64) {
        let mut old = std::mem::take(&mut self.logs);
        for session in session::all() {
            let kept = old.iter().position(|log| log.is_of(&session));
            self.logs.push(kept.map_or_else(|| Log::new(session), |index| old.swap_remove(index)));
        }
        self.generation = generation;
    }
}

/// Returns the greatest result, or -1. It does nothing while the thread is ending, or is already in here.
#[inline]
fn each_log(write: impl Fn(&mut Log) -> i32) -> i32 {
    thread_local! {
        static THREAD: RefCell<Thread> = const { RefCell::new(Thread::new()) };
    }
    let in_thread = |thread: &RefCell<Thread>| thread.try_borrow_mut().ok()?.logs().iter_mut().map(write).max();
    THREAD.try_with(in_thread).ok().flatten().unwrap_or(-1)
}

fn tell_each_log(write: impl Fn(&mut Log)) {
    each_log(|log| {
        write(log);
        0
    });
}

extern "C" fn push(event: &Event) -> i32 {
    each_log(|log| log.push(0, event))
}

extern "C" fn pop() -> i32 {
    each_log(|log| log.pop(0))
}

extern "C" fn start(event: &Event, id: u64) {
    tell_each_log(|log| log.start(event, id));
}

extern "C" fn end(id: u64) {
    tell_each_log(|log| log.end(id));
}

extern "C" fn mark(event: &Event) {
    tell_each_log(|log| log.mark(event));
}
