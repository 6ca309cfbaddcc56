//! Chrome's trace event format, which Perfetto opens. What is ours alone is in `otherData`.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Write};

use oarlock_trace::Kind;
use rustc_hash::FxHashMap;
use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;

use crate::trace::{Builder, Call, Label, Lanes, Span, Stream, Thread, Trace, Work};

/// Raised when an earlier release would misread a trace. Every earlier format must stay readable.
/// Format 2 adds the work of GPUs, and the kinds from `launch` on. A trace that has none is still written as format 1.
const FORMAT: u32 = 2;
/// A stream's lanes are written as threads, with ids that no thread has.
const FIRST_LANE_ID: u32 = 1 << 30;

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
    /// Of a stream's lane.
    #[serde(skip_serializing)]
    device: Option<u32>,
    #[serde(skip_serializing)]
    stream: u32,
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

/// The fields that all events with this label share, after the name.
fn fields(label: &Label) -> io::Result<String> {
    let &Label { kind, grid, bytes, flops, is_unfinished: unfinished, .. } = label;
    let (domain, config) = (label.domain.as_str().into(), label.config.as_str().into());
    let args = serde_json::to_string(&Args { domain, grid, config, bytes, flops, unfinished, ..Args::default() })?;
    let args = if args == "{}" { String::new() } else { format!(r#","args":{args}"#) };
    Ok(format!(r#""cat":"{}"{args}"#, kind.name()))
}

impl Trace {
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let fields = self.labels.iter().map(fields).collect::<io::Result<Vec<_>>>()?;
        let fields = |span: &Span| format!(r#""name":{},{}"#, json!(self.name(span)), fields[span.label as usize]);
        // A flow leads from a call of a driver to each piece of its work.
        let mut flows: FxHashMap<(u32, Call), usize> = FxHashMap::default();
        for (process, call) in self.works().filter_map(|(process, work)| Some((process, work.call?))) {
            let next = flows.len() + 1;
            flows.entry((process, call)).or_insert(next);
        }
        let flow = |process: u32, call: Option<Call>, way: &str| {
            let id = call.and_then(|call| flows.get(&(process, call)));
            id.map(|id| format!(r#","bind_id":"{id:#x}","flow_{way}":true"#)).unwrap_or_default()
        };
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
                let call = (self.label(span).kind == Kind::Driver).then_some(Call { thread: *tid, start: span.start });
                let (fields, flow) = (fields(span), flow(*pid, call, "out"));
                event(format_args!(r#""ph":"X",{place},"ts":{ts},"dur":{dur},{fields}{flow}"#))?;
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
        let mut next_tid = FIRST_LANE_ID;
        for (stream, works) in &self.streams {
            let (pid, first_tid, mut lanes) = (stream.process, next_tid, Lanes::default());
            for Work { span, call } in works {
                let tid = first_tid + lanes.place(span) as u32;
                if tid == next_tid {
                    next_tid += 1;
                    let args = json!({ "name": stream.title(), "device": stream.device, "stream": stream.stream });
                    event(format_args!(r#""ph":"M","pid":{pid},"tid":{tid},"name":"thread_name","args":{args}"#))?;
                }
                let (ts, dur) = (Micros(span.start), Micros(span.nanos()));
                let (fields, flow) = (fields(span), flow(pid, *call, "in"));
                event(format_args!(r#""ph":"X","pid":{pid},"tid":{tid},"ts":{ts},"dur":{dur},{fields}{flow}"#))?;
            }
        }
        let oarlock_format = if self.labels.iter().any(|label| label.kind >= Kind::Launch) { FORMAT } else { 1 };
        let other = OtherData { oarlock_format, dropped: self.dropped, notes: self.notes.clone() };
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
    #[serde(borrow)]
    bind_id: Cow<'a, str>,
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
    open: FxHashMap<String, (Thread, usize)>,
    lanes: FxHashMap<Thread, Stream>,
    /// By the id of their flow.
    calls: FxHashMap<String, Call>,
}

impl Events {
    fn add(&mut self, event: Event) {
        let nanos = |micros: f64| (micros * 1e3).round() as u64;
        let (thread, start) = ((event.pid, event.tid), nanos(event.ts));
        let Args { name: title, domain, grid, config, bytes, flops, unfinished: is_unfinished, device, stream } =
            event.args;
        match (event.ph, &*event.name) {
            ('M', "process_name") => _ = self.builder.trace.processes.insert(event.pid, title.into()),
            ('M', "thread_name") => match device {
                Some(device) => _ = self.lanes.insert(thread, Stream { process: event.pid, device, stream }),
                None => self.builder.track(thread).name = title.into(),
            },
            ('e', _) => {
                if let Some((thread, index)) = self.open.remove(&event.id2.local) {
                    self.builder.track(thread).free[index].end = start;
                }
            }
            ('X' | 'b' | 'i', name) => {
                let kind = Kind::from_name(&event.cat).unwrap_or_default();
                let (name, domain, config) = (name.into(), domain.into(), config.into());
                let label = Label { kind, name, domain, config, grid, bytes, flops, is_unfinished, is_pattern: false };
                let span = Span { end: start.saturating_add(nanos(event.dur)), ..self.builder.span(label, start) };
                if let Some(&stream) = self.lanes.get(&thread) {
                    let call = self.calls.get(&*event.bind_id).copied();
                    return self.builder.trace.streams.entry(stream).or_default().push(Work { span, call });
                }
                if !event.bind_id.is_empty() {
                    self.calls.insert(event.bind_id.into(), Call { thread: event.tid, start });
                }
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
