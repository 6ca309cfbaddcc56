//! Gathers ranges into the rows of the table.

use std::cmp::Reverse;

use oarlock_trace::Kind;
use rustc_hash::FxHashMap;

use crate::gpu::{Launches, Ranges};
use crate::rows::{Key, keys_of};
use crate::trace::{Label, Span, Trace};

/// Times are in nanoseconds.
pub struct Row {
    pub key: Key,
    pub calls: usize,
    pub total: u64,
    /// The GPU's time for the work that these ranges launched, or that they are.
    pub gpu: u64,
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
    /// By their time on the GPU and then by their total, the longest first.
    pub rows: Vec<Row>,
    /// Each label's row.
    pub row_of: Vec<Option<usize>>,
}

#[derive(Default)]
struct Tally {
    times: Vec<u64>,
    inside: u64,
    gpu: u64,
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

impl Tally {
    fn add(&mut self, label: &Label, span: &Span, gpu: u64) {
        self.times.push(span.nanos());
        self.gpu = self.gpu.saturating_add(gpu);
        // A launch's bytes are for its kernel's row.
        if !label.is_unfinished && label.kind != Kind::Launch {
            self.bytes.add(label.bytes, span);
            self.flops.add(label.flops, span);
        }
    }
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
        let launches = Launches::of(trace);
        for (&thread, track) in &trace.tracks {
            let helpers = trace.helpers(thread);
            // The tally that a range at each depth counts against, and whether that depth is inside a trial.
            let mut above: Vec<(Option<usize>, bool)> = vec![];
            for (depth, span) in track.with_depths().chain(track.free.iter().map(|span| (0, span))) {
                above.truncate(depth);
                let (parent, is_in_trial) = above.last().copied().unwrap_or_default();
                let label = trace.label(span);
                // A thread's work is its launch's own time, and a trial's launches are the trial's.
                if label.kind == Kind::Work
                    || is_in_trial && matches!(label.kind, Kind::Kernel | Kind::Launch | Kind::Driver)
                {
                    above.push((parent, is_in_trial));
                    continue;
                }
                let index = tally_of[span.label as usize];
                above.push((Some(index), is_in_trial || label.kind == Kind::Trial));
                let gpu = match label.kind {
                    // These would only repeat their kernels' rows.
                    Kind::Launch | Kind::Driver => 0,
                    Kind::User => helpers
                        .iter()
                        .chain([&thread])
                        .map(|&it| launches.during(it, span))
                        .fold(0, u64::saturating_add),
                    _ => launches.during(thread, span),
                };
                tallies[index].add(label, span, gpu);
                if let Some(parent) = parent {
                    tallies[parent].inside = tallies[parent].inside.saturating_add(span.nanos());
                }
            }
        }
        let trials = Ranges::of(trace, &[Kind::Trial]);
        for (_, work) in trace.works().filter(|&(process, work)| trials.around(process, work).is_none()) {
            tallies[tally_of[work.span.label as usize]].add(trace.label(&work.span), &work.span, work.span.nanos());
        }
        let mut rows: Vec<_> =
            keys.into_iter().filter_map(|(key, index)| Some((row(key, &mut tallies[index])?, index))).collect();
        rows.sort_by(|(a, _), (b, _)| (Reverse((a.gpu, a.total)), &a.key).cmp(&(Reverse((b.gpu, b.total)), &b.key)));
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
        gpu: tally.gpu,
        own: total.saturating_sub(tally.inside),
        p99,
        gigabytes_per_second: tally.bytes.per_nanosecond(),
        gigaflops_per_second: tally.flops.per_nanosecond(),
    })
}
