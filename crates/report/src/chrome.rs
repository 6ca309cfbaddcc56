//! Chrome's trace event format, which Perfetto opens. What is ours alone is in `otherData`.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Write};

use oarlock_trace::Kind;
use rustc_hash::FxHashMap;
use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;

use crate::trace::{Builder, Label, Span, Trace};

/// Raised when an earlier release would misread a trace. Every earlier format must stay readable.
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Args<'a> {
    /// Of a process or a thread.
    #[serde(skip_serializing)]
    name: Cow<'a, str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    domain: Cow<'a, str>,
    #[serde(skip_serializing_if = "is_default")]
    grid: [u32; 3],
    #[serde(skip_serializing_if = "str::is_empty")]
    config: Cow<'a, str>,
    #[serde(skip_serializing_if = "is_default")]
    bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    flops: u64,
    #[serde(skip_serializing_if = "is_default")]
    unfinished: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Nanoseconds, written exactly as microseconds.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// The fields that all events with this label share.
fn fields(label: &Label) -> io::Result<String> {
    let &Label { kind, grid, bytes, flops, is_unfinished: unfinished, .. } = label;
    let (domain, config) = (label.domain.as_str().into(), label.config.as_str().into());
    let args = serde_json::to_string(&Args { domain, grid, config, bytes, flops, unfinished, ..Args::default() })?;
    let args = if args == "{}" { String::new() } else { format!(r#","args":{args}"#) };
    Ok(format!(r#""name":{},"cat":"{}"{args}"#, json!(label.name), kind.name()))
}

impl Trace {
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let fields = self.labels.iter().map(fields).collect::<io::Result<Vec<_>>>()?;
        let fields = |span: &Span| &fields[span.label as usize];
        out.write_all(br#"{"traceEvents":["#)?;
        let mut separator = "\n";
        let mut event = |body: fmt::Arguments| write!(out, "{}{{{body}}}", std::mem::replace(&mut separator, ",\n"));
        for (pid, name) in &self.processes {
            event(format_args!(r#""ph":"M","pid":{pid},"name":"process_name","args":{}"#, json!({ "name": name })))?;
        }
        let mut id = 0;
        for ((pid, tid), track) in &self.tracks {
            let place = format!(r#""pid":{pid},"tid":{tid}"#);
            event(format_args!(r#""ph":"M",{place},"name":"thread_name","args":{}"#, json!({ "name": track.name })))?;
            for span in &track.nested {
                let (ts, dur) = (Micros(span.start), Micros(span.nanos()));
                event(format_args!(r#""ph":"X",{place},"ts":{ts},"dur":{dur},{}"#, fields(span)))?;
            }
            for span in &track.free {
                id += 1;
                for (phase, ts) in [('b', Micros(span.start)), ('e', Micros(span.end))] {
                    let id = format_args!(r#""id2":{{"local":"{id:#x}"}}"#);
                    event(format_args!(r#""ph":"{phase}",{place},"ts":{ts},{id},{}"#, fields(span)))?;
                }
            }
            for mark in &track.marks {
                event(format_args!(r#""ph":"i",{place},"ts":{},"s":"t",{}"#, Micros(mark.start), fields(mark)))?;
            }
        }
        let other = OtherData { oarlock_format: FORMAT, dropped: self.dropped, notes: self.notes.clone() };
        writeln!(out, "\n],\"otherData\":{}}}", serde_json::to_string(&other)?)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct OtherData {
    oarlock_format: u32,
    dropped: u64,
    notes: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File<Events> {
    trace_events: Events,
    #[serde(default)]
    other_data: OtherData,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event<'a> {
    ph: char,
    pid: u32,
    tid: u32,
    ts: f64,
    dur: f64,
    id2: Id,
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    cat: Cow<'a, str>,
    args: Args<'a>,
}

#[derive(Default, Deserialize)]
struct Id {
    local: String,
}

/// Takes events one at a time, since all of them at once would need ten times the memory.
#[derive(Default)]
struct Events {
    builder: Builder,
    /// By id: the thread, and the place among its free ranges.
    open: FxHashMap<String, ((u32, u32), usize)>,
}

impl Events {
    fn add(&mut self, event: Event) {
        let nanos = |micros: f64| (micros * 1e3).round() as u64;
        let (thread, start) = ((event.pid, event.tid), nanos(event.ts));
        let Args { name: title, domain, grid, config, bytes, flops, unfinished: is_unfinished } = event.args;
        match (event.ph, &*event.name) {
            ('M', "process_name") => _ = self.builder.trace.processes.insert(event.pid, title.into()),
            ('M', "thread_name") => self.builder.track(thread).name = title.into(),
            ('e', _) => {
                if let Some((thread, index)) = self.open.remove(&event.id2.local) {
                    self.builder.track(thread).free[index].end = start;
                }
            }
            ('X' | 'b' | 'i', name) => {
                let kind = Kind::from_name(&event.cat).unwrap_or_default();
                let (name, domain, config) = (name.into(), domain.into(), config.into());
                let label =
                    self.builder.intern(Label { kind, name, domain, config, grid, bytes, flops, is_unfinished });
                let span = Span { start, end: start.saturating_add(nanos(event.dur)), label };
                let track = self.builder.track(thread);
                match event.ph {
                    'X' => track.nested.push(span),
                    'i' => track.marks.push(span),
                    _ => {
                        self.open.insert(event.id2.local, (thread, track.free.len()));
                        track.free.push(span);
                    }
                }
            }
            _ => {}
        }
    }
}

impl<'de> Visitor<'de> for Events {
    type Value = Events;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of events")
    }

    fn visit_seq<Seq: SeqAccess<'de>>(mut self, mut events: Seq) -> Result<Events, Seq::Error> {
        while let Some(event) = events.next_element()? {
            self.add(event);
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Events {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Events, D::Error> {
        deserializer.deserialize_seq(Events::default())
    }
}

pub fn read(bytes: &[u8]) -> Result<Trace, String> {
    let unreadable = |error| format!("it is damaged, or not a JSON trace ({error})");
    // The format comes last in the file, and must be known before the events are judged.
    match serde_json::from_slice::<File<IgnoredAny>>(bytes).map_err(unreadable)?.other_data.oarlock_format {
        0 => return Err("it is not a trace that Oarlock wrote".into()),
        1..=FORMAT => {}
        newer => return Err(format!("it has format {newer}, and this Oarlock reads up to {FORMAT}; upgrade Oarlock")),
    }
    let File { trace_events: Events { mut builder, .. }, other_data } =
        serde_json::from_slice(bytes).map_err(unreadable)?;
    (builder.trace.dropped, builder.trace.notes) = (other_data.dropped, other_data.notes);
    Ok(builder.finish(|nanos| nanos))
}
