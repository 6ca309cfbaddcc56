//! What `crates/recorder` writes beside the ranges: the frameworks' operators and the work of GPUs.
//!
//! These calls reach this copy's recorder, which in that library is the process's.

use std::sync::Mutex;

use super::log::Log;
use super::session::lock;
use super::{Event, Thread, each_log, tell_each_log};
use crate::Kind;
pub use crate::clock::{read_both, wall_nanos};
use crate::listeners::Listeners;
use crate::ranges::{pop_from_tools, push_to_tools};
use crate::spool::{Activity, Quota, Status};

/// Whether any recording of this process has a use for these.
pub fn is_wanted(quota: Quota) -> bool {
    each_log(|log| log.wants(quota).into()) > 0
}

/// Begins a range that only [`pop`] with the same key ends, so it may cross others. The key must not be 0.
#[inline]
pub fn push(kind: Kind, key: u32, name: &[u8]) {
    let event = Event { kind: kind as u32, ..Event::in_domain(b"", name) };
    each_log(|log| log.push(key, &event));
}

#[inline]
pub fn pop(key: u32) {
    each_log(|log| log.pop(key));
}

/// Begins a range that any thread may [`end`].
pub fn start(kind: Kind, id: u64, name: &[u8]) {
    super::start(&Event { kind: kind as u32, ..Event::in_domain(b"", name) }, id);
}

pub fn end(id: u64) {
    super::end(id);
}

/// Tells NVTX and ROCTX tools other than the recorder.
pub fn push_to_other_tools(name: &[u8]) {
    if let Some(tools) = Listeners::of_user_ranges().tools() {
        push_to_tools(tools, Kind::User, &String::from_utf8_lossy(name), "");
    }
}

pub fn pop_from_other_tools() {
    Listeners::of_user_ranges().tools().map(pop_from_tools);
}

/// For `nvprof_start`, `nvprof_stop` and their like.
pub fn set_capturing(is_on: bool) {
    tell_each_log(|log| log.set_capturing(is_on));
}

/// Adds a sentence to the report.
pub fn note(text: &str) {
    tell_each_log(|log| log.status(Status::Note, 0, text));
}

/// Writes what a vendor's library reports. That may be at exit, when a thread's own variables are gone.
pub struct GpuWriter<'a>(Vec<&'a mut Log>);

impl GpuWriter<'_> {
    pub fn with(write: impl FnOnce(&mut GpuWriter)) {
        static SHARED: Mutex<Thread> = Mutex::new(Thread::new());
        write(&mut GpuWriter(lock(&SHARED).logs().iter_mut().filter(|log| log.wants(Quota::Gpu)).collect()));
    }

    pub fn status(&mut self, status: Status) {
        for log in &mut self.0 {
            log.compare_clocks();
            log.status(status, 0, "");
        }
    }

    pub fn note(&mut self, text: &str) {
        self.0.iter_mut().for_each(|log| log.status(Status::Note, 0, text));
    }

    pub fn lost(&mut self, count: u64) {
        let count = count.try_into().unwrap_or(u32::MAX);
        self.0.iter_mut().filter(|_| count > 0).for_each(|log| log.status(Status::Lost, count, ""));
    }

    /// Each comes with its kind, its correlation id and its name.
    pub fn activities(&mut self, activities: &[(Kind, u32, &[u8], Activity)]) {
        for log in &mut self.0 {
            let (mut written, mut unfinished) = (0, 0);
            for &(kind, correlation, name, ref activity) in activities {
                if !log.may_have_launched(correlation) {
                    continue;
                }
                if activity.start == 0 || activity.end < activity.start {
                    unfinished += 1;
                } else {
                    log.activity(kind, correlation, name, activity);
                    written += 1;
                }
            }
            if written > 0 {
                log.compare_clocks();
            }
            if unfinished > 0 {
                log.status(Status::Lost, unfinished, "");
            }
        }
    }
}
