"""Kernels that several test files launch."""

import inspect

import numpy as np
import triton
import triton.language as tl


@triton.jit
def add(a, b, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(a + i, mask=i < n) + tl.load(b + i, mask=i < n), mask=i < n)


@triton.jit
def shift(source, target, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(target + i, tl.load(source + i))


@triton.jit
def store_scalar(out, value):
    tl.store(out, value)


def place_of(kernel, text):
    """The file and number of the first line of the kernel's body that holds `text`."""
    lines, first = inspect.getsourcelines(kernel.fn)
    return f"{inspect.getfile(kernel.fn)}:{first + next(n for n, line in enumerate(lines) if n > 1 and text in line)}"


def fresh(kernel):
    """The same kernel with nothing compiled in memory, as in a new process."""
    return triton.jit(kernel.fn)


def check_add(n=1000, kernel=add, **options):
    a, out = np.arange(n, dtype=np.float32), np.zeros(n, np.float32)
    compiled = kernel[(triton.cdiv(n, 128),)](a, a, out, n, 128, **options)
    np.testing.assert_array_equal(out, 2 * a)
    return compiled
