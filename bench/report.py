"""Time every case, and write the tables and the chart of docs/performance.md."""

import dataclasses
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
from sections import DOCS, chart, table, write_section

PAGE = DOCS / "performance.md"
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


def main() -> None:
    run.keep_freed_memory()
    peak = limits.fma_peak()
    results = [measure(case, peak) for case in run.CASES]
    against_peers = [result for result in results if not result.case.plain]
    write_section(PAGE, "cases", cases_section(against_peers, peak))
    (DOCS / "performance.svg").write_text(chart({r.case.name: r.ratio for r in against_peers}))
    spellings = [[r.case.name, f"{r.seconds * 1e3:.2f}", f"{1 / r.ratio:.2f}"] for r in results if r.case.plain]
    write_section(PAGE, "spellings", table(["Spelling", "Ours, ms", "Time over the plain spelling's"], spellings))


if __name__ == "__main__":
    main()
