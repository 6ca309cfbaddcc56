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

const rows = data.rows.map(([name, kind, calls, total, own, p99, gigabytes, gigaflops, grid, config]) => {
  return { name, kind, calls, total, own, mean: total / calls, p99, gigabytes, gigaflops, grid, config, color: colorOf(kind, name) };
});

const labels = data.labels.map(([name, kind, rowIndex, domain, grid, config, bytes, flops, isUnfinished]) => {
  const row = rows[rowIndex];
  return { name, kind, row, domain, grid, config, bytes, flops, isUnfinished, color: row?.color ?? colorOf(kind, name) };
});

// A lane's ranges do not overlap, so both their starts and their ends rise.
function unpack(numbers) {
  const count = numbers.length / 3;
  const spans = { starts: new Float64Array(count), ends: new Float64Array(count), labels: new Uint32Array(count) };
  for (let i = 0, end = 0; i < count; i++) {
    spans.starts[i] = end + numbers[3 * i];
    spans.ends[i] = end = spans.starts[i] + numbers[3 * i + 1];
    spans.labels[i] = numbers[3 * i + 2];
  }
  return spans;
}

// The timeline's lines, from the top: each thread's title with its marks, then its lanes.
const lines = data.groups.flatMap(({ title, lanes, marks }) => [
  { title, spans: unpack(marks) },
  ...lanes.map((lane) => ({ spans: unpack(lane) })),
]);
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
byId("notes").append(...data.notes.map((note) => element("p", note, "note")));

