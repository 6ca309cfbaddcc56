//! Reads a spool, and pairs its records into ranges.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use oarlock_trace::Kind;
use oarlock_trace::spool::{self, CHUNK_BYTES, Header, Record, Spool, Tag};
use rustc_hash::FxHashMap;

use crate::trace::{Builder, Label, Span, Trace};

pub fn read(path: &Path) -> io::Result<Trace> {
    let spool = Spool::open(path)?;
    let bytes = std::fs::read(path)?;
    // A mapped chunk comes before its copies, and is to be trusted over one that was cut short by a death.
    let mut streams: BTreeMap<u64, BTreeMap<u64, &[u8]>> = BTreeMap::new();
    for (stream, sequence, records) in bytes.chunks(CHUNK_BYTES).skip(1).filter_map(spool::parse_chunk) {
        let known = streams.entry(stream).or_default().entry(sequence).or_default();
        if records.len() > known.len() {
            *known = records;
        }
    }
    let mut replay = Replay::default();
    for chunks in streams.into_values() {
        for mut records in chunks.into_values() {
            std::iter::from_fn(|| Record::parse(&mut records)).for_each(|record| _ = replay.add(record));
        }
        replay.unfinished.extend(replay.stack.drain(..).map(|(_, index)| (replay.thread, index)));
    }
    Ok(replay.finish(spool.header()))
}

/// A process's id and a thread's.
type Thread = (u32, u32);

#[derive(Default)]
struct Replay<'a> {
    builder: Builder,
    labels: FxHashMap<(u8, &'a [u8], &'a [u8]), u32>,
    thread: Thread,
    /// The thread's open ranges: each one's domain, and place among its track's nested ones.
    stack: Vec<(u32, usize)>,
    unfinished: Vec<(Thread, usize)>,
    /// Ranges with ids: the thread, id and place among the free ones; and the ends, by process and id.
    starts: Vec<(Thread, u64, usize)>,
    ends: FxHashMap<(u32, u64), u64>,
    names: Vec<(u64, Thread, String)>,
    restarts: FxHashMap<u32, u64>,
    last_time: u64,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl<'a> Replay<'a> {
    /// Passes over a record that makes no sense.
    fn add(&mut self, record: Record<'a>) -> Option<()> {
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
            Tag::End => _ = self.ends.insert((self.thread.0, id?.0), time),
            Tag::Mark => {
                let span = self.span(record)?;
                self.builder.track(self.thread).marks.push(span);
            }
            Tag::Restart => _ = self.restarts.insert(self.thread.0, time),
        }
        Some(())
    }

    fn span(&mut self, record: Record<'a>) -> Option<Span> {
        let key = (record.kind, record.name, record.extra);
        if !self.labels.contains_key(&key) {
            self.labels.insert(key, self.builder.intern(label_of(record)?));
        }
        Some(Span { start: record.time, end: record.time, label: self.labels[&key] })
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
        for (thread, id, index) in std::mem::take(&mut self.starts) {
            match self.ends.get(&(thread.0, id)) {
                Some(&time) => self.builder.track(thread).free[index].end = time,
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
        (trace.dropped, trace.notes) = (header.dropped.load(Relaxed), notes(header));
        self.builder.finish(|ticks| header.clock.nanos(ticks))
    }
}

fn label_of(record: Record) -> Option<Label> {
    let kind = Kind::ALL.get(usize::from(record.kind)).copied()?;
    let name = kind.title(&text(record.name));

    let mut label = Label { kind, name, ..Label::default() };
    if kind == Kind::User {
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

fn notes(header: &Header) -> Vec<String> {
    let mut notes = vec![];
    match (header.errno.load(Relaxed), header.dropped.load(Relaxed)) {
        (0, 0) => {}
        (0, dropped) => notes.push(format!(
            "{dropped} ranges and marks were dropped, for coming after the most that are kept or for nesting \
             {} deep. Record a window, or raise the limit.",
            spool::MAX_DEPTH
        )),
        (errno, dropped) => notes.push(format!(
            "{dropped} ranges and marks were dropped, and some ends may be missing, because the recording could \
             not be written: {}.",
            io::Error::from_raw_os_error(errno)
        )),
    }
    if let Some(spool::Window { pattern, skip, .. }) = header.window() {
        match header.occurrences.load(Relaxed) {
            0 => notes.push(format!("The window never opened: no range matched \"{pattern}\". * stands for any text.")),
            seen if seen <= skip => notes.push(format!(
                "The window never opened: \"{pattern}\" occurred {seen} times, and {skip} were to be skipped."
            )),
            _ => {}
        }
    }
    notes
}
