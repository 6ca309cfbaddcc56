"""Oarlock's own ranges, and the counts behind their rates."""

import numpy as np
import oarlock
import pytest
import small_kernels
import triton
import triton.language as tl
from oarlock import _native, nvtx
from traces import Trace


@pytest.fixture
def recorded(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("NVTX", raising=False)

    def record(call):
        with oarlock.profile(tmp_path / "run.json"):
            call()
        trace = Trace(tmp_path / "run.json")
        trace.table = capsys.readouterr().err
        return trace

    return record


@triton.jit
def matmul(a, b, out, m, n, k, T: tl.constexpr):
    row, col = tl.program_id(0) * T + tl.arange(0, T), tl.program_id(1) * T + tl.arange(0, T)
    total = tl.zeros((T, T), tl.float32)
    for start in range(0, k, T):
        depth = start + tl.arange(0, T)
        left = tl.load(a + (row % m)[:, None] * k + depth[None, :], mask=depth[None, :] < k, other=0.0)
        right = tl.load(b + (col % n)[:, None] * k + depth[None, :], mask=depth[None, :] < k, other=0.0)
        total += tl.dot(left, tl.trans(right))
    tl.store(out + row[:, None] * n + col[None, :], total, mask=(row < m)[:, None] & (col < n)[None, :])


@triton.jit
def triangle(x, turns, step, FROM_MEMORY: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tile = tl.load(x + at)
    total = tl.zeros((16, 16), tl.float32)
    for _ in range(tl.load(turns) if FROM_MEMORY else tl.program_id(0) // step):
        total = tl.dot(tile, tile, total)
    tl.store(x + 256 * (1 + tl.program_id(0)) + at, total)


@triton.jit
def look_up(table, indices, out):
    i = tl.arange(0, 64)
    tl.store(out + tl.program_id(0) * 64 + i, tl.load(table + tl.load(indices + tl.program_id(0)) * 64 + i))


def test_a_launch_has_its_compilation_config_bytes_and_threads(recorded, cache_dir, two_threads):
    def step():
        with nvtx.range("step"):
            small_kernels.check_add(1_000_000, small_kernels.fresh(small_kernels.add))

    trace = recorded(step)
    compiled = ["step > compile add", f"step > compile add > compile add for {_native.selected_level()}"]
    assert trace.paths() == ["step", *compiled, "step > add"]
    (launch,) = trace.named("add")
    assert launch["args"] == {"grid": [7813, 1, 1], "config": "BLOCK=128", "bytes": 12_000_000}
    work = trace.named("work add")
    assert 1 <= len({part["tid"] for part in work}) == len(work) <= 2
    assert all(launch["ts"] < part["ts"] < part["ts"] + part["dur"] < launch["ts"] + launch["dur"] for part in work)
    *_, rate, grid, config = next(line for line in trace.table.splitlines() if line.startswith("add ")).split()
    assert (float(rate), grid, config) == (pytest.approx(12e3 / launch["dur"], rel=0.01, abs=0.01), "7813", "BLOCK=128")


def test_each_thread_that_takes_part_has_its_work(recorded, two_threads):
    @triton.jit
    def meet(arrived):
        tl.atomic_add(arrived, 1)
        while tl.atomic_add(arrived, 0) < 2:
            pass

    trace = recorded(lambda: meet[(2,)](np.zeros(1, np.int32)))
    assert len({part["tid"] for part in trace.named("work meet")}) == 2


def test_nvtx_0_leaves_only_the_users_ranges(recorded, monkeypatch):
    monkeypatch.setenv("NVTX", "0")
    assert recorded(nvtx.range("step")(small_kernels.check_add)).paths(without=()) == ["step"]


def test_tuning_has_a_trial_for_each_config_and_stays_out_of_the_kernels_row(recorded, cache_dir):
    tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128)], ["n"])(
        small_kernels.fresh(small_kernels.add)
    )
    x = np.ones(64, np.float32)
    trace = recorded(lambda: tuned[(1,)](x, x, x.copy(), 64))
    assert set(trace.paths(without=["compile"])) == {
        "tune add",
        "tune add > trial add",
        "tune add > trial add > add",
        "add",
    }
    assert [trial["args"]["config"] for trial in trace.named("trial add")] == ["BLOCK=64", "BLOCK=128"]
    assert [line.split()[1] for line in trace.table.splitlines() if line.startswith("add ")] == ["1"]


def test_a_failed_launch_ends_its_range(recorded, monkeypatch):
    def fail():
        with pytest.raises(oarlock.KernelError):
            small_kernels.shift[(1,)](np.ones(4, np.float32), np.ones(4, np.float32), 8)
        with nvtx.range("after"):
            pass

    monkeypatch.setenv("OARLOCK_CHECK", "1")
    assert recorded(fail).paths(without=["compile"]) == ["shift", "after"]


def test_a_matmul_counts_no_padding_and_each_operand_once(recorded):
    shapes = [(33, 50, 70), (3, 50, 70), (33, 50, 7)]

    def multiply():
        for m, n, k in shapes:
            a, b, out = (np.ones(shape, np.float32) for shape in [(m, k), (n, k), (m, n)])
            matmul[triton.cdiv(m, 16), triton.cdiv(n, 16)](a, b, out, m, n, k, 16)
            assert (out == k).all()

    trace = recorded(multiply)
    counts = [(launch["args"]["flops"], launch["args"]["bytes"]) for launch in trace.named("matmul")]
    assert counts == [(2 * m * n * k, 4 * (m * k + n * k + m * n)) for m, n, k in shapes]
    assert "GFLOP/s" in trace.table


def test_loops_are_counted_for_each_program_unless_data_bounds_them(recorded):
    def launch():
        for programs, step, from_memory in [(20, 2, False), (20, 2, True), (4200, 100, False)]:
            triangle[(programs,)](np.zeros(256 * 4201, np.float32), np.full(1, 3, np.int32), step, from_memory)

    few, unknown, sampled = (launch["args"].get("flops") for launch in recorded(launch).named("triangle"))
    assert (few, unknown) == (90 * 2 * 16**3, None)
    assert sampled == pytest.approx(100 * sum(range(42)) * 2 * 16**3, rel=0.01)


def test_a_lookup_is_not_credited_with_its_whole_table(recorded):
    table, out = np.ones((10_000, 64), np.float32), np.ones((5, 64), np.float32)
    trace = recorded(lambda: look_up[(5,)](table, np.arange(5, dtype=np.int32), out))
    assert trace.named("look_up")[0]["args"]["bytes"] == 2 * out.nbytes + 5 * 4
