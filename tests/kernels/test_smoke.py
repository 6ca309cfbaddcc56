"""One of everything that differs between Triton's versions. It needs only NumPy."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import triton
import triton.language as tl
from small_kernels import check_add
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

TRITON = tuple(map(int, triton.__version__.split(".")[:2]))
rng = np.random.default_rng(0)


def test_masked_add():
    check_add(100_001)


def test_softmax():
    @triton.jit
    def softmax(x, out, width, BLOCK: tl.constexpr):
        col = tl.arange(0, BLOCK)
        at = tl.program_id(0) * width + col
        v = tl.load(x + at, mask=col < width, other=float("-inf"))
        e = tl.exp(v - tl.max(v, 0))
        tl.debug_barrier()
        tl.store(out + at, e / tl.sum(e, 0), mask=col < width)

    x = rng.standard_normal((37, 100), np.float32)
    out = np.empty_like(x)
    softmax[(37,)](x, out, 100, 128)
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


def test_dot_of_any_size_in_a_loop():
    @triton.jit
    def matmul(a, b, out, k):
        m, n, step = tl.arange(0, 2)[:, None], tl.arange(0, 32)[None, :], tl.arange(0, 4)
        total = tl.zeros((2, 32), tl.float32)
        for done in range(0, k, 4):
            total += tl.dot(tl.load(a + m * k + done + step[None, :]), tl.load(b + (done + step[:, None]) * 32 + n))
        tl.store(out + m * 32 + n, total)

    a, b = (rng.integers(-9, 9, shape).astype(np.float32) for shape in [(2, 20), (20, 32)])
    out = np.empty((2, 32), np.float32)
    matmul[(1,)](a, b, out, 20)
    np.testing.assert_array_equal(out, a @ b)


def test_early_return_atomics_and_libdevice():
    @triton.jit
    def odd_tanh_sum(out):
        if tl.program_id(0) % 2 == 0:
            return
        tl.atomic_add(out, libdevice.tanh(tl.program_id(0) / 10))

    out = np.zeros(1, np.float32)
    odd_tanh_sum[(20,)](out)
    np.testing.assert_allclose(out, np.tanh(np.arange(1, 20, 2) / 10).sum(), rtol=1e-5)


def test_tuples_constants_and_none():
    Pair = namedtuple("Pair", "source scale")

    @triton.jit
    def kernel(out, pair, nested, absent, one):
        tl.static_assert(absent is None)
        tl.store(out, tl.load(pair.source) * pair.scale + nested[0] + nested[1][1] + nested[1][2] + one)

    out = np.zeros(1, np.float32)
    kernel[(1,)](out, Pair(np.array([3], np.int8), 0.5), (10, (None, 1, tl.constexpr(100))), None, 1)
    assert out[0] == 113.5


@pytest.mark.parametrize("padding", ["zero", "nan"])
def test_host_tensor_descriptor(padding):
    @triton.jit
    def kernel(source, out, last):
        tl.store(out + tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None, :], source.load([1, 0]))
        tl.store(out + 32, source.shape[0] * last)

    x, out = rng.standard_normal((3, 8), np.float32), np.ones(33, np.float32)
    base = SimpleNamespace(data_ptr=lambda: x.ctypes.data, dtype=descriptor_float32())
    kernel[(1,)](TensorDescriptor(base, [3, 8], [8, 1], [4, 8], padding), out, 7)
    np.testing.assert_array_equal(out, [*x[1:].flat, *[0 if padding == "zero" else np.nan] * 16, 21])


def descriptor_float32():
    """What a descriptor asks of a dtype."""
    return type("Float32", (), {"itemsize": 4, "is_floating_point": True, "__str__": lambda self: "float32"})()


@pytest.mark.skipif(TRITON >= (3, 9), reason="Triton 3.9 has no block pointers")
def test_block_pointer():
    @triton.jit
    def kernel(x, out, n):
        block = tl.make_block_ptr(x, (n,), (1,), (0,), (8,), (0,))
        tl.store(out + tl.arange(0, 8), tl.load(tl.advance(block, (4,)), boundary_check=(0,), padding_option="zero"))

    out = np.ones(8, np.float32)
    kernel[(1,)](np.arange(7, dtype=np.float32), out, 7)
    assert out.tolist() == [4, 5, 6, 0, 0, 0, 0, 0]


def test_fp8e4b15_converts_both_ways():
    @triton.jit
    def kernel(codes, values, again):
        i = tl.arange(0, 256)
        value = tl.load(codes + i).to(tl.float8e4b15, bitcast=True).to(tl.float32)
        tl.store(values + i, value)
        tl.store(again + i, (value * 1.01).to(tl.float8e4b15).to(tl.uint8, bitcast=True))

    codes, values, again = np.arange(256, dtype=np.uint8), np.empty(256, np.float32), np.empty(256, np.uint8)
    kernel[(1,)](codes, values, again)
    exponent, fraction = np.arange(128) // 8, np.arange(128) % 8
    magnitudes = (fraction / 8 + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - 15)
    np.testing.assert_array_equal(values, [*magnitudes, *-magnitudes])
    np.testing.assert_array_equal(again, codes - (codes % 128 == 127))


def test_autotune_with_heuristics():
    @triton.autotune([triton.Config({"BLOCK": size}) for size in (32, 64)], key=["n"], reset_to_zero=["total"])
    @triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
    @triton.jit
    def kernel(x, total, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(total, tl.sum(tl.load(x + i) if EVEN else tl.load(x + i, mask=i < n, other=0)))

    total = np.zeros(1, np.int32)
    kernel[lambda meta: (triton.cdiv(96, meta["BLOCK"]),)](np.arange(96, dtype=np.int32), total, 96)
    assert total[0] == 95 * 48


def test_do_bench():
    check_add()
    low, high = triton.testing.do_bench(check_add, warmup=1, rep=10, quantiles=[0, 1])
    assert 0 < low <= high


def test_gpu_launch_options_are_accepted():
    check_add(num_warps=8, num_stages=5, num_ctas=1, maxnreg=64, waves_per_eu=2, matrix_instr_nonkdim=16, kpack=2)
    with pytest.raises(KeyError, match="num_wraps"):
        check_add(num_wraps=8)
