//! One thread's part in a recording: its open ranges, and which ranges are kept.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Event;
use super::session::{Fate, Session, lock};
use super::stream::{Draft, Stream};
use crate::Kind;
use crate::clock::{read_both, wall_nanos};
use crate::spool::{Activity, MAX_DEPTH, MAX_SYMBOL_BYTES, Quota, Status, Tag};

/// A thread takes this much of the recording's allowance at a time, so that threads seldom share a write.
/// It takes less when little is left, since a process that is killed never gives the rest back.
const ALLOWANCE_STEP: u64 = 32;

struct Frame {
    domain: u32,
    depth: i32,
    fate: Fate,
    /// Whether ranges inside it are kept from being occurrences of the window's range.
    hides: bool,
}

pub struct Log {
    session: Arc<Session>,
    /// Made for the first record.
    stream: Option<Stream>,
    has_failed: bool,
    stack: Vec<Frame>,
    /// Open ranges beyond the stack.
    too_deep: u64,
    /// By [`Quota`].
    allowances: [u64; 3],
    /// The number of each name that an activity has had.
    names: HashMap<Vec<u8>, u32>,
}

impl Log {
    pub fn new(session: Arc<Session>) -> Log {
        let (stack, allowances, names) = Default::default();
        Log { session, stream: None, has_failed: false, stack, too_deep: 0, allowances, names }
    }

    pub fn is_of(&self, session: &Arc<Session>) -> bool {
        Arc::ptr_eq(&self.session, session)
    }

    #[inline]
    pub fn push(&mut self, domain: u32, event: &Event) -> i32 {
        if self.stack.len() == MAX_DEPTH {
            self.too_deep += 1;
            self.count_dropped(Quota::Ranges, self.session.is_open().into());
            return -1;
        }
        let mut draft = Draft { kind: event.kind as u8, ..Draft::new(Tag::Push, domain, event.name.get()) };
        let counts;
        if Kind::has_details(draft.kind) {
            counts = counts_of(event);
            draft.extra[0] = &counts;
        }
        draft.extra[1] = event.label.get();
        let fate = self.begin(draft);
        if fate.is_recorded && draft.kind == Kind::Driver as u8 {
            self.session.note_call(domain);
        }
        let hides = fate.is_occurrence || event.kind == Kind::Tune as u32 || self.is_hidden();
        let depth = self.stack.iter().rfind(|frame| frame.domain == domain).map_or(0, |frame| frame.depth + 1);
        self.stack.push(Frame { domain, depth, fate, hides });
        depth
    }

    #[inline]
    pub fn pop(&mut self, domain: u32) -> i32 {
        if self.too_deep > 0 {
            self.too_deep -= 1;
            return -1;
        }
        let Some(index) = self.stack.iter().rposition(|frame| frame.domain == domain) else { return -1 };
        let Frame { depth, fate, .. } = self.stack[index];
        // Nearly always it is the last, and then even an empty move would cost a call.
        if index + 1 == self.stack.len() {
            self.stack.truncate(index)
        } else {
            _ = self.stack.remove(index)
        }
        self.finish(fate, Draft::new(Tag::Pop, domain, b""));
        depth
    }

    pub fn start(&mut self, event: &Event, id: u64) {
        let extra = [&id.to_le_bytes(), event.label.get()];
        let fate = self.begin(Draft { extra, kind: event.kind as u8, ..Draft::new(Tag::Start, 0, event.name.get()) });
        if fate.is_recorded || fate.is_counted {
            lock(&self.session.started).insert(id, fate);
        }
    }

    pub fn end(&mut self, id: u64) {
        let fate = lock(&self.session.started).remove(&id).unwrap_or_default();
        self.finish(fate, Draft { extra: [&id.to_le_bytes(), &[]], ..Draft::new(Tag::End, 0, b"") });
    }

    pub fn mark(&mut self, event: &Event) {
        self.record(Draft { extra: [event.label.get(), &[]], ..Draft::new(Tag::Mark, 0, event.name.get()) });
    }

    pub fn name_thread(&mut self, thread: u32, name: &[u8]) {
        // It is written outside the window too, and takes from the allowance so that renaming cannot fill the disk.
        if self.take_allowance(Quota::Ranges) {
            self.write(Draft::new(Tag::ThreadName, thread, name));
        }
    }

    pub fn set_capturing(&mut self, is_on: bool) {
        if self.session.set_capturing(is_on) {
            self.restart();
        }
    }

    pub fn wants(&self, quota: Quota) -> bool {
        self.session.spool.header().wants(quota)
    }

    pub fn status(&mut self, status: Status, number: u32, text: &str) {
        self.write(Draft { kind: status as u8, ..Draft::new(Tag::Status, number, text.as_bytes()) });
    }

    pub fn compare_clocks(&mut self) {
        let clock = self.session.spool.header().clock;
        let (wall, ticks) = read_both(wall_nanos, || clock.now());
        self.write(Draft { extra: [&wall.to_le_bytes(), &ticks.to_le_bytes()], ..Draft::new(Tag::Clocks, 0, b"") });
    }

    pub fn may_have_launched(&self, correlation: u32) -> bool {
        self.session.may_have_launched(correlation)
    }

