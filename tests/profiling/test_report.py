"""The table, the page's data and `oarlock report`. tests/integration/profile has the page in a browser."""

import gzip
import json
import re
import shutil
from pathlib import Path

import pytest
from traces import AWKWARD_NAMES, GPU_TRACES, OARLOCK, Trace, python, record, run

SAMPLE = Path(__file__).parents[1] / "stored/trace-1.json"
SAMPLE_TABLE = """\
range        calls    total     self     mean      p99  GB/s  GFLOP/s  grid  config
request          1  12.0 ms  12.0 ms  12.0 ms  12.0 ms
step             1  10.0 ms  2.90 ms  10.0 ms  10.0 ms
linear (op)      1  4.10 ms   100 µs  4.10 ms  4.10 ms
dot              2  4.00 ms  4.00 ms  2.00 ms  3.00 ms  2.00     50.0  8x4   T=16
tune dot         1  3.00 ms   300 µs  3.00 ms  3.00 ms
trial dot        1  2.20 ms  2.20 ms  2.20 ms  2.20 ms                       T=16
save             1  1.50 ms  1.50 ms  1.50 ms  1.50 ms
compile dot      1   500 µs   500 µs   500 µs   500 µs
io: 读取         1   125 ns   125 ns   125 ns   125 ns
13 ranges (1 unfinished) and 1 mark over 12.5 ms, on 2 threads of 1 process.
3 ranges and marks were dropped.
"""


def made(path, events):
    events = [
        {"ph": "X", "pid": 1, "tid": 1, "ts": 1000 * index, "dur": 1} | event for index, event in enumerate(events)
    ]
    path.write_text(json.dumps({"traceEvents": events, "otherData": {"oarlock_format": 1}}))
    return path


def cells(*words):
    return [re.split(" {2,}", line) for line in run(*OARLOCK, "report", *words).stdout.splitlines()]


def table_of(folder, events):
    return cells(made(folder / "made.json", events))[1:-2]


def test_a_trace_of_format_1_is_read(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "run.json")
    result = run(*OARLOCK, "report", tmp_path / "run.json")
    assert result.stdout == f"{SAMPLE_TABLE}The page is in {tmp_path / 'run.html'}\n"
    assert "3 ranges and marks were dropped." in (tmp_path / "run.html").read_text()
    run(*OARLOCK, "report", SAMPLE, "-o", tmp_path / "copy.json")
    assert (tmp_path / "copy.json").read_text() == SAMPLE.read_text()


def test_a_trace_of_format_2_is_read(tmp_path):
    rows = cells(GPU_TRACES[0], "-o", tmp_path / "copy.json")
    assert rows[1:3] == [
        ["step *", "2", "7.50 ms", "4.80 ms", "1.10 ms", "2.40 ms", "4.00 ms"],
        ["dot", "2", *["4.00 ms"] * 3, *["2.00 ms"] * 2, "50.0", "68500", "32x32", "BLOCK=128"],
    ]
    assert rows[10] == ["launch dot", "1", "400 µs", "200 µs", "400 µs", "400 µs", "32x32", "BLOCK=128"]
    assert (tmp_path / "copy.json").read_text() == GPU_TRACES[0].read_text()


def test_a_spool_of_format_1_is_read(tmp_path):
    (tmp_path / "run.spool").write_bytes(gzip.decompress(SAMPLE.with_suffix(".spool.gz").read_bytes()))
    assert run(*OARLOCK, "report", tmp_path / "run.spool", "-o", tmp_path / "run.json").returncode == 0
    trace = Trace(tmp_path / "run.json")
    assert (trace.paths(), trace.of_phase("i")[0]["name"]) == (["step", "step > load", "open"], "loaded")
    assert (round(trace.ranges[0]["dur"]), trace.other["notes"]) == (115, [])


def test_p99_is_the_time_that_99_in_100_calls_keep_to(tmp_path):
    (row,) = table_of(tmp_path, [{"name": "a", "dur": 1 + (index * 37) % 200} for index in range(200)])
    assert (row[1], row[5]) == ("200", "198 µs")


def test_numbered_steps_and_many_grids_share_a_row(tmp_path):
    steps = [{"name": f"step {index}"} for index in range(20)]
    layers = [{"name": f"layer {index % 6}"} for index in range(12)]
    launches = [{"name": "k", "cat": "kernel", "args": {"grid": [1 + index, 1, 1]}} for index in range(5)]
    rows = table_of(tmp_path, steps + layers + launches)
    assert [row[:2] for row in rows] == [["step *", "20"], ["k", "5"], *([f"layer {index}", "2"] for index in range(6))]
    assert rows[1][-1] == "5 grids"


