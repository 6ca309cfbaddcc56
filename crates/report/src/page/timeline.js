// The timeline. A frame costs time for each pixel that is in view, however many ranges there are.

const LINE = 20;
const RULER = 24;
const LEAST_VIEW = 20;
const LONGEST_NAME = 600;
const FONT = "12px system-ui, sans-serif";
const timeline = byId("timeline");
const canvas = byId("canvas");
const tooltip = byId("tooltip");
const context = canvas.getContext("2d");
const view = { start: 0, length: duration };
let frame = 0;

// The first range at or after `low` that ends at or after `time`.
const firstEnding = (spans, time, low) => firstAtLeast(spans.ends, time, low);

function drawSpans(spans, top, width, areMarks) {
  const scale = width / view.length;
  for (let i = firstEnding(spans, view.start); i < spans.starts.length; ) {
    const left = Math.max(0, (spans.starts[i] - view.start) * scale);
    if (left > width) break;
    const right = Math.min(width + 1, (spans.ends[i] - view.start) * scale);
    const label = labels[spans.labels[i]];
    context.fillStyle = label.color;
    if (areMarks) context.fillRect(Math.floor(left) - 1, top + 2, 3, LINE - 4);
    else if (right - left < 3) context.fillRect(Math.floor(left), top + 1, Math.max(1, Math.round(right - left)), LINE - 2);
    else context.fillRect(left, top + 1, right - left - 1, LINE - 2);
    if (right - left > 28) {
      context.save();
      context.beginPath();
      context.rect(left, top, right - left - 4, LINE);
      context.clip();
      context.fillStyle = "#14181d";
      const name = label.isUnfinished ? `${nameOf(spans, i)} (unfinished)` : nameOf(spans, i);
      context.fillText(name.slice(0, (right - left) / 3), left + 4, top + LINE / 2);
      context.restore();
    }
    // Ranges that end within the same pixel would not show.
    i = firstEnding(spans, view.start + (Math.floor(right) + 1) / scale, i + 1);
  }
}

function drawRuler(width, height, color) {
  const least = (view.length * 130) / width;
  const decade = 10 ** Math.floor(Math.log10(least));
  const step = Math.max(1, [1, 2, 5, 10].map((factor) => factor * decade).find((step) => step >= least));
  for (let tick = Math.ceil(view.start / step); tick * step <= view.start + view.length; tick++) {
    const x = Math.round(((tick * step - view.start) * width) / view.length);
    context.fillStyle = color("line");
    context.fillRect(x, 0, 1, height);
    context.fillStyle = color("faint");
    context.fillText(formatInstant(tick * step, step, view.start + view.length), x + 5, RULER / 2);
  }
}

function draw() {
  frame = 0;
  const [width, height] = [Math.max(1, timeline.clientWidth), timeline.clientHeight];
  const style = getComputedStyle(document.documentElement);
  const color = (name) => style.getPropertyValue(`--${name}`);
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: FONT, textBaseline: "middle" });
  drawRuler(width, height, color);
  context.rect(0, RULER, width, height);
  context.clip();
  for (let index = Math.floor(timeline.scrollTop / LINE); index < lines.length; index++) {
    const { title, spans, found } = lines[index];
    const top = RULER + index * LINE - timeline.scrollTop;
    if (top > height) break;
    if (title) {
      context.fillStyle = color("band");
      context.fillRect(0, top + 1, width, LINE - 2);
    }
    context.globalAlpha = found ? 0.22 : 1;
    drawSpans(spans, top, width, title);
    context.globalAlpha = 1;
    if (found) drawSpans(found, top, width, title);
    if (title) {
      context.fillStyle = color("ink");
      context.fillText(title, 14, top + LINE / 2);
    }
  }
  drawLinks(width, color);
  byId("view").textContent = `Showing ${formatTime(view.length)} from ${formatInstant(view.start, view.length / 100)}`;
}

function redraw() {
  frame ||= requestAnimationFrame(draw);
}

function show(start, length) {
  view.length = Math.min(Math.max(length, LEAST_VIEW), duration);
  view.start = Math.min(Math.max(start, 0), duration - view.length);
  tooltip.hidden = true;
  redraw();
}

// Keeps the instant at `share` of the width in its place.
function zoom(factor, share = 0.5) {
  const length = Math.min(Math.max(view.length * factor, LEAST_VIEW), duration);
  show(view.start + (view.length - length) * share, length);
}

const pan = (pixels) => show(view.start + (pixels * view.length) / timeline.clientWidth, view.length);

