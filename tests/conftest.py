"""Gives the test run a cache of its own, and a way to run scripts in fresh processes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import oarlock
import pytest
import triton


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        # The tests are for the CPU, also on a machine with a GPU.
        triton.runtime.driver.set_active(triton.backends.backends["cpu"].driver())
        yield


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def two_threads():
    before = oarlock.get_num_threads()
    oarlock.set_num_threads(2)
    yield
    oarlock.set_num_threads(before)


@pytest.fixture
def compiles(monkeypatch):
    """The options of each run of our compiler."""
    from oarlock import _native

    calls, stock = [], _native.compile

    def compile(ttir, **options):
        calls.append(options)
        return stock(ttir, **options)

    monkeypatch.setattr(_native, "compile", compile)
    return calls


@pytest.fixture
def script(tmp_path):
    """Runs source in `copies` processes at once, and returns what the first printed."""

    def run(source, *, copies=1, torch=False, **variables):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(source))
        if not torch:
            # Triton imports PyTorch to look for a GPU, which takes seconds. This also shows that we do without it.
            (tmp_path / "torch.py").write_text("raise ImportError")
        hidden_gpus = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
        search = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
        env = os.environ | hidden_gpus | {"PYTHONPATH": search} | variables
        start = [sys.executable, path]
        processes = [subprocess.Popen(start, env=env, stdout=subprocess.PIPE, text=True) for _ in range(copies)]
        try:
            outputs = [process.communicate(timeout=300)[0] for process in processes]
        finally:
            for process in processes:
                process.kill()
        assert [process.returncode for process in processes] == [0] * copies
        return outputs[0]

    return run


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """The variables that make a new process find the stand-in GPU drivers."""
    from gpu import stand_in

    return stand_in.build(tmp_path_factory.mktemp("drivers"))


@pytest.fixture(params=["dygraph", "graph", "sot"])
def mode(request):
    """Converts a function or a layer for each of Paddle's ways to run it."""
    from paddle.jit.sot.utils import min_graph_size_guard
    from paddle_models import MODES

    with min_graph_size_guard(0):  # SOT leaves small graphs to dygraph.
        yield MODES[request.param]
