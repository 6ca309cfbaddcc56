"""`oarlock explain` names what is slow, on its line, and nothing else."""

import subprocess
import sys

import pytest

SCRIPT = """\
import sys
import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice
@triton.jit(do_not_specialize=["stride"])
def copy(x, out, stride, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i * stride))

@triton.jit
def count(x, picks, bins):
    picked = tl.load(x + tl.load(picks + tl.arange(0, 64)))
    tl.atomic_xchg(bins + tl.arange(0, 64), picked)

@triton.jit
def running_sum(x, out):
    i = tl.arange(0, 1 << 19)
    tl.store(out + i, tl.cumsum(tl.load(x + i), 0))

@triton.jit
def every_function(x, out):
    v = tl.load(x + tl.arange(0, 64)).to(tl.float32)
    v = tl.fma(tl.exp(v), tl.exp2(v), tl.log(v)) + tl.log2(v) + tl.sin(v) + tl.cos(v) + tl.erf(v)
    v = tl.sqrt(v) + tl.sqrt_rn(v) + tl.rsqrt(v) + tl.div_rn(v, tl.floor(v)) + tl.ceil(v) + tl.sigmoid(v) % v
    tl.store(out + tl.arange(0, 64), v)

@triton.jit
def rare_function(x, out):
    v = libdevice.lgamma(tl.load(x + tl.arange(0, 64)).to(tl.float64))
    tl.store(out + tl.arange(0, 64), v)

x, out = np.zeros(1 << 19, np.int32), np.zeros(1 << 19, np.int32)
copy[(1,)](x, out, int(sys.argv[1]), 64)
count[(1,)](x, x, out)
running_sum[(1,)](x, out)
every_function[(1,)](x, out)
rare_function[(1,)](x, out)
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
    assert "every_function: all on the fast path" in result.stdout
    assert problem_at(result.stdout, 30).startswith("scalar loop: a math function")


def test_a_guard_is_listed_when_it_fails_and_stages_are_dumped(explain, tmp_path):
    assert problem_at(explain("--dump", "stages", "job.py", "5").stdout, 9).startswith("failed guard")
    stages = {path.suffix: path.read_text() for path in (tmp_path / "stages").glob("copy-1.*")}
    assert set(stages) == {".ttir", ".tile", ".loop", ".expanded", ".ll", ".s"}
    assert (tmp_path / "stages" / "copy-1.1-count_loops.tile").read_text().startswith("fn copy")
    assert "iota" in stages[".tile"]
    assert "oarlock_run:" in stages[".s"]


TUNED = """\
import os
import numpy as np
import triton
import triton.language as tl

os.chdir("/")
timings = [1, 2]

@triton.autotune([triton.Config({"GATHER": g}) for g in (False, True)], [], do_bench=lambda call, quantiles: [
    call(), timings.pop(0)][1])
@triton.jit
def copy(x, out, GATHER: tl.constexpr):
    i = tl.arange(0, 64)
    tl.store(out + i, tl.load(x + (tl.load(x + i) if GATHER else i)))

copy[(1,)](np.zeros(64, np.int32), np.zeros(64, np.int32))
raise KeyError("the script's own")
"""


def test_only_the_chosen_config_is_listed_and_an_exception_passes(explain, tmp_path, cache_dir):
    (tmp_path / "tuned.py").write_text(TUNED)
    result = explain("tuned.py")
    schedules, findings = result.stdout.strip().split("\n\n")
    title, schedule = schedules.splitlines()
    assert title == "Schedules of copy" and schedule.startswith("  tuned.py:14  1 store: 1 x 64 in vectors of")
    assert findings == "copy: all on the fast path"
    assert result.returncode == 1 and result.stderr.endswith('KeyError: "the script\'s own"\n')


COMPILED = """\
import torch, torch._inductor.config as config
config.cpu_backend, config.compile_threads = "triton", 1
torch.compile(lambda x, picks: x[picks] + 1)(torch.ones(99), torch.arange(64))
"""


def test_inductors_kernels_are_listed_with_their_lines(explain, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    (tmp_path / "torch.py").unlink()
    (tmp_path / "compiled.py").write_text(COMPILED)
    name, line, problem, _ = explain("compiled.py").stdout.strip().split("\n\n")[-1].splitlines()
    assert name.startswith("triton_poi_fused") and "tl.load(" in line and "gather" in problem


def test_checked_mode_is_refused(explain, monkeypatch):
    monkeypatch.setenv("OARLOCK_CHECK", "1")
    assert "unset OARLOCK_CHECK" in explain("job.py", "1").stderr


def test_a_missing_script_is_named(explain):
    result = explain("nothing.py")
    assert result.returncode == 2
    assert "there is no file nothing.py" in result.stderr
