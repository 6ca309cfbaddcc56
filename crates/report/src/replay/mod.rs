//! Reads a spool, and pairs its records into ranges.

mod activities;
mod notes;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use oarlock_trace::Kind;
use oarlock_trace::spool::{self, Activity, CHUNK_BYTES, Header, Record, Spool, Status, Tag};
use rustc_hash::FxHashMap;

use crate::symbols::demangle;
use crate::trace::{Builder, Call, Label, Span, Thread, Trace};
use activities::Activities;

const UNFLUSHED: &str = "A process that used a GPU did not exit normally in time, so its last kernels may be missing.";
const UNTIMED: &str = "No GPU times were recorded. A launch row shows only the time to queue a kernel.";

pub fn read(path: &Path) -> io::Result<Trace> {
    let (spool, mut file, mut chunk) = (Spool::open(path)?, File::open(path)?, vec![]);
    let offsets = (0..file.metadata()?.len()).step_by(CHUNK_BYTES).skip(1);
    let mut load = |offset, chunk: &mut Vec<u8>| {
        chunk.clear();
        file.seek(SeekFrom::Start(offset))?;
        (&mut file).take(CHUNK_BYTES as u64).read_to_end(chunk)
    };
    // A mapped chunk comes before its copies, and is to be trusted over one that was cut short by a death.
    // Each is known by its offset and the bytes of its records.
    let mut streams: BTreeMap<u64, BTreeMap<u64, (u64, usize)>> = BTreeMap::new();
    // The mapped ones are kept, since a process that lives on may write over them.
    let mut mapped = FxHashMap::default();
    for offset in offsets {
        load(offset, &mut chunk)?;
        let Some((stream, sequence, records)) = spool::parse_chunk(&chunk) else { continue };
        let known = streams.entry(stream).or_default().entry(sequence).or_default();
        if records.len() > known.1 {
            *known = (offset, records.len());
        }
        if offset / CHUNK_BYTES as u64 == stream {
            mapped.insert(offset, chunk.clone());
        }
    }
    let mut replay = Replay::default();
    for chunks in streams.into_values() {
        for (offset, _) in chunks.into_values().filter(|&(_, bytes)| bytes > 0) {
            match mapped.remove(&offset) {
                Some(kept) => chunk = kept,
                None => _ = load(offset, &mut chunk)?,
            }
            let (.., mut records) = spool::parse_chunk(&chunk).unwrap_or_default();
            std::iter::from_fn(|| Record::parse(&mut records)).for_each(|record| _ = replay.add(record));
        }
        replay.unfinished.extend(replay.stack.drain(..).map(|(_, index)| (replay.thread, index)));
    }
    Ok(replay.finish(spool.header()))
}

