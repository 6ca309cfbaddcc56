//! One HTML file with a timeline and the table. It fetches nothing, and holds names only as JSON data.

use std::io::{self, Write};

use serde::Serialize;

use crate::names::Runs;
use crate::rows::{grid_text, short_name};
use crate::summary::{Row, Summary};
use crate::trace::{Label, Lanes, Span, Stream, Thread, Trace, Track, Work};

/// `data.js` says what the tuples hold.
#[derive(Serialize)]
struct Data<Labels, Rows> {
    title: String,
    headline: String,
    usage: Vec<String>,
    notes: Vec<String>,
    labels: Labels,
    rows: Rows,
    groups: Vec<Group>,
}

/// A thread or a stream.
#[derive(Default, Serialize)]
struct Group {
    title: String,
    lanes: Vec<Lane>,
    marks: Lane,
    /// For each lane of a stream, two numbers for each range: the group that launched it, or -1, and how long before.
    calls: Vec<Vec<i64>>,
    /// The groups whose launches count for this one's user ranges too.
    helpers: Vec<i64>,
}

/// Ranges that do not overlap: for each, the time since the last one's end, its length and its label.
#[derive(Default, Serialize)]
#[serde(transparent)]
struct Lane {
    numbers: Vec<u64>,
    #[serde(skip)]
    end: u64,
    /// The label and name of each range that has a name of its own.
    #[serde(skip)]
    names: Vec<(u32, u32)>,
}

impl Lane {
    fn add(&mut self, span: &Span) {
        self.numbers.extend([span.start - self.end, span.nanos(), span.label.into()]);
        self.end = span.end;
        self.names.extend((span.name != 0).then_some((span.label, span.name)));
    }
}

fn at<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    items.resize_with(items.len().max(index + 1), T::default);
    &mut items[index]
}

fn label_data(((label, row), names): ((&Label, Option<usize>), Runs)) -> impl Serialize {
    let Label { kind, name, domain, config, grid, bytes, flops, is_unfinished, .. } = label;
    let short = short_name(*kind, name);
    let long = if short == *name { "" } else { name };
    (short, long, kind.name(), row, domain, grid_text(*grid), config, bytes, flops, u8::from(*is_unfinished), names)
}

fn row_data(row: &Row) -> impl Serialize {
    let Row { key, calls, total, gpu, own, p99, gigabytes_per_second: bytes, gigaflops_per_second: flops } = row;
    let short = short_name(key.kind, &key.name);
    let long = if short == key.name { "" } else { &key.name };
    (short, long, key.kind.name(), calls, gpu, total, own, p99, bytes, flops, &key.grid, &key.config)
}

impl Trace {
    pub fn write_html(&self, title: &str, out: &mut impl Write) -> io::Result<()> {
        let Summary { rows, row_of } = Summary::of(self);
        // Streams come first, where many threads cannot push them out of view.
        let threads: Vec<Thread> = self.tracks.keys().copied().collect();
        let group_of = |thread| threads.binary_search(&thread).map_or(-1, |at| (self.streams.len() + at) as i64);
        let streams = self.streams.iter().map(|(stream, works)| self.stream_group(stream, works, group_of));
        let tracks = self.tracks.iter().map(|(&thread, track)| Group {
            helpers: self.helpers(thread).into_iter().map(group_of).collect(),
            ..self.thread_group(thread, track)
        });
        let groups: Vec<Group> = streams.chain(tracks).collect();
        let mut names: Vec<Runs> = self.labels.iter().map(|_| Runs::default()).collect();
        let lanes = groups.iter().flat_map(|group| [&group.marks].into_iter().chain(&group.lanes));
        for &(label, name) in lanes.flat_map(|lane| &lane.names) {
            names[label as usize].push(self.names.get(name).unwrap_or_default());
        }
        let data = Data {
            title: title.into(),
            headline: self.headline(),
            usage: self.gpu_lines(),
            notes: self.notes.clone(),
            labels: self.labels.iter().zip(row_of).zip(names).map(label_data).collect::<Vec<_>>(),
            rows: rows.iter().map(row_data).collect::<Vec<_>>(),
            groups,
        };
        // With no `<` in it, nothing in the data can end its element.
        let data = serde_json::to_string(&data)?.replace('<', r"\u003c");
        let script =
            [include_str!("data.js"), include_str!("timeline.js"), include_str!("links.js"), include_str!("table.js")];
        write!(out, include_str!("page.html"), style = include_str!("page.css"), data = data, script = script.concat())
    }

    fn process_title(&self, process: u32) -> String {
        format!("{} [{process}]", self.processes.get(&process).map_or("", String::as_str))
    }

    fn thread_group(&self, (pid, tid): Thread, track: &Track) -> Group {
        let thread = if tid == pid { "main thread".into() } else { format!("{} [{tid}]", track.name) };
        let mut group = Group { title: format!("{} · {thread}", self.process_title(pid)), ..Group::default() };
        track.with_depths().for_each(|(depth, span)| at(&mut group.lanes, depth).add(span));
        // Free ranges go below.
        let (first, mut lanes) = (group.lanes.len(), Lanes::default());
        track.free.iter().for_each(|span| at(&mut group.lanes, first + lanes.place(span)).add(span));
        track.marks.iter().for_each(|mark| group.marks.add(&Span { end: mark.start, ..*mark }));
        group
    }

    fn stream_group(&self, stream: &Stream, works: &[Work], group_of: impl Fn(Thread) -> i64) -> Group {
        let title = format!("{} · {}", self.process_title(stream.process), stream.title());
        let (mut group, mut lanes) = (Group { title, ..Group::default() }, Lanes::default());
        for Work { span, call } in works {
            let lane = lanes.place(span);
            at(&mut group.lanes, lane).add(span);
            let link = call.map(|it| [group_of((stream.process, it.thread)), span.start.wrapping_sub(it.start) as i64]);
            at(&mut group.calls, lane).extend(link.unwrap_or([-1, 0]));
        }
        group
    }
}
