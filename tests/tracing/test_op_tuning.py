"""Tuning in the runtime: it leaves no trace in the results, and what it learns is kept and bounded."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import oarlock
import pytest
import triton
import triton.language as tl
from operators import ROOT, count_up


@triton.autotune([triton.Config({"TURNS": turns}) for turns in (200_000, 1, 100_000)], key=["a", "b"])
@triton.jit
def spin_kernel(out, a, b, TURNS: tl.constexpr):
    for _ in range(TURNS):
        tl.atomic_add(out, 1)


@oarlock.op
def turns(x, a: int = 2, b: int = 2):
    """Tells which config ran."""
    out = oarlock.zeros((), "int32")
    spin_kernel[(1,)](out, a, b)
    return out


X = np.zeros(1, "f")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "turns.oar"
    oarlock.export(turns, path, examples=[(X,)], targets=["cpu:baseline"])
    return path


@pytest.fixture
def bundle(original, tmp_path):
    return Path(shutil.copy(original, tmp_path))


def stored(bundle):
    """The labels by key, for the one model and kernel."""
    (kernels,) = json.loads(Path(f"{bundle}.tuning").read_text())["results"].values()
    (labels,) = kernels.values()
    return labels


def test_accumulators_and_in_place_arguments_are_restored():
    for size in (5, 3000):
        x = np.zeros(2 * size, "f")
        assert count_up(x[::2]) == size
        assert x.tolist() == [1, 0] * size


def test_the_fastest_config_is_kept_beside_the_bundle(bundle, original):
    assert oarlock.load(bundle)(X) == 1
    assert bundle.read_bytes() == original.read_bytes()
    results = Path(f"{bundle}.tuning")
    results.write_text(results.read_text().replace("TURNS=1,", "TURNS=100000,"))
    assert oarlock.load(bundle)(X) == 100_000


def test_results_hold_for_one_device_model(bundle, two_threads):
    loaded = oarlock.load(bundle)
    loaded(X)
    oarlock.set_num_threads(1)
    loaded(X)
    models = json.loads(Path(f"{bundle}.tuning").read_text())["results"]
    assert sorted(model.rpartition(", ")[2] for model in models) == ["1 threads", "2 threads"]


def test_tuning_ahead_and_switched_off(bundle, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("OARLOCK_TUNE", "0")
        assert oarlock.load(bundle)(X) == 200_000
        assert os.listdir(bundle.parent) == [bundle.name]
    subprocess.run([sys.executable, "-m", "oarlock", "tune", bundle], check=True)
    monkeypatch.setenv("OARLOCK_TUNE", "0")
    assert oarlock.load(bundle)(X) == 1
    monkeypatch.setenv("OARLOCK_TUNE", "no")
    with pytest.raises(ValueError, match="OARLOCK_TUNE must be 0 or 1"):
        oarlock.load(bundle)


def test_results_that_cannot_be_stored_or_read_are_no_error(bundle):
    results = Path(f"{bundle}.tuning")
    # Permissions would not stop root.
    results.mkdir()
    assert oarlock.load(bundle)(X) == 1
    results.rmdir()
    results.write_text('{"format": 1, "resu')
    assert oarlock.load(bundle)(X) == 1 and len(stored(bundle)) == 1
    results.write_text('{"format": 2}')
    assert oarlock.load(bundle)(X) == 1 and results.read_text() == '{"format": 2}'


def test_keys_that_never_repeat_are_bounded(tmp_path):
    @oarlock.op
    def quick(x, a: int, b: int):
        out = oarlock.zeros((), "int32")
        triton.autotune([triton.Config({"TURNS": n}) for n in (1, 2)], key=["a", "b"])(spin_kernel.fn)[(1,)](out, a, b)

    oarlock.export(quick, tmp_path / "quick.oar", examples=[(X, 2, 2)], targets=["cpu:baseline"])
    loaded = oarlock.load(tmp_path / "quick.oar")
    for a in range(1025, 2049):
        loaded(X, a, 2)
    assert len(stored(tmp_path / "quick.oar")) == 1
    for a, b in np.ndindex(20, 20):
        loaded(X, 2**a, 2**b)
    assert len(stored(tmp_path / "quick.oar")) == 64


def test_processes_at_once_lose_no_result(bundle, script, tmp_path):
    (tmp_path / "ranks").mkdir()
    source = f"""
        import itertools, os, numpy as np, oarlock
        for rank in itertools.count():
            try:
                os.mkdir({str(tmp_path / "ranks")!r} + f"/{{rank}}")
                break
            except FileExistsError:
                pass
        turns = oarlock.load({str(bundle)!r})
        for b in range(1, 6):
            turns(np.zeros(1, "f"), 2 << rank, 2**b)
    """
    script(source, copies=3)
    assert len(stored(bundle)) == 15
    assert sorted(path.name for path in tmp_path.glob("turns*")) == ["turns.oar", "turns.oar.tuning"]


def test_pruning_hooks_and_configs_that_do_not_compile(tmp_path):
    def clear(named):
        named["out"].zero_()

    def prune(configs, named, **_):
        return [config for config in configs if config.kwargs["STEP"] <= named["limit"]]

    configs = [triton.Config({"STEP": step}, pre_hook=clear) for step in (3, 5)]

    @triton.autotune(configs, key=[], prune_configs_by={"early_config_prune": prune})
    @triton.jit
    def add_kernel(out, limit, STEP: tl.constexpr):
        tl.static_assert(STEP != 3, "not three")
        tl.atomic_add(out, STEP)

    @oarlock.op(mutates=["out"])
    def add(out, limit: int):
        add_kernel[(1,)](out, limit)
        return out

    oarlock.export(add, tmp_path / "add.oar", examples=[(np.ones(1, "i"), 9)], targets=["cpu:baseline"])
    assert [op(np.full(1, 70, "i"), 9) for op in (add, oarlock.load(tmp_path / "add.oar"))] == [5, 5]
    with pytest.raises(triton.CompilationError, match="not three"):
        add(np.ones(1, "i"), 4)


def test_results_of_the_first_format_are_still_used(tmp_path):
    def call():
        oarlock.load(tmp_path / "format-1.oar", "count_up")(np.zeros(9, "f"))
        return results.read_text()

    shutil.copy(ROOT / "tests/stored/format-1.oar", tmp_path)
    results = tmp_path / "format-1.oar.tuning"
    (this_machine,) = json.loads(call())["results"]
    old = (ROOT / "tests/stored/format-1.oar.tuning").read_text().replace("some machine", this_machine)
    results.write_text(old)
    assert call() == old
