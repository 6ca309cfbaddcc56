// The table, and the search that narrows both it and the timeline.

const MOST_ROWS = 200;
const formatRate = (rate) => (rate === null ? "" : threeDigits(rate));
// A column with no format holds text.
const COLUMNS = [
  ["range", "name"],
  ["kind", "kind"],
  ["calls", "calls", String],
  ["GPU", "gpu", (nanos) => (nanos === null ? "" : formatTime(nanos))],
  ["total", "total", formatTime],
  ["self", "own", formatTime],
  ["mean", "mean", formatTime],
  ["p99", "p99", formatTime],
  ["GB/s", "gigabytes", formatRate],
  ["GFLOP/s", "gigaflops", formatRate],
  ["grid", "grid"],
  ["config", "config"],
].filter(([, field]) => field === "name" || rows.some((row) => row[field] !== null && row[field] !== ""));
const order = { field: rows[0]?.gpu ? "gpu" : "total", sign: -1 };
let chosen = null;

const wanted = () => byId("search").value.toLowerCase();
const mentions = (item, text) => [item.name, item.longName, item.config].some((it) => it.toLowerCase().includes(text));

function choose(row) {
  chosen = row;
  const text = wanted();
  const isFound = (label) => mentions(label, text) || (label.row !== undefined && mentions(label.row, text));
  const passes = Uint8Array.from(labels, row ? (label) => label.row === row : isFound);
  const isNamed = (spans, index) => labels[spans.labels[index]].runs.length && nameOf(spans, index).toLowerCase().includes(text);
  showLinks(null);
  highlight(row || text ? ({ spans }, index) => passes[spans.labels[index]] || (!row && isNamed(spans, index)) : null);
  if (row) showLongestFound();
}

function tableRow(row) {
  const line = element("tr", "", row === chosen ? "chosen" : "");
  for (const [, field, format] of COLUMNS) {
    const cell = line.appendChild(format ? element("td", format(row[field])) : element("td", row[field], "text"));
    if (!format) cell.title = (field === "name" && row.longName) || row[field];
  }
  const swatch = element("span", "", "swatch");
  swatch.style.background = row.color;
  line.firstChild.prepend(swatch);
  line.tabIndex = 0;
  line.addEventListener("keydown", (event) => event.key === "Enter" && line.click());
  line.addEventListener("click", () => {
    document.querySelector(".chosen")?.classList.remove("chosen");
    choose(row === chosen ? null : row);
    line.classList.toggle("chosen", row === chosen);
  });
  return line;
}

function fillTable() {
  const text = wanted();
  const shown = text ? rows.filter((row) => mentions(row, text)) : rows;
  byId("rows").replaceChildren(...shown.slice(0, MOST_ROWS).map(tableRow));
  byId("more").textContent = shown.length > MOST_ROWS ? `${shown.length - MOST_ROWS} more rows; search or sort to see them.` : "";
  COLUMNS.forEach(([, field], index) => {
    byId("headings").children[index].ariaSort = field !== order.field ? null : order.sign < 0 ? "descending" : "ascending";
  });
}

for (const [heading, field, format] of COLUMNS) {
  const button = byId("headings").appendChild(element("th", "", format ? "" : "text")).appendChild(element("button", heading));
  button.addEventListener("click", () => {
    const sign = field === order.field ? -order.sign : format ? -1 : 1;
    Object.assign(order, { field, sign });
    rows.sort((a, b) => sign * ((a[field] > b[field]) - (a[field] < b[field])));
    fillTable();
  });
}
byId("search").addEventListener("input", () => {
  choose(null);
  fillTable();
});
fillTable();
