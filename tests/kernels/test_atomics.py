"""Atomic updates with unused results go under locks, and must lose nothing to the hardware's atomics elsewhere."""

import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import triton
import triton.language as tl

WIDTH, PROGRAMS, LAUNCHES = 256, 1000, 20


@triton.jit
def add_ones(total, places, seen, HOW: tl.constexpr, WIDTH: tl.constexpr):
    i = tl.arange(0, WIDTH)
    old = tl.atomic_add(total + (tl.load(places + i) if HOW == "scattered" else i), 1, sem="relaxed")
    if HOW == "observed":
        tl.store(seen + i, old, mask=tl.program_id(0) == 0)


def launch(total, how, times=LAUNCHES):
    places, seen = np.arange(WIDTH)[::-1].copy(), np.zeros_like(total)
    for _ in range(times):
        add_ones[(PROGRAMS,)](total, places, seen, how, WIDTH)


@pytest.mark.parametrize("ways", [("rows", "observed"), ("scattered", "observed"), ("rows", "scattered")], ids="-".join)
def test_launches_from_several_threads_lose_no_update(ways, two_threads):
    total = np.zeros(WIDTH, np.int32)
    for how in ways:
        launch(total, how, 1)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda how: launch(total, how), ways))
    assert (total == 2 * (LAUNCHES + 1) * PROGRAMS).all()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("how", ["rows", "scattered"])
def test_processes_that_share_memory_lose_no_update(how):
    total = np.frombuffer(mmap.mmap(-1, 4 * WIDTH), np.int32)
    launch(total, how, 1)
    if (child := os.fork()) == 0:
        try:
            launch(total, how)
        finally:
            os._exit(0)
    launch(total, how)
    os.waitpid(child, 0)
    assert (total == (2 * LAUNCHES + 1) * PROGRAMS).all()


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_histogram_with_more_bins_than_a_thread_keeps(dtype, two_threads):
    @triton.jit
    def count(x, bins, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(bins + tl.load(x + i, mask=i < n), 1, mask=i < n)

    x, bins = np.random.default_rng(0).integers(0, 300_000, 1_000_001), np.zeros(300_000, dtype)
    count[(triton.cdiv(len(x), 512),)](x, bins, len(x), 512)
    np.testing.assert_array_equal(bins, np.bincount(x, minlength=len(bins)))
