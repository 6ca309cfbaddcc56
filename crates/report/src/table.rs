//! The table, for a terminal.

use oarlock_trace::Kind;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::gpu::Usage;
use crate::rows::short_name;
use crate::summary::{Row, Summary};
use crate::trace::Trace;

const MOST_ROWS: usize = 40;
const NAME_WIDTH: usize = 48;
const CONFIG_WIDTH: usize = 80;
const HEADINGS: [&str; 11] =
    ["range", "calls", "GPU", "total", "self", "mean", "p99", "GB/s", "GFLOP/s", "grid", "config"];

impl Trace {
    pub fn table(&self) -> String {
        let rows = Summary::of(self).rows;
        let shown = rows.iter().take(MOST_ROWS).map(cells).collect();
        let mut lines = if rows.is_empty() { vec![] } else { align(HEADINGS, shown) };
        if rows.len() > MOST_ROWS {
            lines.push(format!("{} shorter rows are left out; the HTML page has them all.", rows.len() - MOST_ROWS));
        }
        lines.push(self.headline());
        lines.extend(self.gpu_lines().iter().chain(&self.notes).map(|note| printable(note, usize::MAX)));
        lines.join("\n") + "\n"
    }

    pub(crate) fn gpu_lines(&self) -> Vec<String> {
        let line = |((process, device), usage): ((u32, u32), Usage)| {
            let name = self.processes.get(&process).filter(|_| self.processes.len() > 1);
            format!(
                "GPU {device}{} ran {} and {} over {}, and was idle for {:.0}% of that.",
                name.map(|name| format!(" of {name} [{process}]")).unwrap_or_default(),
                counted(usage.kernels, "kernel", "kernels"),
                counted(usage.copies, "copy", "copies"),
                time(usage.nanos as f64),
                100.0 * usage.idle as f64 / usage.nanos.max(1) as f64,
            )
        };
        self.usage().into_iter().map(line).collect()
    }

    pub(crate) fn headline(&self) -> String {
        let ranges = || self.tracks.values().flat_map(|track| track.nested.iter().chain(&track.free));
        let marks = || self.tracks.values().flat_map(|track| &track.marks);
        let Some(end) =
            ranges().chain(marks()).chain(self.works().map(|(_, work)| &work.span)).map(|span| span.end).max()
        else {
            return "No range was recorded.".into();
        };
        let unfinished = match ranges().filter(|span| self.label(span).is_unfinished).count() {
            0 => String::new(),
            count => format!(" ({count} unfinished)"),
        };
        format!(
            "{}{unfinished} and {} over {}, on {} of {}.",
            counted(ranges().count(), "range", "ranges"),
            counted(marks().count(), "mark", "marks"),
            time(end as f64),
            counted(self.tracks.len(), "thread", "threads"),
            counted(self.processes.len(), "process", "processes"),
        )
    }
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

pub fn range_cell(kind: Kind, name: &str) -> String {
    printable(&short_name(kind, name), NAME_WIDTH) + if kind == Kind::Op { " (op)" } else { "" }
}

fn cells(row: &Row) -> [String; 11] {
    let rate = |rate: Option<f64>| rate.map(three_digits).unwrap_or_default();
    [
        range_cell(row.key.kind, &row.key.name),
        row.calls.to_string(),
        if row.gpu == 0 { String::new() } else { time(row.gpu as f64) },
        time(row.total as f64),
        time(row.own as f64),
        time(row.mean()),
        time(row.p99 as f64),
        rate(row.gigabytes_per_second),
        rate(row.gigaflops_per_second),
        row.key.grid.clone(),
        printable(&row.key.config, CONFIG_WIDTH),
    ]
}

/// Adds the headings, and leaves out empty columns.
pub fn align<const N: usize>(headings: [&str; N], mut rows: Vec<[String; N]>) -> Vec<String> {
    let columns: Vec<usize> = (0..N).filter(|&at| at == 0 || rows.iter().any(|row| !row[at].is_empty())).collect();
    rows.insert(0, headings.map(String::from));
    let cell = |row: &[String; N], at: usize| {
        let gap = " ".repeat(rows.iter().map(|row| row[at].width()).max().unwrap_or(0) - row[at].width());
        if at == 0 || matches!(headings[at], "grid" | "config") { format!("{}{gap}", row[at]) } else { gap + &row[at] }
    };
    let line = |row| columns.iter().map(|&at| cell(row, at)).collect::<Vec<_>>().join("  ").trim_end().to_owned();
    rows.iter().map(line).collect()
}

/// Spells out what would steer a terminal or reorder its line, and cuts the rest to a width.
pub fn printable(text: &str, most_width: usize) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let spelt: String =
        text.chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.into() }).collect();
    if spelt.width() <= most_width {
        return spelt;
    }
    let mut width = 0;
    let fits = |c: &char| {
        width += c.width().unwrap_or(0);
        width < most_width
    };
    spelt.chars().take_while(fits).chain(['…']).collect()
}

pub fn three_digits(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 99.95) + usize::from(value < 9.995))
}

pub fn time(nanos: f64) -> String {
    match [(1e9, "s"), (1e6, "ms"), (1e3, "µs")].into_iter().find(|(unit, _)| nanos >= 0.9995 * unit) {
        Some((unit, name)) => format!("{} {name}", three_digits(nanos / unit)),
        None => format!("{nanos:.0} ns"),
    }
}
