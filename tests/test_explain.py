"""`oarlock explain` names what is slow, on its line, and nothing else."""

import subprocess
import sys

import pytest

SCRIPT = """\
import sys
import numpy as np
import triton
import triton.language as tl

@triton.jit(do_not_specialize=["stride"])
def copy(x, out, stride, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i * stride))

@triton.jit
def count(x, picks, bins):
    picked = tl.load(x + tl.load(picks + tl.arange(0, 64)))
    tl.atomic_add(bins + tl.arange(0, 64), picked)

@triton.jit
def running_sum(x, out):
    i = tl.arange(0, 1 << 19)
    tl.store(out + i, tl.cumsum(tl.load(x + i), 0))

x, out = np.zeros(1 << 19, np.int32), np.zeros(1 << 19, np.int32)
copy[(1,)](x, out, int(sys.argv[1]), 64)
count[(1,)](x, x, out)
running_sum[(1,)](x, out)
sys.exit(3)
"""


@pytest.fixture
def explain(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    # Triton imports PyTorch to look for a GPU, which takes seconds.
    (tmp_path / "torch.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "oarlock", "explain"]
    return lambda *arguments: subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True)


def problem_at(report, line):
    lines = report.splitlines()
    at = next(index for index, text in enumerate(lines) if f"job.py:{line}: " in text)
    assert lines[at].endswith(SCRIPT.splitlines()[line - 1].strip())
    assert "to mend it" in lines[at + 2]
    return lines[at + 1].strip()


def test_each_slow_line_is_listed_and_the_exit_status_passes(explain):
    result = explain("job.py", "1")
    assert result.returncode == 3
    assert "copy: all on the fast path" in result.stdout
    assert problem_at(result.stdout, 13).startswith("gather")
    assert problem_at(result.stdout, 14).startswith("scalar loop")
    assert problem_at(result.stdout, 19).startswith("big scratch buffer: 2048 KiB")


def test_a_guard_is_listed_when_it_fails_and_stages_are_dumped(explain, tmp_path):
    assert problem_at(explain("--dump", "stages", "job.py", "5").stdout, 9).startswith("failed guard")
    stages = {path.suffix: path.read_text() for path in (tmp_path / "stages").glob("copy-1.*")}
    assert set(stages) == {".ttir", ".tile", ".loop", ".expanded", ".ll", ".s"}
    assert "iota" in stages[".tile"]
    assert "oarlock_run:" in stages[".s"]


def test_a_missing_script_is_named(explain):
    result = explain("nothing.py")
    assert result.returncode == 2
    assert "there is no file nothing.py" in result.stderr
