//! Decides which labels share a row of the table.

use oarlock_trace::Kind;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::names::{Common, patterns};
use crate::symbols::shorten;
use crate::trace::{Label, Trace};

/// One of Oarlock's kernels with more grids than this, for one config, gets one row for all.
const MOST_GRIDS: usize = 4;
/// Names whose number is part of a word, like `conv1`, are taken for steps of a loop only if there are more than this.
const MOST_NUMBERED: usize = 5;

#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub name: String,
    pub kind: Kind,
    pub config: String,
    pub grid: String,
}

pub fn short_name(kind: Kind, name: &str) -> String {
    if kind == Kind::GpuKernel { shorten(name) } else { name.to_owned() }
}

pub fn grid_text(grid: [u32; 3]) -> String {
    let axes = grid.iter().rposition(|&size| size > 1).unwrap_or(0) + 1;
    if grid == [0; 3] { String::new() } else { grid[..axes].iter().map(u32::to_string).collect::<Vec<_>>().join("x") }
}

/// The ranges whose names fit one pattern.
#[derive(Default)]
struct Family<'a> {
    pattern: String,
    common: Option<Common<'a>>,
    names: FxHashSet<&'a str>,
    /// Whether a process has used one of the names twice, as for a model's layers.
    repeats: bool,
    /// Whether there were too many names for each to have a label.
    is_large: bool,
    /// Whether the names differ in more than their numbers.
    is_wide: bool,
}

impl Family<'_> {
    /// `None` if each name keeps its own row.
    fn row_name(&self) -> Option<String> {
        let common = self.common.as_ref()?;
        let is_loop = !self.repeats && (self.names.len() > MOST_NUMBERED || common.is_counted());
        (self.is_large || is_loop).then(|| if self.is_wide { self.pattern.clone() } else { common.pattern() })
    }
}

/// For each label, the name of the row that it shares with other numbered ranges.
fn shared_names(trace: &Trace) -> Vec<Option<String>> {
    let large = trace.labels.iter().filter(|label| label.is_pattern);
    let large: FxHashSet<_> = large.map(|label| (label.kind, &label.domain, &label.name)).collect();
    let (mut families, mut places): (Vec<Family>, FxHashMap<_, usize>) = Default::default();
    let family_of: Vec<Option<usize>> = (trace.labels.iter())
        .map(|label| {
            let is_large = |pattern: &String| large.contains(&(label.kind, &label.domain, pattern));
            let [numbered, first_word, _] = patterns(&label.name);
            let pattern = match (label.kind, label.is_pattern) {
                (_, true) => label.name.clone(),
                _ if !is_large(&numbered) && first_word != "*" && is_large(&first_word) => first_word,
                (kind, _) if kind == Kind::User || is_large(&numbered) => numbered,
                _ => return None,
            };
            Some(*places.entry((label.kind, &label.domain, pattern.clone())).or_insert_with(|| {
                families.push(Family { is_large: is_large(&pattern), pattern, ..Family::default() });
                families.len() - 1
            }))
        })
        .collect();
    let mut seen = FxHashSet::default();
    for (&(process, _), track) in &trace.tracks {
        for span in track.nested.iter().chain(&track.free) {
            let Some(family) = family_of[span.label as usize].map(|index| &mut families[index]) else { continue };
            let (name, label) = (trace.name(span), trace.label(span));
            if !label.is_pattern && !seen.insert((process, &label.domain, name)) {
                family.repeats = true;
                continue;
            }
            if !label.is_pattern {
                family.names.insert(name);
                family.is_wide |= patterns(name)[0] != family.pattern;
            }
            family.is_wide |= family.names.is_empty();
            family.common.get_or_insert_with(|| Common::new(name)).add(name);
        }
    }
    let names: Vec<_> = families.iter().map(Family::row_name).collect();
    family_of.into_iter().map(|family| names[family?].clone()).collect()
}

/// One for each label.
pub fn keys_of(trace: &Trace) -> Vec<Key> {
    let is_ours = |label: &Label| label.kind != Kind::GpuKernel || label.bytes > 0 || !label.config.is_empty();
    let mut grids: FxHashMap<_, FxHashSet<_>> = FxHashMap::default();
    for label in &trace.labels {
        grids.entry((label.kind, &label.name, &label.config)).or_default().insert(label.grid);
    }
    let key = |(label, shared): (&Label, Option<String>)| {
        let grid = match grids[&(label.kind, &label.name, &label.config)].len() {
            count if count > if is_ours(label) { MOST_GRIDS } else { 1 } => format!("{count} grids"),
            _ => grid_text(label.grid),
        };
        let name = shared.unwrap_or_else(|| label.name.clone());
        let name = if label.domain.is_empty() { name } else { format!("{}: {name}", label.domain) };
        Key { name, kind: label.kind, config: label.config.clone(), grid }
    };
    trace.labels.iter().zip(shared_names(trace)).map(key).collect()
}
