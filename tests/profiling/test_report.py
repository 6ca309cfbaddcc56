"""The table, the page's data and `oarlock report`. tests/integration/profile has the page in a browser."""

import json
import re
import shutil
from pathlib import Path

import pytest
from traces import AWKWARD_NAMES, OARLOCK, python, record, run

SAMPLE = Path(__file__).parent / "format1.json"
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


def table_of(folder, events):
    events = [
        {"ph": "X", "pid": 1, "tid": 1, "ts": 1000 * index, "dur": 1} | event for index, event in enumerate(events)
    ]
    (folder / "made.json").write_text(json.dumps({"traceEvents": events, "otherData": {"oarlock_format": 1}}))
    return [re.split(" {2,}", line) for line in run(*OARLOCK, "report", folder / "made.json").stdout.splitlines()[1:-2]]


def test_a_trace_of_format_1_is_read(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "run.json")
    result = run(*OARLOCK, "report", tmp_path / "run.json")
    assert result.stdout == f"{SAMPLE_TABLE}The page is in {tmp_path / 'run.html'}\n"
    assert "3 ranges and marks were dropped." in (tmp_path / "run.html").read_text()
    run(*OARLOCK, "report", SAMPLE, "-o", tmp_path / "copy.json")
    assert (tmp_path / "copy.json").read_text() == SAMPLE.read_text()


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
        ('{"traceEvents": [1], "otherData": {"oarlock_format": 2}}', "it has format 2"),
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
