"""Time every case, and write the tables and the chart of docs/performance.md."""

import dataclasses
import math
import re
import statistics
from pathlib import Path

# First, since it clears variables that the libraries read as they load.
import run

# isort: split
import limits
import numpy
import oarlock
import torch
import triton
from case import Case

DOCS = Path(__file__).parents[1] / "docs"
RUNS = 3


@dataclasses.dataclass
class Result:
    case: Case
    seconds: float
    peer: str
    ratio: float
    share: str


def measure(case: Case, peak: float) -> Result:
    torch.manual_seed(0)
    inputs = case.inputs(*case.shape)
    run.check(case, inputs)
    peers, operations = run.peers_of(case, compiled=True), limits.operations(case)
    copies = {} if operations or case.plain else limits.copies(limits.bytes_moved(case, inputs))
    runs = [run.time_sides({"ours": case.triton, **peers}, inputs) for _ in range(RUNS)]
    median = {side: statistics.median(times[side] for times in runs) for side in runs[0]}
    ratio = statistics.median(min(times[peer] for peer in peers) / times["ours"] for times in runs)
    share = f"{operations / peak / median['ours']:.0%} of FMA peak" if operations else ""
    if copies:
        share = f"{min(run.time_sides(copies, inputs).values()) / median['ours']:.0%} of copy"
    print(f"{case.name:22} {ratio:5.2f}x  {median['ours'] * 1e3:.3f} ms  {share}", flush=True)
    return Result(case, median["ours"], min(peers, key=median.get), ratio, share)


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def cases_section(results: list[Result], peak: float) -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    level = triton.runtime.driver.active.get_current_target().arch
    machine = (
        f"{cpu[1] if cpu else 'Unknown CPU'}, level `{level}`, {oarlock.get_num_threads()} threads, "
        f"f32 FMA peak {peak / 1e9:.0f} GFLOP/s. "
        f"Triton {triton.__version__}, PyTorch {torch.__version__}, NumPy {numpy.__version__}."
    )
    rows, means = [], []
    for r in results:
        shape = "x".join(map(str, r.case.shape))
        rows.append([r.case.name, shape, f"{r.seconds * 1e3:.2f}", r.peer, f"{r.ratio:.2f}", r.share])
    for family in dict.fromkeys(r.case.family for r in results):
        ratios = [min(r.ratio, run.RATIO_CAP) for r in results if r.case.family == family]
        means.append(f"{family} {statistics.geometric_mean(ratios):.2f}")
    header = ["Case", "Shape", "Ours, ms", "Fastest peer", "Ratio", "Share of the limit"]
    return f"{machine}\n\n{table(header, rows)}\n\nGeometric means: {', '.join(means)}."


def chart(results: list[Result]) -> str:
    """Bars on a logarithmic scale, from the line of equal speed."""
    step, height = 18, 18 * len(results) + 50

    def x(ratio: float) -> int:
        return round(330 + 90 * math.log2(min(max(ratio, 0.25), 10)))

    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for ratio in (0.25, 0.5, 1, 2, 4, 8):
        parts.append(f'<path d="M{x(ratio)} 24V{height - 22}" stroke="{"#333" if ratio == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(ratio)}" y="{height - 8}" text-anchor="middle">{ratio}x</text>')
    parts.append('<text x="330" y="15" text-anchor="middle">Speed relative to the fastest peer</text>')
    for index, result in enumerate(results):
        y, (left, right) = 28 + step * index, sorted((x(1), x(result.ratio)))
        colour = "#2a6fb0" if result.ratio >= 1 else "#c4552d"
        parts.append(f'<text x="135" y="{y + 11}" text-anchor="end">{result.case.name}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{right - left}" height="{step - 4}" fill="{colour}"/>')
        parts.append(f'<text x="{right + 5}" y="{y + 11}">{result.ratio:.2f}</text>')
    size = f'width="680" height="{height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def write_section(name: str, text: str) -> None:
    page, start, end = DOCS / "performance.md", f"<!-- {name} -->", f"<!-- /{name} -->"
    before, rest = page.read_text().split(start)
    page.write_text(f"{before}{start}\n{text}\n{end}{rest.split(end)[1]}")


def main() -> None:
    run.keep_freed_memory()
    peak = limits.fma_peak()
    results = [measure(case, peak) for case in run.CASES]
    against_peers = [result for result in results if not result.case.plain]
    write_section("cases", cases_section(against_peers, peak))
    (DOCS / "performance.svg").write_text(chart(against_peers))
    spellings = [[r.case.name, f"{r.seconds * 1e3:.2f}", f"{1 / r.ratio:.2f}"] for r in results if r.case.plain]
    write_section("spellings", table(["Spelling", "Ours, ms", "Time over the plain spelling's"], spellings))


if __name__ == "__main__":
    main()
