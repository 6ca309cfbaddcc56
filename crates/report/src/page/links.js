// Links a range to the work that it launched on a GPU, and that work back to its ranges. Each is a `{ line, index }`.

const MOST_ARROWS = 48;
const streamLines = lines.filter((line) => line.calls);
// The work whose launches are drawn.
let linked = [];

const labelOf = ({ line, index }) => labels[line.spans.labels[index]];
const startOf = ({ line, index }) => line.spans.starts[index];
const endOf = ({ line, index }) => line.spans.ends[index];
const launchTime = ({ line, index }) => line.spans.starts[index] - line.calls[2 * index + 1];

// Each group's launches, in order.
const launches = new Map();
for (const line of streamLines) {
  for (let index = 0; index < line.spans.starts.length; index++) {
    const group = line.calls[2 * index];
    if (!launches.has(group)) launches.set(group, { works: [] });
    launches.get(group).works.push({ line, index });
  }
}
for (const group of launches.values()) {
  group.works.sort((a, b) => launchTime(a) - launchTime(b));
  group.times = Float64Array.from(group.works, launchTime);
}

const launchersOf = (range) => [range.line.group, ...(labelOf(range).kind === "user" ? range.line.helpers : [])];

function launchedBy(range) {
  return launchersOf(range).flatMap((group) => {
    const { works, times } = launches.get(group) ?? { works: [], times: [] };
    return works.slice(firstAtLeast(times, startOf(range)), firstAtLeast(times, endOf(range)));
  });
}

// The ranges in which `work` was launched, the outermost first.
function rangesAround(work) {
  const [group, time] = [work.line.calls[2 * work.index], launchTime(work)];
  const ranges = lines.filter((line) => !line.title).map((line) => ({ line, index: firstEnding(line.spans, time + 1) }));
  const around = ranges.filter((range) => startOf(range) <= time && launchersOf(range).includes(group));
  return around.sort((a, b) => startOf(a) - startOf(b));
}

function summaryOf(works) {
  const kernels = works.filter((work) => labelOf(work).kind === "gpu_kernel").length;
  const counted = (count, one, many) => count && `${count} ${count === 1 ? one : many}`;
  const counts = [counted(kernels, "kernel", "kernels"), counted(works.length - kernels, "copy", "copies")];
  const nanos = works.reduce((sum, work) => sum + endOf(work) - startOf(work), 0);
  return works.length ? `launched ${counts.filter(Boolean).join(" and ")}, ${formatTime(nanos)} on the GPU` : "";
}

function bringIntoView(ranges) {
  const start = ranges.reduce((least, range) => Math.min(least, startOf(range)), Infinity);
  const length = ranges.reduce((most, range) => Math.max(most, endOf(range)), 0) - start;
  timeline.scrollTop = ranges[0].line.number * LINE - timeline.clientHeight / 2;
  show(start - length / 10, length * 1.2);
}

function link(text, follow) {
  const button = element("button", text);
  button.addEventListener("click", follow);
  return button;
}

function linkTo(range) {
  return link(nameOf(range.line.spans, range.index), () => {
    select(range);
    bringIntoView([range]);
  });
}

function showLinks(parts, works = []) {
  linked = works;
  byId("links").hidden = !parts;
  byId("links").replaceChildren(...(parts ?? []));
}

// Returns whether the range has any link.
function select(range) {
  const isWork = Boolean(range.line.calls);
  const [works, ranges] = isWork ? [[range], rangesAround(range)] : [launchedBy(range), [range]];
  if (!works.length || !ranges.length) return false;
  const trail = () => ranges.flatMap((range) => [" › ", linkTo(range)]).slice(1);
  const toWork = () => link(summaryOf(works), () => bringIntoView(works));
  showLinks(isWork ? [linkTo(range), " was launched in ", ...trail()] : [linkTo(range), " ", toWork()], works);
  const kept = new Map(lines.map((line) => [line, new Set()]));
  for (const { line, index } of [...works, ...ranges]) kept.get(line).add(index);
  const groups = isWork ? [] : launchersOf(range);
  const isInside = (line, index) => {
    const other = { line, index };
    return groups.includes(line.group) && startOf(other) >= startOf(range) && endOf(other) <= endOf(range);
  };
  highlight((line, index) => kept.get(line).has(index) || isInside(line, index));
  return true;
}

function drawLinks(width, color) {
  const x = (time) => ((time - view.start) * width) / view.length;
  const y = (line, share) => RULER + (line.number + share) * LINE - timeline.scrollTop;
  const step = Math.ceil(linked.length / MOST_ARROWS);
  context.beginPath();
  for (let at = 0; at < linked.length; at += step) {
    const call = rangesAround(linked[at]).at(-1);
    if (!call) continue;
    context.moveTo(x(startOf(call)), y(call.line, 0.5));
    context.lineTo(x(startOf(linked[at])), y(linked[at].line, 0.5));
  }
  Object.assign(context, { strokeStyle: color("ink"), globalAlpha: 0.45 }).stroke();
}

let pressed = null;
canvas.addEventListener("pointerdown", (event) => (pressed = event));
canvas.addEventListener("click", (event) => {
  if (Math.hypot(event.clientX - pressed?.clientX, event.clientY - pressed?.clientY) > 3) return;
  const range = rangeAt(event);
  if (!(range && !range.isMark && select(range)) && linked.length) choose(null);
});

