//! Gathers ranges into the rows of the table.

use std::cmp::Reverse;

use oarlock_trace::Kind;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::trace::{Label, Span, Trace};

/// A kernel with more grids than this, for one config, gets one row for all.
const MOST_GRIDS: usize = 4;
/// More names than this that differ only in a last number, and that no process repeats, are steps of one loop.
const MOST_NUMBERED: usize = 5;

#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub name: String,
    pub kind: Kind,
    pub config: String,
    pub grid: String,
}

/// Times are in nanoseconds.
pub struct Row {
    pub key: Key,
    pub calls: usize,
    pub total: u64,
    /// The total, without the ranges directly inside.
    pub own: u64,
    pub p99: u64,
    pub gigabytes_per_second: Option<f64>,
    pub gigaflops_per_second: Option<f64>,
}

impl Row {
    pub fn mean(&self) -> f64 {
        self.total as f64 / self.calls as f64
    }
}

pub struct Summary {
    /// The longest total first.
    pub rows: Vec<Row>,
    /// Each label's row.
    pub row_of: Vec<Option<usize>>,
}

#[derive(Default)]
struct Tally {
    times: Vec<u64>,
    inside: u64,
    bytes: Rate,
    flops: Rate,
}

#[derive(Default)]
struct Rate {
    amount: f64,
    nanos: f64,
}

impl Rate {
    fn add(&mut self, amount: u64, span: &Span) {
        if amount > 0 {
            self.amount += amount as f64;
            self.nanos += span.nanos() as f64;
        }
    }

    fn per_nanosecond(&self) -> Option<f64> {
        (self.nanos > 0.0).then(|| self.amount / self.nanos)
    }
}

pub fn grid_text(grid: [u32; 3]) -> String {
    let axes = grid.iter().rposition(|&size| size > 1).unwrap_or(0) + 1;
    if grid == [0; 3] { String::new() } else { grid[..axes].iter().map(u32::to_string).collect::<Vec<_>>().join("x") }
}

impl Summary {
    pub fn of(trace: &Trace) -> Summary {
        let mut keys: FxHashMap<Key, usize> = FxHashMap::default();
        let mut number = |key| {
            let next = keys.len();
            *keys.entry(key).or_insert(next)
        };
        let tally_of: Vec<usize> = keys_of(trace).into_iter().map(&mut number).collect();
        let mut tallies: Vec<Tally> = keys.iter().map(|_| Tally::default()).collect();
        for track in trace.tracks.values() {
            // The tally that a range at each depth counts against, and whether that depth is inside a trial.
            let mut above: Vec<(Option<usize>, bool)> = vec![];
            for (depth, span) in track.with_depths().chain(track.free.iter().map(|span| (0, span))) {
                above.truncate(depth);
                let (parent, is_in_trial) = above.last().copied().unwrap_or_default();
                let label = trace.label(span);
                // A thread's work is its launch's own time, and a trial's launches are the trial's.
                if label.kind == Kind::Work || is_in_trial && label.kind == Kind::Kernel {
                    above.push((parent, is_in_trial));
                    continue;
                }
                let index = tally_of[span.label as usize];
                above.push((Some(index), is_in_trial || label.kind == Kind::Trial));
                tallies[index].times.push(span.nanos());
                if !label.is_unfinished {
                    tallies[index].bytes.add(label.bytes, span);
                    tallies[index].flops.add(label.flops, span);
                }
                if let Some(parent) = parent {
                    tallies[parent].inside = tallies[parent].inside.saturating_add(span.nanos());
                }
            }
        }
        let mut rows: Vec<_> =
            keys.into_iter().filter_map(|(key, index)| Some((row(key, &mut tallies[index])?, index))).collect();
        rows.sort_by(|(a, _), (b, _)| (Reverse(a.total), &a.key).cmp(&(Reverse(b.total), &b.key)));
        let places: FxHashMap<usize, usize> =
            rows.iter().enumerate().map(|(place, &(_, index))| (index, place)).collect();
        let row_of = tally_of.iter().map(|index| places.get(index).copied()).collect();
        Summary { rows: rows.into_iter().map(|(row, _)| row).collect(), row_of }
    }
}

fn row(key: Key, tally: &mut Tally) -> Option<Row> {
    let calls = tally.times.len();
    let p99 = *tally.times.select_nth_unstable((calls * 99).div_ceil(100).checked_sub(1)?).1;
    let total = tally.times.iter().copied().fold(0, u64::saturating_add);
    Some(Row {
        key,
        calls,
        total,
        own: total.saturating_sub(tally.inside),
        p99,
        gigabytes_per_second: tally.bytes.per_nanosecond(),
        gigaflops_per_second: tally.flops.per_nanosecond(),
    })
}

/// A user's name without its last number, if it ends in one.
fn stem(label: &Label) -> Option<&str> {
    let stem = label.name.trim_end_matches(|c: char| c.is_ascii_digit());
    (label.kind == Kind::User && stem.len() < label.name.len()).then_some(stem)
}

/// One for each label.
fn keys_of(trace: &Trace) -> Vec<Key> {
    // Each stem's names, and its occurrences: by process and name, and in all.
    let mut stems: FxHashMap<&str, (FxHashSet<&str>, FxHashSet<_>, usize)> = FxHashMap::default();
    for (&(process, _), track) in &trace.tracks {
        for label in track.nested.iter().chain(&track.free).map(|span| trace.label(span)) {
            let Some((names, distinct, all)) = stem(label).map(|stem| stems.entry(stem).or_default()) else { continue };
            names.insert(&label.name);
            distinct.insert((process, label.name.as_str()));
            *all += 1;
        }
    }
    stems.retain(|_, (names, distinct, all)| names.len() > MOST_NUMBERED && distinct.len() == *all);
    let mut grids: FxHashMap<_, FxHashSet<_>> = FxHashMap::default();
    for label in &trace.labels {
        grids.entry((label.kind, &label.name, &label.config)).or_default().insert(label.grid);
    }
    let key = |label: &Label| {
        let name =
            stem(label).filter(|stem| stems.contains_key(stem)).map_or(label.name.clone(), |stem| format!("{stem}*"));
        let grid = match grids[&(label.kind, &label.name, &label.config)].len() {
            ..=MOST_GRIDS => grid_text(label.grid),
            count => format!("{count} grids"),
        };
        let name = if label.domain.is_empty() { name } else { format!("{}: {name}", label.domain) };
        Key { name, kind: label.kind, config: label.config.clone(), grid }
    };
    trace.labels.iter().map(key).collect()
}
