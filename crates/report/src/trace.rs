//! A finished recording.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use oarlock_trace::Kind;
use rustc_hash::FxHashMap;

use crate::names::{Arena, patterns};

/// How many names of each of [`patterns`] get labels of their own. Later ones share the pattern's.
const MOST_LABELS: [usize; 3] = [256, 4096, 32768];

/// A process's id and a thread's.
pub type Thread = (u32, u32);

/// All that is known of a range but its place. Zero or empty stands for unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Label {
    pub kind: Kind,
    pub name: String,
    pub domain: String,
    pub config: String,
    pub grid: [u32; 3],
    pub bytes: u64,
    pub flops: u64,
    /// Whether it was still open when its thread or the recording ended.
    pub is_unfinished: bool,
    /// Whether the name stands for many, and each range has its own.
    pub is_pattern: bool,
}

/// Times are nanoseconds from the trace's first event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    /// An index into [`Trace::labels`].
    pub label: u32,
    /// Its number in [`Trace::names`], or 0 if it has the label's name.
    pub name: u32,
}

impl Span {
    pub fn nanos(&self) -> u64 {
        self.end - self.start
    }
}

/// One thread. Each list is in order of start, with a range ahead of those inside it.
#[derive(Debug, Default, PartialEq)]
pub struct Track {
    pub name: String,
    pub nested: Vec<Span>,
    /// Ranges that began here and need not nest.
    pub free: Vec<Span>,
    pub marks: Vec<Span>,
}

impl Track {
    /// The nested ranges, each with how many others it is inside.
    pub fn with_depths(&self) -> impl Iterator<Item = (usize, &Span)> {
        let mut ends: Vec<u64> = vec![];
        self.nested.iter().map(move |span| {
            while ends.pop_if(|end| *end <= span.start).is_some() {}
            ends.push(span.end);
            (ends.len() - 1, span)
        })
    }

    /// Ranges of different NVTX domains may cross, and then the later one is set free.
    fn sort(&mut self) {
        self.nested.sort_by_key(|span| (span.start, Reverse(span.end)));
        let mut ends: Vec<u64> = vec![];
        self.free.extend(self.nested.extract_if(.., |span| {
            while ends.pop_if(|end| *end <= span.start).is_some() {}
            let crosses = ends.last().is_some_and(|&end| end < span.end);
            ends.extend((!crosses).then_some(span.end));
            crosses
        }));
        self.free.sort_by_key(|span| (span.start, Reverse(span.end)));
        self.marks.sort_by_key(|mark| mark.start);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stream {
    pub process: u32,
    pub device: u32,
    pub stream: u32,
}

impl Stream {
    pub fn title(&self) -> String {
        format!("GPU {} stream {}", self.device, self.stream)
    }
}

/// A call of a GPU's driver: its thread, and the start of its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub thread: u32,
    pub start: u64,
}

/// A kernel or a copy on a GPU.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub span: Span,
    pub call: Option<Call>,
}

/// Gives each span a lane in which it overlaps no other: the first that is free. They must come in order of start.
#[derive(Default)]
pub struct Lanes {
    busy: BinaryHeap<Reverse<(u64, usize)>>,
    free: BinaryHeap<Reverse<usize>>,
}

impl Lanes {
    pub fn place(&mut self, span: &Span) -> usize {
        while self.busy.peek().is_some_and(|Reverse((end, _))| *end <= span.start) {
            self.free.extend(self.busy.pop().map(|Reverse((_, lane))| Reverse(lane)));
        }
        let lane = self.free.pop().map_or(self.busy.len(), |Reverse(lane)| lane);
        self.busy.push(Reverse((span.end, lane)));
        lane
    }
}

