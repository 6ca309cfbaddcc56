"""The ranges of ops, from Python and with no Python."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import oarlock
import pytest
from oarlock import _native
from traces import LIBRARY, Trace, compile_c, record, run

EXAMPLE = Path(__file__).parents[2] / "examples" / "group_norm" / "norm.py"
X, WEIGHT = np.ones((1, 64, 4, 4), np.float32), np.ones(64, np.float32)
KERNELS = ["sums_kernel", "apply_kernel"]
WARM = ["warm", "warm > norm", *(f"warm > norm > {kernel}" for kernel in KERNELS)]


def test_a_first_call_shows_its_compilation_and_tuning(tmp_path, cache_dir, monkeypatch):
    monkeypatch.delenv("NVTX", raising=False)
    norm = runpy.run_path(str(EXAMPLE))["norm"]
    with oarlock.profile(tmp_path / "run.json"):
        norm(X, WEIGHT)
        with oarlock.nvtx.range("warm"):
            norm(X, WEIGHT)
    trace = Trace(tmp_path / "run.json")
    assert trace.paths()[-4:] == WARM
    for kernel in KERNELS:
        assert trace.named(f"compile {kernel}") and trace.named(f"compile {kernel} for {_native.selected_level()}")
        assert f"norm > tune {kernel} > trial {kernel} > {kernel}" in trace.paths()
        configs = {trial["args"]["config"] for trial in trace.named(f"trial {kernel}")}
        assert sorted(config.split(",")[0] for config in configs) == ["BLOCK=1024", "BLOCK=4096"]
    launch = trace.named("apply_kernel")[-1]["args"]
    assert (launch["grid"], launch["bytes"]) == ([1, 32, 1], 2 * X.nbytes + WEIGHT.nbytes + 32 * 2 * 4)
    assert "BLOCK=" in launch["config"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """It has its own copy of the library, as a deployment would."""
    folder = tmp_path_factory.mktemp("deployed")
    shutil.copy(LIBRARY, folder)
    norm = runpy.run_path(str(EXAMPLE))["norm"]
    oarlock.export(norm, folder / "norm.oar", examples=[(X, WEIGHT)], targets=[f"cpu:{_native.selected_level()}"])
    return compile_c(folder, "op_user.c", f"-L{folder}", "-loarlock", f"-Wl,-rpath,{folder}"), folder / "norm.oar"


def test_a_c_program_is_recorded(tmp_path, program):
    trace = record(tmp_path, program)
    assert trace.paths()[-4:] == WARM
    assert [event["name"] for event in trace.of_phase("e") + trace.of_phase("i")] == ["job", "done"]
    assert "norm (op)" in trace.table


def test_a_tool_hears_of_ops_only_if_asked(tmp_path, program):
    listener = compile_c(tmp_path, "listener.c", "-shared", "-fPIC")
    bundle = shutil.copy(program[1], tmp_path)

    def heard(**variables):
        return (
            run(program[0], bundle, NVTX_INJECTION64_PATH=listener, **variables)
            .stdout.replace("nvtx ", "")
            .splitlines()
        )

    calls, ending = heard(NVTX="1"), ["pop", "mark done", "end 7", "pop"]
    assert any(call.startswith("push trial sums_kernel: BLOCK=4096") for call in calls)
    warm = ["push warm", "push norm", "push sums_kernel", "pop", "push apply_kernel", "pop", "pop"]
    assert calls[calls.index("push warm") :] == warm + ending
    assert heard() == heard(NVTX="") == heard(NVTX="0") == ["start job", "push cold", "pop", "push warm", *ending]
