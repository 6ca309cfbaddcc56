//! A finished recording.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use oarlock_trace::Kind;
use rustc_hash::FxHashMap;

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
}

/// Times are nanoseconds from the trace's first event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    /// An index into [`Trace::labels`].
    pub label: u32,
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

#[derive(Debug, Default)]
pub struct Trace {
    pub(crate) labels: Vec<Label>,
    pub(crate) processes: BTreeMap<u32, String>,
    /// By process and thread id.
    pub(crate) tracks: BTreeMap<(u32, u32), Track>,
    pub(crate) dropped: u64,
    /// What the reader should know, such as why something is missing.
    pub(crate) notes: Vec<String>,
}

impl Trace {
    pub(crate) fn label(&self, span: &Span) -> &Label {
        &self.labels[span.label as usize]
    }
}

/// A trace while its events are being gathered, in any order and by any clock.
#[derive(Default)]
pub struct Builder {
    pub trace: Trace,
    known: FxHashMap<Label, u32>,
}

impl Builder {
    pub fn intern(&mut self, label: Label) -> u32 {
        *self.known.entry(label).or_insert_with_key(|label| {
            self.trace.labels.push(label.clone());
            self.trace.labels.len() as u32 - 1
        })
    }

    pub fn track(&mut self, thread: (u32, u32)) -> &mut Track {
        self.trace.tracks.entry(thread).or_default()
    }

    /// `nanos` converts a difference of two times.
    pub fn finish(self, nanos: impl Fn(u64) -> u64) -> Trace {
        let mut trace = self.trace;
        trace.tracks.retain(|_, track| track.nested.len() + track.free.len() + track.marks.len() > 0);
        trace.processes.retain(|&id, _| trace.tracks.range((id, 0)..=(id, u32::MAX)).next().is_some());
        let firsts = trace.tracks.values().flat_map(|track| [&track.nested, &track.free, &track.marks]).flatten();
        let origin = firsts.map(|span| span.start).min().unwrap_or(0);
        for track in trace.tracks.values_mut() {
            for span in [&mut track.nested, &mut track.free, &mut track.marks].into_iter().flatten() {
                (span.start, span.end) = (nanos(span.start - origin), nanos(span.end.max(span.start) - origin));
            }
            track.sort();
        }
        trace
    }
}
