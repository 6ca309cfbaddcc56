//! Says what got faster or slower from one trace to another.

use std::collections::BTreeMap;

use oarlock_trace::Kind;

use crate::names::patterns;
use crate::summary::Summary;
use crate::table::{align, printable, range_cell, three_digits, time};
use crate::trace::Trace;

/// Runs of one program differ by about this share.
const LEAST_CHANGE: f64 = 0.03;
const MOST_ROWS: usize = 15;

/// A range's name and kind, and whether this is the time of the work that it launched.
type Key = (String, Kind, bool);

#[derive(Clone, Copy, Default)]
struct Cost {
    calls: usize,
    nanos: u64,
}

impl Cost {
    fn mean(self) -> f64 {
        self.nanos as f64 / self.calls as f64
    }
}

/// A kernel's configs and grids are taken together, since a change may be one of those.
fn costs(trace: &Trace) -> Vec<(Key, Cost)> {
    let mut costs = vec![];
    for row in Summary::of(trace).rows {
        let (name, kind, calls) = (row.key.name, row.key.kind, row.calls);
        if row.gpu > 0 && !matches!(kind, Kind::GpuKernel | Kind::GpuCopy) {
            costs.push(((name.clone(), kind, true), Cost { calls, nanos: row.gpu }));
        }
        costs.push(((name, kind, false), Cost { calls, nanos: row.total }));
    }
    costs
}

/// A `step 3` that is alone in one trace joins the other's `step *`.
fn paired(traces: [&Trace; 2]) -> BTreeMap<Key, [Cost; 2]> {
    let costs = traces.map(costs);
    let shared = costs.iter().flatten().map(|(key, _)| &key.0).filter(|name| name.contains('*'));
    let shared: BTreeMap<String, &String> = shared.map(|name| (patterns(name)[0].clone(), name)).collect();
    let mut pairs: BTreeMap<Key, [Cost; 2]> = BTreeMap::new();
    for (side, costs) in costs.iter().enumerate() {
        for &((ref name, kind, is_launched), cost) in costs {
            let name = shared.get(&patterns(name)[0]).copied().filter(|_| kind == Kind::User).unwrap_or(name);
            let sum = &mut pairs.entry((name.clone(), kind, is_launched)).or_default()[side];
            *sum = Cost { calls: sum.calls + cost.calls, nanos: sum.nanos.saturating_add(cost.nanos) };
        }
    }
    pairs
}

/// What the change adds to the later run, in nanoseconds.
fn effect([before, after]: [Cost; 2]) -> f64 {
    match (before.calls, after.calls) {
        (0, _) | (_, 0) => after.nanos as f64 - before.nanos as f64,
        (_, calls) => (after.mean() - before.mean()) * calls as f64,
    }
}

fn section([before, after]: [Cost; 2]) -> Option<&'static str> {
    match (before.calls, after.calls) {
        (0, _) => Some("only after"),
        (_, 0) => Some("only before"),
        _ if after.mean() > before.mean() * (1.0 + LEAST_CHANGE) => Some("slower"),
        _ if before.mean() > after.mean() * (1.0 + LEAST_CHANGE) => Some("faster"),
        _ => None,
    }
}

fn cells((name, kind, is_launched): &Key, pair @ [before, after]: [Cost; 2]) -> [String; 6] {
    let mean = |cost: Cost| if cost.calls == 0 { "-".into() } else { time(cost.mean()) };
    let ratio = (after.mean() / before.mean()).max(before.mean() / after.mean());
    [
        range_cell(*kind, name) + if *is_launched { ", on the GPU" } else { "" },
        if before.calls == after.calls {
            after.calls.to_string()
        } else {
            format!("{} → {}", before.calls, after.calls)
        },
        mean(before),
        mean(after),
        if ratio.is_finite() { format!("{}x", three_digits(ratio)) } else { String::new() },
        format!("{}{}", if effect(pair) < 0.0 { '-' } else { '+' }, time(effect(pair).abs())),
    ]
}

impl Trace {
    pub fn diff(&self, after: &Trace) -> String {
        let mut pairs: Vec<_> = paired([self, after]).into_iter().collect();
        pairs.sort_by(|a, b| effect(b.1).abs().total_cmp(&effect(a.1).abs()));
        let mut lines = vec![];
        for title in ["slower", "faster", "only before", "only after"] {
            let rows: Vec<_> = pairs.iter().filter(|(_, pair)| section(*pair) == Some(title)).collect();
            if !rows.is_empty() {
                let shown = rows.iter().take(MOST_ROWS).map(|(key, pair)| cells(key, *pair)).collect();
                lines.extend(align([title, "calls", "mean before", "mean after", "by", "in all"], shown));
                lines.extend(
                    (rows.len() > MOST_ROWS).then(|| format!("{} smaller ones follow.", rows.len() - MOST_ROWS)),
                );
                lines.push(String::new());
            }
        }
        let same = pairs.iter().filter(|(_, pair)| section(*pair).is_none()).count();
        lines.push(format!("{same} of {} rows changed by less than {}%.", pairs.len(), LEAST_CHANGE * 100.0));
        for (side, trace) in [("Before", self), ("After", after)] {
            let remarks = trace.gpu_lines().into_iter().chain(trace.notes.iter().cloned());
            lines.extend(remarks.map(|line| format!("{side}: {}", printable(&line, usize::MAX))));
        }
        lines.join("\n") + "\n"
    }
}
