"""Neighbouring programs that run as one must do what each would alone, however the threads share them out."""

import numpy as np
import oarlock
import pytest
import triton
import triton.language as tl
from pages import before_a_forbidden_page


@triton.jit
def row_times_matrix(x, w, out, m, k, n, BLOCK: tl.constexpr):
    row, col = tl.arange(0, 16)[:, None], tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((16, BLOCK), tl.float32)
    for done in range(0, k, 32):
        depth = done + tl.arange(0, 32)
        left = tl.load(x + row * k + depth[None, :], (row < m) & (depth < k)[None, :], 0)
        total = tl.dot(left, tl.load(w + depth[:, None] * n + col, (depth < k)[:, None] & (col < n), 0), total)
    tl.store(out + row * n + col, total, (row < m) & (col < n))


@triton.jit
def weighted_columns(x, w, out, m, k, n, BLOCK: tl.constexpr, WHERE: tl.constexpr = False):
    col, total = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.zeros((BLOCK,), tl.float32)
    for done in range(0, k, 32):
        depth = done + tl.arange(0, 32)[:, None]
        inside = (depth < k) & (col < n)[None, :]
        terms = tl.load(x + depth, depth < k, 0) * tl.load(w + depth * n + col[None, :], inside, 0)
        total += tl.sum(tl.where(inside, terms, 0) if WHERE else terms, 0)
    tl.store(out + col, total, col < n)


@pytest.mark.parametrize(
    ("kernel", "options"),
    [(row_times_matrix, [64]), *((weighted_columns, it) for it in ([2], [16], [4, True], [16, True]))],
)
def test_the_bits_do_not_depend_on_the_threads(kernel, options):
    rng, before = np.random.default_rng(0), oarlock.get_num_threads()
    x, w = rng.standard_normal((1, 301), np.float32), rng.standard_normal((301, 4995), np.float32)
    outs = np.empty((5, 1, 4995), np.float32)
    try:
        for threads, out in zip((1, 2, 3, 5, 8), outs, strict=True):
            oarlock.set_num_threads(threads)
            kernel[(triton.cdiv(4995, options[0]),)](x, w, out, 1, 301, 4995, *options)
    finally:
        oarlock.set_num_threads(before)
    np.testing.assert_allclose(outs[0], x.astype(np.float64) @ w, atol=1e-4)
    assert (outs == outs[0]).all()


@triton.jit
def unmasked_column_sums(x, out, rows, width, BLOCK: tl.constexpr):
    col, total = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.zeros((16, BLOCK), tl.int32)
    for done in range(tl.program_id(0) * 16, rows, tl.num_programs(0) * 16):
        total += tl.load(x + (done + tl.arange(0, 16))[:, None] * width + col[None, :])
    tl.atomic_add(out + col, tl.sum(total, 0))


@pytest.mark.parametrize("programs", [2, 5, 70])
def test_nothing_is_done_beyond_the_grid(programs, two_threads):
    values = np.random.default_rng(0).integers(-9, 9, (96, programs * 32), np.int32)
    x, out = before_a_forbidden_page(values.ravel()), before_a_forbidden_page(np.zeros(programs * 32, np.int32))
    unmasked_column_sums[(3, programs)](x, out, *values.shape, 32)
    np.testing.assert_array_equal(out, values.sum(0))


@triton.jit
def uses_of_the_block(x, out, USE: tl.constexpr):
    start, lane = tl.program_id(0) * 32, tl.arange(0, 32)
    value = tl.load(x + (start + lane))
    if USE == "lane":
        value += lane
    elif USE == "id":
        value += tl.program_id(0)
    elif USE == "sum":
        value += tl.sum(value)
    elif USE == "scan":
        value = tl.cumsum(value)
    elif USE == "flip":
        value = tl.flip(value, 0)
    else:
        tl.atomic_add(out + 32 * tl.num_programs(0), 1.0)
    tl.store(out + (start + lane), value)


@pytest.mark.parametrize("use", ["lane", "id", "sum", "scan", "flip", "count"])
def test_what_belongs_to_one_block_stays_in_it(use):
    x, out = np.arange(9 * 32, dtype=np.float32).reshape(9, 32), np.zeros(9 * 32 + 1, np.float32)
    uses_of_the_block[(9,)](x, out, use)
    added = {"lane": np.arange(32), "id": np.arange(9)[:, None], "sum": x.sum(1, keepdims=True)}
    want = {"scan": x.cumsum(1), "flip": x[:, ::-1]}.get(use, x + added.get(use, 0))
    np.testing.assert_array_equal(out, [*want.ravel(), 9 * (use == "count")])
