"""Tiles whose rows are a vector or a few, and reductions that share a nest."""

import numpy as np
import pytest
import triton
import triton.language as tl
from pages import before_a_forbidden_page


@triton.jit(do_not_specialize=["width"])
def activate(x, gains, scales, out, twice, height, width, stride, BLOCK: tl.constexpr):
    row, column = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None], tl.arange(0, BLOCK)[None, :]
    at, inside = row * stride + column, (row < height) & (column < width)
    y = tl.load(x + at, inside) * tl.load(gains + column, column < width) + tl.load(scales + row, row < height)
    tl.store(out + at, tl.exp2(y) + column, inside)
    tl.store(twice + at, y * 2, inside)


@pytest.mark.parametrize("block", [4, 8, 16, 32])
@pytest.mark.parametrize("in_place", [False, True])
def test_every_width_of_a_padded_row(block, in_place):
    rng, height = np.random.default_rng(0), 75
    for width in range(1, block + 1):
        stride = width + 3
        x = rng.integers(-3, 4, (height, stride)).astype(np.float32)
        gains, scales = (rng.integers(-3, 4, size).astype(np.float32) for size in (width, height))
        y = x[:, :width] * gains + scales[:, None]
        wanted = [x.copy() if in_place else np.full_like(x, 99), np.full_like(x, 99)]
        x, gains, scales, out, twice = map(
            before_a_forbidden_page, [x.ravel()[:-3], gains, scales, *(w.ravel()[:-3] for w in wanted)]
        )
        out = x if in_place else out
        wanted[0][:, :width], wanted[1][:, :width] = np.exp2(y) + np.arange(width), y * 2
        activate[(3,)](x, gains, scales, out, twice, height, width, stride, block)
        np.testing.assert_array_equal([out, twice], [w.ravel()[:-3] for w in wanted])


@triton.jit(do_not_specialize=["width"])
def moments(x, out, height, width, BLOCK: tl.constexpr):
    row, column = tl.arange(0, 64)[:, None], tl.arange(0, BLOCK)[None, :]
    at, inside = x + row * width + column, (row < height) & (column < width)
    v = tl.load(at, inside, 0.0)
    total = tl.sum(v)
    tl.atomic_add(out, total)
    tl.atomic_add(out + 1, tl.sum(v * v))
    tl.store(at, v + 1, inside)
    tl.store(out + 2, tl.sum(v * total))
    tl.store(out + 3, tl.sum(tl.load(at, inside, 0.0)))
    tl.store(out + 4, tl.max(v))


@pytest.mark.parametrize("block", [4, 8, 32])
def test_reductions_on_both_sides_of_a_store(block):
    for width in range(1, block + 1):
        v = np.random.default_rng(width).integers(-3, 4, 61 * width).astype(np.float32)
        out = np.zeros(5, np.float32)
        moments[(1,)](before_a_forbidden_page(v), out, 61, width, block)
        assert list(out) == [v.sum(), (v * v).sum(), v.sum() ** 2, (v + 1).sum(), v.max()]


@triton.jit
def extremes(x, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at, out = x + tl.program_id(0) * width + column, out + 2 * tl.program_id(0)
    tl.store(out, tl.argmax(tl.load(at, column < width, -float("inf")), 0))
    tl.store(out + 1, tl.argmin(tl.load(at, column < width, float("inf")), 0))


@pytest.mark.parametrize("width", [5, 37, 256, 1003])
def test_the_first_of_equal_extremes_wins(width):
    x = np.random.default_rng(0).integers(0, max(width // 8, 2), (200, width)).astype(np.float32)
    x[0], x[1], x[2] = -np.inf, np.inf, np.arange(width)
    out = np.empty((200, 2), np.int32)
    extremes[(200,)](x, out, width, triton.next_power_of_2(width))
    np.testing.assert_array_equal(out.T, [x.argmax(1), x.argmin(1)])