#[derive(Debug, Default)]
pub struct Trace {
    pub(crate) labels: Vec<Label>,
    pub(crate) names: Arena,
    pub(crate) processes: BTreeMap<u32, String>,
    pub(crate) tracks: BTreeMap<Thread, Track>,
    /// Each in order of start. Kernels of one stream overlap if they were launched to, or are parts of a graph.
    pub(crate) streams: BTreeMap<Stream, Vec<Work>>,
    pub(crate) dropped: u64,
    /// What the reader should know, such as why something is missing.
    pub(crate) notes: Vec<String>,
}

impl Trace {
    pub(crate) fn label(&self, span: &Span) -> &Label {
        &self.labels[span.label as usize]
    }

    pub(crate) fn name(&self, span: &Span) -> &str {
        self.names.get(span.name).unwrap_or(&self.label(span).name)
    }

    /// Each with its process.
    pub(crate) fn works(&self) -> impl Iterator<Item = (u32, &Work)> {
        self.streams.iter().flat_map(|(stream, works)| works.iter().map(|work| (stream.process, work)))
    }
}

/// A trace while its events are being gathered, in any order and by any clock.
#[derive(Default)]
pub struct Builder {
    pub trace: Trace,
    known: FxHashMap<Label, u32>,
    /// How many labels have a name of each pattern, at each of its three widths.
    counts: [FxHashMap<String, usize>; 3],
}

impl Builder {
    /// A range that ends where it starts.
    pub fn span(&mut self, label: Label, start: u64) -> Span {
        let span = |label, name| Span { start, end: start, label, name };
        if let Some(&known) = self.known.get(&label) {
            return span(known, 0);
        }
        if matches!(label.kind, Kind::User | Kind::Operator) {
            let patterns = patterns(&label.name);
            let is_full = |&at: &usize| self.counts[at].get(&patterns[at]) >= Some(&MOST_LABELS[at]);
            // Names with no first word share only the widest pattern.
            if let Some(at) = (0..3).filter(|&at| at != 1 || patterns[1] != patterns[2]).find(is_full) {
                let name = self.trace.names.add(&label.name);
                return span(self.intern(Label { name: patterns[at].clone(), is_pattern: true, ..label }), name);
            }
            for (counts, pattern) in self.counts.iter_mut().zip(patterns) {
                *counts.entry(pattern).or_default() += 1;
            }
        }
        span(self.intern(label), 0)
    }

    pub fn intern(&mut self, label: Label) -> u32 {
        *self.known.entry(label).or_insert_with_key(|label| {
            self.trace.labels.push(label.clone());
            self.trace.labels.len() as u32 - 1
        })
    }

    pub fn track(&mut self, thread: Thread) -> &mut Track {
        self.trace.tracks.entry(thread).or_default()
    }

    /// `nanos` converts a difference of two times.
    pub fn finish(self, nanos: impl Fn(u64) -> u64) -> Trace {
        let mut trace = self.trace;
        trace.tracks.retain(|_, track| track.nested.len() + track.free.len() + track.marks.len() > 0);
        let used = trace.tracks.keys().map(|thread| thread.0).chain(trace.streams.keys().map(|stream| stream.process));
        let used: BTreeSet<u32> = used.collect();
        trace.processes.retain(|id, _| used.contains(id));
        let spans = trace.tracks.values().flat_map(|track| [&track.nested, &track.free, &track.marks]).flatten();
        let origin = spans.chain(trace.works().map(|(_, work)| &work.span)).map(|span| span.start).min().unwrap_or(0);
        let time = |time: u64| nanos(time.saturating_sub(origin));
        let convert = |span: &mut Span| (span.start, span.end) = (time(span.start), time(span.end.max(span.start)));
        for track in trace.tracks.values_mut() {
            [&mut track.nested, &mut track.free, &mut track.marks].into_iter().flatten().for_each(convert);
            track.sort();
        }
        for works in trace.streams.values_mut() {
            for work in works.iter_mut() {
                convert(&mut work.span);
                work.call = work.call.map(|call| Call { start: time(call.start), ..call });
            }
            works.sort_by_key(|work| work.span.start);
        }
        trace
    }
}
