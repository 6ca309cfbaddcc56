"""Corners of the language that CPU backends tend to get wrong."""

import mmap

import numpy as np
import pytest
import torch
import triton
import triton.language as tl


def test_a_bf16_dot_of_ones():
    @triton.jit
    def kernel(x, out):
        at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        tl.store(out + at, tl.dot(tl.load(x + at), tl.load(x + at)))

    out = torch.zeros(256)
    kernel[(1,)](torch.ones(256, dtype=torch.bfloat16), out)
    assert (out == 16).all()


def test_every_f16_converts_to_fp8e5_as_in_pytorch():
    @triton.jit
    def kernel(x, out):
        i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(out + i, tl.load(x + i).to(tl.float8e5))

    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16)
    out = torch.empty(2**16, dtype=torch.float8_e5m2)
    kernel[(64,)](x, out)
    want = x.to(out.dtype)
    assert torch.equal(out.view(torch.uint8)[~x.isnan()], want.view(torch.uint8)[~x.isnan()])
    assert out.float()[x.isnan()].isnan().all()


@triton.jit
def larger_or_nan(a, a_index, b, b_index):
    a_nan, b_nan = a != a, b != b
    tie = (a == b) | (a_nan & b_nan)
    keep = (a > b) | (a_nan & (not b_nan)) | (tie & (a_index < b_index))
    return tl.where(keep, a, b), tl.where(keep, a_index, b_index)


def test_an_argmax_that_prefers_nan():
    @triton.jit
    def kernel(x, out):
        i = tl.arange(0, 128)
        _, index = tl.reduce((tl.load(x + tl.program_id(0) * 128 + i), i), 0, larger_or_nan)
        tl.store(out + tl.program_id(0), index)

    x, out = np.random.default_rng(0).integers(0, 20, (3, 128)).astype(np.float32), np.zeros(3, np.int32)
    x[1, [77, 101]] = x[2, 127] = np.nan
    kernel[(3,)](x, out)
    np.testing.assert_array_equal(out, x.argmax(1))


def philox(seed, counter):
    """The first word of Philox 4x32 with ten rounds."""
    words, key, low = [counter, 0, 0, 0], [seed % 2**32, seed >> 32], 2**32 - 1
    for _ in range(10):
        a, b = 0xD2511F53 * words[0], 0xCD9E8D57 * words[2]
        words = [b >> 32 ^ words[1] ^ key[0], b & low, a >> 32 ^ words[3] ^ key[1], a & low]
        key = [key[0] + 0x9E3779B9 & low, key[1] + 0xBB67AE85 & low]
    return words[0]


@pytest.mark.parametrize("seed", [42, 0x1234_5678_9ABC_DEF0, 2**64 - 3])
def test_randint_is_philox(seed):
    @triton.jit
    def kernel(out, seed):
        tl.store(out + tl.arange(0, 64), tl.randint(seed, tl.arange(0, 64)))

    out = np.zeros(64, np.uint32)
    kernel[(1,)](out, seed)
    assert out.tolist() == [philox(seed, counter) for counter in range(64)]


def test_a_spin_lock_guards_plain_accesses(two_threads):
    @triton.jit
    def kernel(lock, totals):
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        at = totals + tl.arange(0, 64)
        tl.store(at, tl.load(at) + 1)
        tl.atomic_xchg(lock, 0)

    totals = np.zeros(64, np.int32)
    kernel[(20_000,)](np.zeros(1, np.int32), totals)
    assert (totals == 20_000).all()


def test_a_shift_in_place():
    @triton.jit
    def kernel(p):
        i = tl.arange(0, 256)
        tl.store(p + i + 1, tl.load(p + i))

    x = np.arange(257, dtype=np.float32)
    kernel[(1,)](x)
    assert x.tolist() == [0, *range(256)]


@pytest.mark.parametrize("n", [3, 17, 100, 500])
def test_indices_that_wrap_within_a_block(n):
    @triton.jit
    def kernel(x, out, n):
        i = tl.program_id(0) * 128 + tl.arange(0, 128)
        tl.store(out + i, tl.load(x + i % n))

    out = np.zeros(256, np.int32)
    kernel[(2,)](np.arange(n, dtype=np.int32), out, n)
    np.testing.assert_array_equal(out, np.arange(256) % n)


def test_a_tensor_of_more_than_2_to_the_31_elements():
    @triton.jit
    def increment(x, first_block, n):
        i = (first_block + tl.program_id(0)).to(tl.int64) * 1024 + tl.arange(0, 1024)
        tl.store(x + i, tl.load(x + i, mask=i < n) + 1, mask=i < n)

    # Only the pages that are touched take memory.
    n = 2**31 + 3000
    x = np.frombuffer(mmap.mmap(-1, n + 8, mmap.MAP_PRIVATE), np.int8)
    increment[(5,)](x, 2**21 - 2, n)
    assert x[2**31 - 2056 :].tolist() == [0] * 8 + [1] * 5048 + [0] * 8
    assert not x[:4096].any()


def test_a_loop_is_unrolled_as_asked():
    @triton.jit
    def kernel(total, iterations):
        for i in tl.range(0, iterations, loop_unroll_factor=4):
            tl.atomic_add(total, i)

    total = torch.zeros(1, dtype=torch.int32)
    compiled = kernel[(1,)](total, 10)
    assert total.item() == 45
    assert compiled.asm["ttir"].count("tt.atomic_rmw") >= 4


@triton.jit
def extremes(x, out, SIZE: tl.constexpr):
    row = tl.load(x + tl.program_id(0) * SIZE + tl.arange(0, SIZE))
    out += tl.program_id(0) * 8
    tile = tl.reshape(row, (SIZE // 16, 16))
    running = tl.associative_scan(row, 0, larger)
    tl.store(out, tl.max(row))
    tl.store(out + 1, tl.min(row))
    tl.store(out + 2, tl.max(tl.max(tile, 0)))
    tl.store(out + 3, tl.min(tl.min(tile, 1)))
    tl.store(out + 4, tl.argmax(row, 0))
    tl.store(out + 5, tl.argmin(row, 0, tie_break_left=False))
    tl.store(out + 6, tl.sum(tl.where(tl.arange(0, SIZE) == SIZE - 1, running, 0)))
    tl.store(out + 7, tl.sum(tl.minimum(tl.maximum(row, tl.flip(row, 0)), 99) > 98))


@triton.jit
def larger(a, b):
    return tl.maximum(a, b).to(a.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_extremes_ignore_every_nan(dtype):
    """Row i has a signalling NaN at i, and a quiet one that is never across from it."""
    size, bits = 128, {2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]
    torch.manual_seed(0)
    x, rows = (torch.rand(size, size).argsort(1) - 64).to(dtype), torch.arange(size)
    x[rows, (rows + 2) % size] = torch.nan
    x.view(bits)[rows, rows] = torch.tensor(torch.inf, dtype=dtype).view(bits) + 1
    out = torch.zeros(size, 8)
    extremes[(size,)](x, out, size)
    high, low = x.float().nan_to_num(-99).max(1), x.float().nan_to_num(99).min(1)
    want = [high.values, low.values, high.values, low.values, high.indices, low.indices, high.values, 0 * rows]
    assert torch.equal(out, torch.stack(want, 1))