    pub fn activity(&mut self, kind: Kind, correlation: u32, name: &[u8], activity: &Activity) {
        if !self.take_allowance(Quota::Gpu) {
            return self.count_dropped(Quota::Gpu, 1);
        }
        let name = &name[..name.len().min(MAX_SYMBOL_BYTES)];
        let number = self.names.get(name).copied().unwrap_or_else(|| {
            let number = self.names.len() as u32;
            self.names.insert(name.to_owned(), number);
            self.write(Draft { name, ..Draft::new(Tag::Name, number, b"") });
            number
        });
        let (fields, draft) = (activity.encode(number), Draft::new(Tag::Activity, correlation, b""));
        if !self.write(Draft { kind: kind as u8, extra: [fields.as_flattened(), &[]], ..draft }) {
            self.count_dropped(Quota::Gpu, 1);
        }
    }

    fn count_dropped(&self, quota: Quota, count: u64) {
        self.session.spool.header().budget(quota).dropped.fetch_add(count, Relaxed);
    }

    #[inline(always)]
    fn begin(&mut self, draft: Draft) -> Fate {
        // The other kinds are about a kernel, and have only its name here.
        let is_named = draft.kind <= Kind::Kernel as u8 || draft.kind >= Kind::Launch as u8;
        let may_count = is_named && !self.is_hidden();
        let occurrence = if may_count { self.session.begin_occurrence(draft.name) } else { None };
        if let Some((0, _)) = occurrence {
            self.restart();
        }
        let is_counted = occurrence.is_some_and(|(_, is_counted)| is_counted);
        Fate { is_recorded: self.record(draft), is_occurrence: occurrence.is_some(), is_counted }
    }

    #[inline(always)]
    fn is_hidden(&self) -> bool {
        self.stack.last().is_some_and(|frame| frame.hides)
    }

    #[cold]
    fn restart(&mut self) {
        self.write(Draft::new(Tag::Restart, 0, b""));
    }

    #[inline(always)]
    fn finish(&mut self, fate: Fate, draft: Draft) {
        if fate.is_recorded {
            self.write(draft);
        }
        if fate.is_counted {
            self.session.end_counted_occurrence();
        }
    }

    #[inline(always)]
    fn record(&mut self, draft: Draft) -> bool {
        let quota = Quota::of(draft.kind);
        if !self.session.is_open() || !self.wants(quota) {
            return false;
        }
        let is_written = self.take_allowance(quota) && self.write(draft);
        if !is_written {
            self.count_dropped(quota, 1);
        }
        is_written
    }

    #[inline]
    fn take_allowance(&mut self, quota: Quota) -> bool {
        let allowance = &mut self.allowances[quota as usize];
        if *allowance == 0 {
            let step = |left: u64| (left / 64).clamp(1, ALLOWANCE_STEP);
            let take = |left: u64| left.checked_sub(step(left));
            let shared = &self.session.spool.header().budget(quota).allowance;
            let Ok(left) = shared.fetch_update(Relaxed, Relaxed, take) else { return false };
            *allowance = step(left);
        }
        *allowance -= 1;
        true
    }

    #[inline(always)]
    fn write(&mut self, draft: Draft) -> bool {
        if self.stream.is_none() && !self.has_failed {
            self.stream = self.open_stream().map_err(|error| self.fail(&error)).ok();
        }
        let Some(stream) = &mut self.stream else { return false };
        stream.write(&self.session.spool, draft).map_err(|error| self.fail(&error)).is_ok()
    }

    #[cold]
    fn open_stream(&self) -> io::Result<Stream> {
        let spool = &self.session.spool;
        let spare = lock(&self.session.spare_streams).pop();
        let mut stream = match spare {
            Some(stream) => stream,
            None => {
                let mut stream = Stream::new(spool)?;
                stream.write(spool, Draft::new(Tag::Process, std::process::id(), process_name().as_bytes()))?;
                stream
            }
        };
        // SAFETY: the call takes no arguments. Older C libraries have no function for it.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) } as u32;
        let name = std::fs::read("/proc/thread-self/comm").unwrap_or_default();
        stream.write(spool, Draft::new(Tag::Thread, thread, name.trim_ascii_end()))?;
        Ok(stream)
    }

    /// The thread writes no more, since a lost end would pair every later one with the wrong range.
    #[cold]
    fn fail(&mut self, error: &io::Error) {
        (self.stream, self.has_failed) = (None, true);
        self.session.spool.header().errno.store(error.raw_os_error().unwrap_or(libc::EIO), Relaxed);
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if self.session.is_inherited() {
            return std::mem::forget(self.session.clone());
        }
        for (quota, left) in Quota::ALL.into_iter().zip(self.allowances) {
            self.session.spool.header().budget(quota).allowance.fetch_add(left, Relaxed);
        }
        if self.stream.is_some() && self.write(Draft::new(Tag::ThreadExit, 0, b"")) {
            lock(&self.session.spare_streams).extend(self.stream.take());
        }
    }
}

fn counts_of(event: &Event) -> [u8; 28] {
    let mut counts = [0; 28];
    counts[..12].copy_from_slice(event.grid.map(u32::to_le_bytes).as_flattened());
    counts[12..].copy_from_slice([event.bytes, event.flops].map(u64::to_le_bytes).as_flattened());
    counts
}

/// The rank, the program, and the script if the program looks like an interpreter. Other arguments may be secrets.
fn process_name() -> String {
    let line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let line = String::from_utf8_lossy(&line);
    let mut words = line.split('\0').map(|word| word.rsplit('/').next().unwrap_or(word));
    let program = words.next().unwrap_or_default();
    let script = words.find(|word| word.ends_with(".py")).unwrap_or_default();
    let rank = ["RANK", "PADDLE_TRAINER_ID", "OMPI_COMM_WORLD_RANK"].iter().find_map(|name| std::env::var(name).ok());
    let rank = rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    format!("{rank}{program} {script}").trim_end().to_owned()
}
