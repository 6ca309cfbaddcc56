"""Small ops that several test files share."""

import runpy
from pathlib import Path

import numpy as np
import oarlock
import triton
import triton.language as tl

ROOT = Path(__file__).parents[1]


def example_norm():
    """A new op each time, with nothing traced or tuned."""
    return runpy.run_path(str(ROOT / "examples/group_norm/norm.py"))["norm"]


def reference_norm(x, weight, groups, eps=1e-5):
    grouped = np.asarray(x, np.float64).reshape(x.shape[0], groups, -1)
    normal = (grouped - grouped.mean(2, keepdims=True)) / np.sqrt(grouped.var(2, keepdims=True) + eps)
    return normal.reshape(x.shape) * np.asarray(weight)[:, None, None]


@triton.jit
def row_sum_kernel(x, sums, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    tl.store(sums + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * width + columns, columns < width, 0)))


@oarlock.op
def row_sum(x):
    rows, width = x.shape
    sums = oarlock.empty((rows,), x.dtype)
    row_sum_kernel[(rows,)](x, sums, width, BLOCK=triton.next_power_of_2(max(width, 1)))
    return sums


@triton.jit
def multiply_add_kernel(a, b, c, out, gain, count, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(a + i, i < count) * tl.load(b + i, i < count) * gain
    if c is not None:
        value += tl.load(c + i, i < count)
    tl.store(out + i, value, i < count)


def _multiply_add(a, b, c, out, gain):
    multiply_add_kernel[(triton.cdiv(a.numel(), 64),)](a, b, c, out, gain, a.numel(), 64)
    return out


@oarlock.op
def multiply_add(a, b, c=None, *, gain: float = 1.0):
    oarlock.require(a.shape == b.shape, f"b has the shape {b.shape}, but a has {a.shape}")
    return _multiply_add(a, b, c, oarlock.empty_like(a), gain)


@multiply_add.backward
def multiply_add_backward(grad, a, b, c=None, *, gain: float = 1.0):
    return multiply_add(grad, b, gain=gain), multiply_add(grad, a, gain=gain), None if c is None else grad


@oarlock.op(mutates=["total"])
def accumulate(total, a, b):
    """Returns `total`, and the product that was added to it."""
    product = multiply_add(a, b)
    return _multiply_add(a, b, total, total, 1.0), product


@triton.jit
def reverse_kernel(x, out, count, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + count - 1 - i, i < count), i < count)


@oarlock.op(mutates=["out"])
def reverse_into(x, out):
    reverse_kernel[(1,)](x, out, x.numel(), 256)


@triton.autotune([triton.Config({"BLOCK": block}) for block in (16, 64, 256)], key=["count"])
@triton.jit
def count_up_kernel(x, total, count, step, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i * step, i < count, 0) + 1
    tl.store(x + i * step, value, i < count)
    tl.atomic_add(total, tl.sum(tl.where(i < count, value, 0)))


@oarlock.op(mutates=["x"], strided=["x"])
def count_up(x):
    """Adds 1 in place, and returns the new sum: both show a trial that was not undone."""
    total = oarlock.zeros((), x.dtype)
    count_up_kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, total, x.numel(), x.stride(0))
    return total
