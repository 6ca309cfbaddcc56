//! One HTML file with a timeline and the table. It fetches nothing, and holds names only as JSON data.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};

use serde::Serialize;

use crate::summary::{Row, Summary, grid_text};
use crate::trace::{Label, Span, Trace, Track};

/// `data.js` says what the tuples hold.
#[derive(Serialize)]
struct Data<Labels, Rows> {
    title: String,
    headline: String,
    notes: Vec<String>,
    labels: Labels,
    rows: Rows,
    groups: Vec<Group>,
}

#[derive(Serialize)]
struct Group {
    title: String,
    lanes: Vec<Lane>,
    marks: Lane,
}

/// Ranges that do not overlap: for each, the time since the last one's end, its length and its label.
#[derive(Default, Serialize)]
#[serde(transparent)]
struct Lane {
    numbers: Vec<u64>,
    #[serde(skip)]
    end: u64,
}

impl Lane {
    fn add(&mut self, span: &Span) {
        self.numbers.extend([span.start - self.end, span.nanos(), span.label.into()]);
        self.end = span.end;
    }
}

fn group(title: String, track: &Track) -> Group {
    let mut lanes: Vec<Lane> = vec![];
    let mut add = |index: usize, span| {
        lanes.resize_with(lanes.len().max(index + 1), Lane::default);
        lanes[index].add(span);
        lanes.len()
    };
    let mut count = track.with_depths().map(|(depth, span)| add(depth, span)).last().unwrap_or(0);
    // Free ranges go below, each in the lane that has been empty for longest.
    let mut ends: BinaryHeap<Reverse<(u64, usize)>> = BinaryHeap::new();
    for span in &track.free {
        let has_room = ends.peek().is_some_and(|Reverse((end, _))| *end <= span.start);
        let index = has_room.then(|| ends.pop()).flatten().map_or(count, |Reverse((_, index))| index);
        count = add(index, span);
        ends.push(Reverse((span.end, index)));
    }
    let mut marks = Lane::default();
    track.marks.iter().for_each(|mark| marks.add(&Span { end: mark.start, ..*mark }));
    Group { title, lanes, marks }
}

fn label_data((label, row): (&Label, Option<usize>)) -> impl Serialize {
    let Label { kind, name, domain, config, grid, bytes, flops, is_unfinished } = label;
    (name, kind.name(), row, domain, grid_text(*grid), config, bytes, flops, u8::from(*is_unfinished))
}

fn row_data(row: &Row) -> impl Serialize {
    let Row { key, calls, total, own, p99, gigabytes_per_second, gigaflops_per_second } = row;
    (
        &key.name,
        key.kind.name(),
        calls,
        total,
        own,
        p99,
        gigabytes_per_second,
        gigaflops_per_second,
        &key.grid,
        &key.config,
    )
}

impl Trace {
    pub fn write_html(&self, title: &str, out: &mut impl Write) -> io::Result<()> {
        let Summary { rows, row_of } = Summary::of(self);
        let groups = self.tracks.iter().map(|(&(pid, tid), track)| {
            let process = self.processes.get(&pid).map_or("", String::as_str);
            let thread = if tid == pid { "main thread".into() } else { format!("{} [{tid}]", track.name) };
            group(format!("{process} [{pid}] · {thread}"), track)
        });
        let data = Data {
            title: title.into(),
            headline: self.headline(),
            notes: self.notes.clone(),
            labels: self.labels.iter().zip(row_of).map(label_data).collect::<Vec<_>>(),
            rows: rows.iter().map(row_data).collect::<Vec<_>>(),
            groups: groups.collect(),
        };
        // With no `<` in it, nothing in the data can end its element.
        let data = serde_json::to_string(&data)?.replace('<', r"\u003c");
        let script = concat!(include_str!("data.js"), include_str!("timeline.js"), include_str!("table.js"));
        write!(out, include_str!("page.html"), style = include_str!("page.css"), data = data, script = script)
    }
}
