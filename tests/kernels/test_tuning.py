"""`triton.autotune` on the CPU."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
import torch
import triton
import triton.language as tl
from small_kernels import add

pytestmark = pytest.mark.usefixtures("cache_dir")
CONFIGS = [triton.Config({"BLOCK": size}, num_warps=warps) for size in (16, 64) for warps in (2, 4, 8)]


def tuned_add(*timings, configs=CONFIGS):
    """A newly decorated kernel whose measurements come out as `timings`, and the list of those not yet taken."""
    left = list(timings)
    return triton.autotune(configs, key=["n"], do_bench=lambda call, quantiles: [left.pop(0)] * 3)(add), left


def launch(kernel, n=100, grid=lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),)):
    size = n if isinstance(n, int) else n.item()
    a, out = np.ones(size, np.float32), np.zeros(size, np.float32)
    kernel[grid](a, a, out, n)
    assert (out == 2).all()


def test_configs_that_run_the_same_code_are_measured_once():
    kernel, left = tuned_add(2, 1)
    launch(kernel)
    assert not left and kernel.best_config.kwargs == {"BLOCK": 64}


@pytest.mark.parametrize(
    "configs",
    [CONFIGS, [triton.Config({"BLOCK": size}, pre_hook=lambda named: None) for size in (16, 64)]],
    ids=["with a GPU's options", "with pre-hooks"],
)
def test_configs_that_differ_for_a_cpu_are_compiled_once_and_on_other_threads(configs, monkeypatch, two_threads):
    threads = []
    monkeypatch.setattr(triton.knobs.compilation, "listener", lambda **_: threads.append(threading.current_thread()))
    launch(triton.autotune(configs, key=[])(triton.jit(add.fn)))
    assert len(threads) == 2 and threading.current_thread() not in threads


def test_a_heuristic_that_reads_a_gpus_option_tells_configs_apart():
    left, configs = [3, 1, 2], [triton.Config({}, num_warps=warps) for warps in (2, 4, 8)]
    kernel = triton.heuristics({"BLOCK": lambda arguments: arguments["num_warps"] * 8})(add)
    kernel = triton.autotune(configs, key=[], do_bench=lambda call, quantiles: left.pop(0))(kernel)
    launch(kernel)
    assert not left and kernel.best_config.num_warps == 4


def test_with_tuning_off_the_first_config_that_compiles_is_taken(monkeypatch):
    monkeypatch.setenv("OARLOCK_TUNE", "0")

    @triton.autotune([triton.Config({"N": n}) for n in (1, 2, 3)], key=[], do_bench=lambda *_, **__: pytest.fail())
    @triton.jit
    def kernel(out, N: tl.constexpr):
        tl.static_assert(N > 1)
        tl.atomic_add(out, N)

    kernel[(1,)](out := np.zeros(1, np.int32))
    assert out[0] == 2


def test_one_binary_on_two_grids_is_measured_twice():
    @triton.jit
    def kernel(out, PROGRAMS: tl.constexpr):
        tl.store(out + tl.program_id(0), 1)

    left, out = [2, 1], np.zeros(3, np.int32)
    configs = [triton.Config({"PROGRAMS": count}) for count in (2, 3)]
    tuned = triton.autotune(configs, key=[], do_bench=lambda call, quantiles: left.pop(0))(kernel)
    tuned[lambda meta: (meta["PROGRAMS"],)](out)
    assert not left and out.all()


def test_results_are_kept_on_disk_unless_damaged_or_unwanted(cache_dir, monkeypatch):
    def best(*timings):
        kernel, left = tuned_add(*timings)
        launch(kernel)
        assert not left
        return kernel.best_config.kwargs["BLOCK"]

    assert [best(2, 1), best()] == [64, 64]
    (stored,) = cache_dir.rglob("tuning.bin")
    stored.write_bytes(stored.read_bytes()[:-3])
    assert [best(1, 2), best()] == [16, 16]
    monkeypatch.setenv("TRITON_CACHE_AUTOTUNING", "0")
    assert best(2, 1) == 64


def test_a_paddle_count_is_a_key_by_its_value():
    kernel, _ = tuned_add(2, 1)
    for _ in range(2):
        launch(kernel, paddle.ones([100]).numel())
    assert len(kernel.cache) == 1


@pytest.mark.parametrize("make", [np.array, torch.tensor, paddle.to_tensor], ids=["numpy", "torch", "paddle"])
def test_trial_runs_leave_no_trace(make):
    @triton.autotune(CONFIGS, key=[], reset_to_zero=["total"], restore_value=["x"])
    @triton.jit
    def kernel(x, total, BLOCK: tl.constexpr):
        i = tl.arange(0, BLOCK)
        v = tl.load(x + i, mask=i < 3, other=0) + 1
        tl.store(x + i, v, mask=i < 3)
        tl.atomic_add(total + i, v, mask=i < 3)

    x, total = make(np.arange(4, dtype=np.float32)), make(np.full(4, 9, np.float32))
    kernel[(1,)](x[1:], total[1:])
    assert (x.tolist(), total.tolist()) == ([0, 2, 3, 4], [9, 2, 3, 4])


@pytest.mark.parametrize("make", [np.array, torch.tensor, paddle.to_tensor], ids=["numpy", "torch", "paddle"])
def test_tensors_without_axes_are_reset_and_restored(make):
    @triton.autotune(CONFIGS, key=[], reset_to_zero=["total"], restore_value=["x"])
    @triton.jit
    def kernel(x, total, BLOCK: tl.constexpr):
        tl.atomic_add(total, tl.atomic_add(x, 1))

    x, total = make(np.array(5, np.float32)), make(np.array(9, np.float32))
    kernel[(1,)](x, total)
    assert (x.item(), total.item()) == (6, 5)


def test_a_config_that_does_not_compile_is_passed_over():
    @triton.autotune(CONFIGS, key=["LIMIT"])
    @triton.jit
    def kernel(out, LIMIT: tl.constexpr, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK > LIMIT, "too small")
        tl.store(out, BLOCK)

    out = np.zeros(1, np.int32)
    kernel[(1,)](out, 32)
    assert out[0] == 64
    with pytest.raises(triton.CompilationError, match="too small"):
        kernel[(1,)](out, 64)


def test_a_warm_up_measures_nothing():
    kernel, left = tuned_add(2, 1)
    triton.heuristics({})(kernel).warmup(torch.float32, torch.float32, torch.float32, 100, grid=None)
    assert left == [2, 1] and not kernel.cache


def test_threads_tune_at_once():
    kernel = triton.autotune(CONFIGS, key=["n"])(add)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: launch(kernel, n), [100, 200] * 8))
    assert len(kernel.cache) == 2


@pytest.mark.parametrize(("terminal", "quiet_seconds"), [(True, 0), (False, 0), (True, 1e9)])
def test_progress_shows_only_on_a_terminal_and_when_slow(capsys, monkeypatch, terminal, quiet_seconds):
    monkeypatch.setattr("oarlock._backend.tuning._QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    launch(tuned_add(2, 1)[0])
    assert ("Tuning add: config 2 of 2" in capsys.readouterr().err) == (terminal and not quiet_seconds)
