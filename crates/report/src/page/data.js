"use strict";

// Unpacks the trace. Times are in nanoseconds. Names reach the page only as text nodes and on the canvas.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

const HUES = [210, 28, 135, 275, 48, 178, 345, 95, 240, 8, 305, 195];
const COLORS = HUES.map((hue) => `hsl(${hue} 62% 74%)`);
const SETUP_COLORS = { compile: "hsl(220 8% 76%)", tune: "hsl(35 22% 72%)", trial: "hsl(35 22% 82%)" };
const colorByName = new Map();

// Names take the colours in turn, so the rows at the top of the table all differ.
function colorOf(kind, name) {
  if (kind in SETUP_COLORS) return SETUP_COLORS[kind];
  const key = kind === "work" ? `kernel${name.slice("work ".length)}` : kind + name;
  if (!colorByName.has(key)) colorByName.set(key, COLORS[colorByName.size % COLORS.length]);
  return colorByName.get(key);
}

// A C++ kernel has a short name, and a `longName`.
const rows = data.rows.map(([name, longName, kind, calls, gpu, total, own, p99, gigabytes, gigaflops, grid, config]) => {
  const [mean, color] = [total / calls, colorOf(kind, name)];
  return { name, longName, kind, calls, gpu: gpu || null, total, own, mean, p99, gigabytes, gigaflops, grid, config, color };
});

// A label that stands for many names lists them in `runs`, in the order of the lines. A run is a name, or names that count.
const labels = data.labels.map(([name, longName, kind, rowIndex, domain, grid, config, bytes, flops, isUnfinished, runs]) => {
  const [row, runEnds] = [rows[rowIndex], new Float64Array(runs.length)];
  runs.forEach((run, index) => (runEnds[index] = (runEnds[index - 1] ?? 0) + (typeof run === "string" ? 1 : run[5])));
  const color = row?.color ?? colorOf(kind, name);
  return { name, longName, kind, row, domain, grid, config, bytes, flops, isUnfinished, color, runs, runEnds, uses: 0 };
});

// The first of the rising `values`, from `low` on, that is at least `least`.
function firstAtLeast(values, least, low = 0) {
  let high = values.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] < least) low = middle + 1;
    else high = middle;
  }
  return low;
}

function nameOf(spans, index) {
  const [{ name, runs, runEnds }, use] = [labels[spans.labels[index]], spans.uses[index]];
  if (!runs.length) return name;
  const at = firstAtLeast(runEnds, use + 1);
  if (typeof runs[at] === "string") return runs[at];
  const [before, after, width, first, step, count] = runs[at];
  return before + String(first + step * (use + count - runEnds[at])).padStart(width, "0") + after;
}

// A lane's ranges do not overlap, so both their starts and their ends rise. `uses` counts earlier ones of the same label.
function unpack(numbers) {
  const count = numbers.length / 3;
  const [starts, ends] = [new Float64Array(count), new Float64Array(count)];
  const spans = { starts, ends, labels: new Uint32Array(count), uses: new Uint32Array(count) };
  for (let i = 0, end = 0; i < count; i++) {
    starts[i] = end + numbers[3 * i];
    ends[i] = end = starts[i] + numbers[3 * i + 1];
    spans.labels[i] = numbers[3 * i + 2];
    spans.uses[i] = labels[spans.labels[i]].uses++;
  }
  return spans;
}

// The timeline's lines, from the top: each stream's or thread's title with its marks, then its lanes.
// A stream's lanes have `calls`: for each range, the group that launched it and how long before its start.
const lines = data.groups.flatMap(({ title, lanes, marks, calls, helpers }, group) => [
  { title, spans: unpack(marks) },
  ...lanes.map((lane, index) => ({ spans: unpack(lane), group, helpers, calls: calls[index] })),
]);
lines.forEach((line, number) => (line.number = number));
const duration = lines.reduce((end, { spans }) => Math.max(end, spans.ends.at(-1) ?? 0), 1);
data.groups = data.labels = data.rows = null;

const threeDigits = (value) => value.toFixed((value < 99.95) + (value < 9.995));
const unitOf = (nanos) => [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([unit]) => nanos >= 0.9995 * unit) ?? [1, "ns"];

function formatTime(nanos) {
  const [unit, name] = unitOf(nanos);
  return `${unit === 1 ? Math.round(nanos) : threeDigits(nanos / unit)} ${name}`;
}

// An instant, with enough digits to tell it from one `step` away.
function formatInstant(nanos, step, largest = nanos) {
  const [unit, name] = unitOf(largest);
  return `${(nanos / unit).toFixed(Math.max(0, Math.ceil(Math.log10(unit / Math.max(step, 1)) - 1e-9)))} ${name}`;
}

document.title = `${data.title} · Oarlock profile`;
byId("title").textContent = data.title;
byId("headline").textContent = data.headline;
byId("notes").append(...data.usage.map((line) => element("p", line, "usage")));
byId("notes").append(...data.notes.map((note) => element("p", note, "note")));