def test_a_number_that_stands_alone_makes_a_loop_of_two(tmp_path):
    names = ["step 3", "step 4", "conv1", "conv2", "rank 0: batch 1 of 8", "rank 0: batch 2 of 8", "epoch 1"]
    rows = table_of(tmp_path, [{"name": name} for name in names])
    assert [row[0] for row in rows] == ["rank 0: batch * of 8", "step *", "conv1", "conv2", "epoch 1"]


def test_many_names_share_rows_and_each_keeps_its_own(tmp_path):
    words = ["".join(chr(103 + int(digit)) for digit in str(index)) for index in range(40_000)]
    names = [f"fc1 epoch {index // 3000} step {index % 3000}" for index in range(9000)] * 2
    names += [f"request {word}" for word in words[:5000]] + ["once"] + words
    rows = table_of(tmp_path, [{"name": name} for name in names])
    assert [row[:2] for row in rows[:1] + rows[2:3]] == [["fc1 epoch * step *", "18000"], ["request *", "5000"]]
    assert rows[1][0] == "*"
    run(*OARLOCK, "report", tmp_path / "made.json", "-o", tmp_path / "copy.json")
    assert Trace(tmp_path / "copy.json").paths() == names


def test_numbered_names_make_a_page_of_the_size_that_one_name_does(tmp_path):
    def size(name):
        table_of(tmp_path, [{"name": name.format(index)} for index in range(100_000)])
        return (tmp_path / "made.html").stat().st_size

    assert size("step {}") < 1.3 * size("step")


def test_a_diff_says_what_changed_for_each_call(tmp_path):
    def trace(name, times):
        return made(tmp_path / name, [{"name": name, "dur": time} for name, time in times])

    before = trace("a.json", [("step 1", 900), ("load", 100), ("load", 100), ("same", 100), ("gone", 5), ("a", 1)])
    after = trace("b.json", [("step 7", 400), ("step 8", 500), ("load", 300), ("same", 102), ("new", 7), ("a", 9)])
    headings = ["calls", "mean before", "mean after", "by", "in all"]
    assert [row for row in cells("--diff", before, after) if row != [""]] == [
        ["slower", *headings],
        ["load", "2 → 1", "100 µs", "300 µs", "3.00x", "+200 µs"],
        ["a", "1", "1.00 µs", "9.00 µs", "9.00x", "+8.00 µs"],
        ["faster", *headings],
        ["step *", "1 → 2", "900 µs", "450 µs", "2.00x", "-900 µs"],
        ["only before", *headings[:3], "in all"],
        ["gone", "1 → 0", "5.00 µs", "-", "-5.00 µs"],
        ["only after", *headings[:3], "in all"],
        ["new", "0 → 1", "-", "7.00 µs", "+7.00 µs"],
        ["1 of 6 rows changed by less than 3%."],
    ]
    run(*OARLOCK, "report", before)
    assert "record to a .json file" in run(*OARLOCK, "report", "--diff", tmp_path / "a.html", after).stderr
    assert "there is no file" in run(*OARLOCK, "report", "--diff", before, tmp_path / "c.json").stderr


def test_names_stay_text(tmp_path):
    names = [*AWKWARD_NAMES, "\x1b[2J\r\n\u202e"]
    source = f"for name in {[*names, '长' * 1000]!r}:\n    with nvtx.range(name): pass"
    trace = record(tmp_path, source)
    assert trace.paths() == [*names, "长" * 341]
    assert all(name in trace.table for name in [*AWKWARD_NAMES, r"\u{1b}[2J\r\n\u{202e}", "长" * 23 + "…"])

    assert run(*OARLOCK, "profile", "-o", tmp_path / "run.html", "--", *python(tmp_path, source)).returncode == 0
    data = re.search(r'<script id="data"[^>]*>([^<]*)</script>', (tmp_path / "run.html").read_text())[1]
    assert [label[0] for label in json.loads(data)["labels"]] == trace.paths()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "there is no file"),
        (SAMPLE.read_text()[:900], "it is damaged, or not a JSON trace"),
        ('{"traceEvents": []}', "not a trace that Oarlock wrote"),
        ('{"traceEvents": [1], "otherData": {"oarlock_format": 3}}', "it has format 3"),
        ("oarlock-spool-1\n", "it is cut short"),
    ],
    ids=["missing", "cut", "foreign", "newer", "spool"],
)
def test_a_bad_trace_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "run.json").write_text(content)
    result = run(*OARLOCK, "report", tmp_path / "run.json")
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "run.html").exists()
