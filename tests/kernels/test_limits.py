"""Each stated limit is above what real kernels use, and is refused at the kernel's line."""

import runpy
import sys

import numpy as np
import oarlock
import pytest
import triton
import triton.language as tl


@pytest.fixture
def kernel_of(tmp_path):
    """Makes a kernel of `x` and `n` from its lines."""

    def make(lines):
        head = ["import triton, triton.language as tl", "@triton.jit", "def kernel(x, n):"]
        (tmp_path / "made.py").write_text("\n".join([*head, *[f" {line}" for line in lines], ""]))
        return runpy.run_path(str(tmp_path / "made.py"))["kernel"]

    return make


@triton.jit
def count_up(out, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, tl.cumsum(tl.full([BLOCK], 1, tl.int32), 0))


def test_tile_size():
    out = np.zeros(2**20, np.int32)
    count_up[(1,)](out, 2**20)
    np.testing.assert_array_equal(out, np.arange(2**20) + 1)
    with pytest.raises(triton.CompilationError, match=r"(?s)tl\.arange\(0, BLOCK\).*maximum tensor numel \(1048576\)"):
        count_up[(1,)](out, 2**21)


def test_scratch(kernel_of):
    tiles = [f"t{index}" for index in range(130)]
    kernel = kernel_of(
        [
            "i = tl.arange(0, 1 << 20)",
            *[f"{tile} = tl.load(x + {index} + i)" for index, tile in enumerate(tiles)],
            "for _ in range(n):",
            *[f" {tile} *= {tile}" for tile in tiles],
            f"tl.store(x + i, {' + '.join(tiles)})",
        ]
    )
    with pytest.raises(oarlock.CompileError, match=r"made\.py:\d+: .*of scratch per thread, and the limit is 1024 MiB"):
        kernel[(1,)](np.zeros(2**21), 2)


@triton.jit
def nest(x, DEPTH: tl.constexpr):
    if DEPTH == 0:
        tl.store(x, -1)
    elif tl.atomic_add(x, 1) >= 0:
        nest(x, DEPTH - 1)
        tl.atomic_add(x + 1, 1)


def test_nesting():
    x, before = np.zeros(2, np.int32), sys.getrecursionlimit()
    # Triton's frontend meets Python's own limit first.
    sys.setrecursionlimit(10_000)
    try:
        nest[(1,)](x, 100)
        assert x.tolist() == [-1, 100]
        with pytest.raises(oarlock.CompileError, match=r"test_limits\.py:\d+: .*limit of 128"):
            nest[(1,)](x, 130)
    finally:
        sys.setrecursionlimit(before)