function fit({ spans, index }) {
  const length = spans.ends[index] - spans.starts[index];
  show(spans.starts[index] - length / 10, length * 1.2);
}

// Dims every range that fails `test(line, index)`, or none if there is no test.
function highlight(test) {
  for (const line of lines) {
    const kept = [];
    for (let index = 0; test && index < line.spans.starts.length; index++) if (test(line, index)) kept.push(index);
    const keep = ([field, values]) => [field, new values.constructor(kept.length).map((_, at) => values[kept[at]])];
    line.found = test && Object.fromEntries(Object.entries(line.spans).map(keep));
  }
  redraw();
}

function showLongestFound() {
  let longest = { length: -1 };
  lines.forEach(({ found: spans, title }, line) => {
    for (let index = 0; !title && index < spans.starts.length; index++) {
      const length = spans.ends[index] - spans.starts[index];
      if (length > longest.length) longest = { length, spans, index, line };
    }
  });
  if (!longest.spans) return;
  timeline.scrollTop = longest.line * LINE - timeline.clientHeight / 2;
  fit(longest);
}

// The range under the pointer, or else one within two pixels.
function rangeAt({ offsetX, offsetY }) {
  const line = offsetY >= RULER && lines[Math.floor((offsetY - RULER + timeline.scrollTop) / LINE)];
  if (!line) return null;
  const pixel = view.length / timeline.clientWidth;
  const time = view.start + offsetX * pixel;
  for (const slack of [0, 2 * pixel]) {
    const index = firstEnding(line.spans, time - slack);
    if (line.spans.starts[index] <= time + slack) return { line, spans: line.spans, index, isMark: Boolean(line.title) };
  }
  return null;
}

function describe({ line, spans, index, isMark }) {
  const label = labels[spans.labels[index]];
  const length = spans.ends[index] - spans.starts[index];
  const start = formatInstant(spans.starts[index], view.length / 1000);
  const hasRates = !label.isUnfinished && label.kind !== "launch";
  const rate = (amount, unit) => amount && length && hasRates && `${threeDigits(amount / length)} ${unit}`;
  const parts = [
    isMark ? `mark at ${start}` : `${formatTime(length)} from ${start}`,
    label.isUnfinished && "still open when its thread or the recording ended",
    label.domain && `domain ${label.domain}`,
    label.grid && `grid ${label.grid}`,
    label.config,
    rate(label.bytes, "GB/s"),
    rate(label.flops, "GFLOP/s"),
    !isMark && summaryOf(launchedBy({ line, index })),
    label.longName.length > LONGEST_NAME ? `${label.longName.slice(0, LONGEST_NAME)}…` : label.longName,
  ];
  return [nameOf(spans, index), ...parts.filter(Boolean)].join("\n");
}

let lastPointer = null;
canvas.addEventListener("pointerdown", (event) => {
  canvas.setPointerCapture(event.pointerId);
  lastPointer = event;
});
canvas.addEventListener("lostpointercapture", () => (lastPointer = null));
canvas.addEventListener("pointerleave", () => (tooltip.hidden = true));
canvas.addEventListener("pointermove", (event) => {
  if (lastPointer) {
    timeline.scrollTop += lastPointer.clientY - event.clientY;
    pan(lastPointer.clientX - event.clientX);
    lastPointer = event;
    return;
  }
  const range = rangeAt(event);
  tooltip.hidden = !range;
  if (!range) return;
  tooltip.textContent = describe(range);
  tooltip.style.left = "0";
  tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth - 8))}px`;
  tooltip.style.top = `${event.clientY + 16}px`;
});
canvas.addEventListener("dblclick", (event) => {
  const range = rangeAt(event);
  if (range && !range.isMark) fit(range);
});
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
  if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan((event.deltaX || event.deltaY) * unit);
  else zoom(Math.exp((event.deltaY * unit) / 300), event.offsetX / timeline.clientWidth);
}, { passive: false });

const showAll = () => show(0, duration);
const KEYS = { w: () => zoom(0.7), s: () => zoom(1 / 0.7), a: () => pan(-120), d: () => pan(120), 0: showAll };
document.addEventListener("keydown", (event) => {
  if (event.target !== byId("search") && !event.ctrlKey && !event.metaKey) KEYS[event.key.toLowerCase()]?.();
});
byId("zoom-in").addEventListener("click", () => zoom(0.5));
byId("zoom-out").addEventListener("click", () => zoom(2));
byId("show-all").addEventListener("click", showAll);
byId("extent").style.height = `${RULER + lines.length * LINE + 6}px`;
timeline.addEventListener("scroll", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
new ResizeObserver(redraw).observe(timeline);