#[derive(Default)]
struct Replay {
    builder: Builder,
    /// By the bytes of a record that make a label, which `key` holds for the last one.
    labels: FxHashMap<Vec<u8>, u32>,
    key: Vec<u8>,
    thread: Thread,
    /// The thread's open ranges: each one's domain, and place among its track's nested ones.
    stack: Vec<(u32, usize)>,
    unfinished: Vec<(Thread, usize)>,
    /// Ranges with ids: the thread, id and place among the free ones; and the process, id and time of each end.
    starts: Vec<(Thread, u64, usize)>,
    ends: Vec<(u32, u64, u64)>,
    names: Vec<(u64, Thread, String)>,
    restarts: FxHashMap<u32, u64>,
    last_time: u64,
    /// By process.
    activities: BTreeMap<u32, Activities>,
    /// The names of the stream's activities, by number.
    symbols: FxHashMap<u32, String>,
    notes: BTreeSet<String>,
    lost: u64,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Replay {
    /// Passes over a record that makes no sense.
    fn add(&mut self, record: Record) -> Option<()> {
        let Record { tag, number, time, name, extra, .. } = record;
        let id = extra.split_first_chunk().map(|(id, domain)| (u64::from_le_bytes(*id), domain));
        self.last_time = self.last_time.max(time);
        match tag {
            Tag::Process => {
                self.thread.0 = number;
                self.builder.trace.processes.insert(number, text(name));
            }
            Tag::Thread => {
                self.thread.1 = number;
                self.builder.track(self.thread).name = text(name);
            }
            Tag::ThreadName => self.names.push((time, (self.thread.0, number), text(name))),
            Tag::ThreadExit => {
                while let Some((_, index)) = self.stack.pop() {
                    self.cut_off(self.thread, false, index, time);
                }
            }
            Tag::Push => {
                let span = self.span(record)?;
                let nested = &mut self.builder.track(self.thread).nested;
                self.stack.push((number, nested.len()));
                nested.push(span);
                if record.kind == Kind::Driver as u8 {
                    let call = Call { thread: self.thread.1, start: time };
                    self.gpus().calls.insert(number, call);
                }
            }
            Tag::Pop => {
                let (_, index) = self.stack.remove(self.stack.iter().rposition(|&(domain, _)| domain == number)?);
                self.builder.track(self.thread).nested.get_mut(index)?.end = time;
            }
            Tag::Start => {
                let (id, domain) = id?;
                let span = self.span(Record { extra: domain, ..record })?;
                let free = &mut self.builder.track(self.thread).free;
                self.starts.push((self.thread, id, free.len()));
                free.push(span);
            }
            Tag::End => self.ends.push((self.thread.0, id?.0, time)),
            Tag::Mark => {
                let span = self.span(record)?;
                self.builder.track(self.thread).marks.push(span);
            }
            Tag::Restart => _ = self.restarts.insert(self.thread.0, time),
            Tag::Name => _ = self.symbols.insert(number, demangle(&text(name))),
            Tag::Activity => {
                let (activity @ Activity { grid, bytes, .. }, name) = Activity::decode(extra)?;
                let (kind, name) = (*Kind::ALL.get(usize::from(record.kind))?, self.symbols.get(&name)?.clone());
                let label = self.builder.intern(Label { kind, name, grid, bytes, ..Label::default() });
                self.gpus().done.push((activity, number, label));
            }
            Tag::Clocks => {
                let [wall, ticks] = extra.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
                self.gpus().clocks.push((wall, ticks));
            }
            Tag::Status => {
                match [Status::Note, Status::Tracing, Status::Flushed, Status::Lost].get(record.kind as usize)? {
                    Status::Note => _ = self.notes.insert(text(name)),
                    Status::Tracing => self.gpus().last_tracing = time,
                    Status::Flushed => self.gpus().last_flush = time,
                    Status::Lost => self.lost += u64::from(number),
                }
            }
        }
        Some(())
    }

    fn gpus(&mut self) -> &mut Activities {
        self.activities.entry(self.thread.0).or_default()
    }

    fn span(&mut self, record: Record) -> Option<Span> {
        self.key.clear();
        for part in [&[record.kind], &record.name.len().to_le_bytes()[..2], record.name, record.extra] {
            self.key.extend_from_slice(part);
        }
        if let Some(&label) = self.labels.get(&self.key) {
            return Some(Span { start: record.time, end: record.time, label, name: 0 });
        }
        let span = self.builder.span(label_of(record)?, record.time);
        if span.name == 0 {
            self.labels.insert(self.key.clone(), span.label);
        }
        Some(span)
    }

    fn cut_off(&mut self, thread: Thread, is_free: bool, index: usize, end: u64) -> Option<()> {
        let track = self.builder.track(thread);
        let span = *if is_free { track.free.get(index) } else { track.nested.get(index) }?;
        let label = self.builder.intern(Label { is_unfinished: true, ..self.builder.trace.label(&span).clone() });
        let track = self.builder.track(thread);
        (if is_free { &mut track.free } else { &mut track.nested })[index] = Span { end, label, ..span };
        Some(())
    }

    fn finish(mut self, header: &Header) -> Trace {
        let end = header.end.load(Relaxed).max(self.last_time);
        for (thread, index) in std::mem::take(&mut self.unfinished) {
            self.cut_off(thread, false, index, end);
        }
        self.ends.sort_unstable();
        for (thread, id, index) in std::mem::take(&mut self.starts) {
            // An id may be used again once its range has ended.
            let start = self.builder.track(thread).free[index].start;
            let next = self.ends.get(self.ends.partition_point(|&it| it < (thread.0, id, start)));
            match next.filter(|it| (it.0, it.1) == (thread.0, id)) {
                Some(&(.., time)) => self.builder.track(thread).free[index].end = time,
                None => _ = self.cut_off(thread, true, index, end),
            }
        }
        self.names.sort();
        for (_, thread, name) in self.names {
            self.builder.track(thread).name = name;
        }
        let trace = &mut self.builder.trace;
        for ((process, _), track) in &mut trace.tracks {
            let Some(&restart) = self.restarts.get(process) else { continue };
            for spans in [&mut track.nested, &mut track.free, &mut track.marks] {
                spans.retain(|span| span.start >= restart);
            }
        }
        (trace.dropped, trace.notes) =
            (notes::dropped(header).into_iter().fold(0, u64::saturating_add), notes::of(header));
        for (process, activities) in self.activities {
            if activities.last_flush < activities.last_tracing && !activities.calls.is_empty() {
                self.notes.insert(UNFLUSHED.into());
            }
            activities.add_to(&mut self.builder, process, self.restarts.get(&process).copied().unwrap_or(0), header);
        }
        let mut trace = self.builder.finish(|ticks| header.clock.nanos(ticks));
        trace.describe_our_kernels();
        trace.notes.extend(self.notes);
        if self.lost > 0 {
            trace.notes.push(format!(
                "{} kernels and copies have no time: they had not ended when the recording did, or the vendor's \
                 library dropped them. Synchronise before the end.",
                self.lost
            ));
        }
        if trace.streams.is_empty() && trace.labels.iter().any(|label| label.kind == Kind::Launch) {
            trace.notes.push(UNTIMED.into());
        }
        trace
    }
}

fn label_of(record: Record) -> Option<Label> {
    let kind = Kind::ALL.get(usize::from(record.kind)).copied()?;
    let name = kind.title(&text(record.name));

    let mut label = Label { kind, name, ..Label::default() };
    if !Kind::has_details(record.kind) {
        label.domain = text(record.extra);
    } else {
        let (counts, config) = record.extra.split_first_chunk::<28>()?;
        let (grid, totals) = (counts[..12].as_chunks().0, counts[12..].as_chunks().0);
        label.grid = [0, 1, 2].map(|axis| u32::from_le_bytes(grid[axis]));
        [label.bytes, label.flops] = [0, 1].map(|index| u64::from_le_bytes(totals[index]));
        label.config = text(config);
    }
    Some(label)
}
