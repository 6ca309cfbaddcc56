//! Relates the work of GPUs to the ranges that launched it.

use std::collections::BTreeMap;

use oarlock_trace::Kind;
use rustc_hash::FxHashMap;

use crate::trace::{Label, Span, Thread, Trace, Work};

/// Each thread's launches, in order: when it was made, and the GPU's time for it and all before it.
pub struct Launches(FxHashMap<Thread, Vec<(u64, u64)>>);

impl Launches {
    pub fn of(trace: &Trace) -> Launches {
        let mut threads: FxHashMap<Thread, Vec<(u64, u64)>> = FxHashMap::default();
        for (process, work) in trace.works() {
            if let Some(call) = work.call {
                threads.entry((process, call.thread)).or_default().push((call.start, work.span.nanos()));
            }
        }
        for launches in threads.values_mut() {
            launches.sort_unstable();
            let mut total = 0u64;
            for (_, nanos) in launches {
                total = total.saturating_add(*nanos);
                *nanos = total;
            }
        }
        Launches(threads)
    }

    /// The GPU's time for what `thread` launched during `span`.
    pub fn during(&self, thread: Thread, span: &Span) -> u64 {
        let Some(launches) = self.0.get(&thread) else { return 0 };
        let until = |time| launches[..launches.partition_point(|it| it.0 < time)].last().map_or(0, |it| it.1);
        until(span.end) - until(span.start)
    }
}

/// Each thread's ranges of some kinds that never hold one another.
pub struct Ranges(FxHashMap<Thread, Vec<Span>>);

impl Ranges {
    pub fn of(trace: &Trace, kinds: &[Kind]) -> Ranges {
        let is_wanted = |span: &&Span| kinds.contains(&trace.label(span).kind);
        let tracks = trace.tracks.iter().filter(|_| !trace.streams.is_empty());
        Ranges(tracks.map(|(&thread, it)| (thread, it.nested.iter().filter(is_wanted).copied().collect())).collect())
    }

    /// The one in which `work` was launched.
    pub fn around(&self, process: u32, work: &Work) -> Option<&Span> {
        let call = work.call?;
        let spans = self.0.get(&(process, call.thread))?;
        spans[..spans.partition_point(|span| span.start <= call.start)].last().filter(|span| call.start < span.end)
    }
}

/// What one process did with one device, from its first work there to its last.
#[derive(Default)]
pub struct Usage {
    pub kernels: usize,
    pub copies: usize,
    pub nanos: u64,
    /// With nothing on any stream.
    pub idle: u64,
}

impl Trace {
    /// The threads whose launches count for the user's ranges on `thread` too. PyTorch runs `backward()` on such
    /// threads while the caller waits, and the caller is taken to be the main thread.
    pub(crate) fn helpers(&self, (process, thread): Thread) -> Vec<Thread> {
        let tracks = self.tracks.range((process, 0)..=(process, u32::MAX)).filter(|_| thread == process);
        tracks.filter(|(it, track)| it.1 != thread && track.name.starts_with("pt_autograd")).map(|it| *it.0).collect()
    }

    /// By process and device.
    pub(crate) fn usage(&self) -> BTreeMap<(u32, u32), Usage> {
        let mut devices: BTreeMap<_, Vec<&Span>> = BTreeMap::new();
        for (stream, works) in &self.streams {
            devices.entry((stream.process, stream.device)).or_default().extend(works.iter().map(|work| &work.span));
        }
        let usage = |mut spans: Vec<&Span>| {
            spans.sort_by_key(|span| span.start);
            let kernels = spans.iter().filter(|span| self.label(span).kind == Kind::GpuKernel).count();
            let start = spans.first().map_or(0, |span| span.start);
            let (mut end, mut idle) = (start, 0);
            for span in &spans {
                (idle, end) = (idle + span.start.saturating_sub(end), end.max(span.end));
            }
            Usage { kernels, copies: spans.len() - kernels, nanos: end - start, idle }
        };
        devices.into_iter().map(|(device, spans)| (device, usage(spans))).collect()
    }

    /// Gives Oarlock's kernels the config, bytes and operations of their launches.
    pub(crate) fn describe_our_kernels(&mut self) {
        let launches = Ranges::of(self, &[Kind::Launch, Kind::Kernel]);
        let kernel_of = |launch: &Label| {
            let name = launch.name.strip_prefix("launch ").unwrap_or(&launch.name).to_owned();
            Label { kind: Kind::GpuKernel, name, is_unfinished: false, ..launch.clone() }
        };
        // A graph's kernels were launched as it was captured. They are known by name and grid, if that is enough.
        let mut captured: FxHashMap<_, Option<Label>> = FxHashMap::default();
        for kernel in self.labels.iter().filter(|label| label.kind == Kind::Launch).map(kernel_of) {
            let known = captured.entry((kernel.name.clone(), kernel.grid)).or_insert_with(|| Some(kernel.clone()));
            known.take_if(|known| *known != kernel);
        }
        let mut made: FxHashMap<(u32, Option<u32>), u32> = FxHashMap::default();
        for (stream, works) in &mut self.streams {
            for work in works {
                let launch = launches.around(stream.process, work).map(|span| span.label);
                let own = work.span.label;
                work.span.label = *made.entry((own, launch)).or_insert_with(|| {
                    let label = &self.labels[own as usize];
                    let described = match launch {
                        _ if label.kind != Kind::GpuKernel => None,
                        Some(launch) => Some(kernel_of(&self.labels[launch as usize])),
                        None => captured.get(&(label.name.clone(), label.grid)).cloned().flatten(),
                    };
                    described.map_or(own, |label| {
                        self.labels.push(label);
                        self.labels.len() as u32 - 1
                    })
                });
            }
        }
        // The runtime in a model that an earlier release saved calls a launch on a GPU a kernel.
        for label in made.into_keys().filter_map(|(_, launch)| launch) {
            let label = &mut self.labels[label as usize];
            if label.kind == Kind::Kernel {
                (label.kind, label.name) = (Kind::Launch, Kind::Launch.title(&label.name));
            }
        }
    }
}
