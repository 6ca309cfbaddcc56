"""Kernels whose AArch64 code is checked against PyTorch. `run.sh` runs them; plain `pytest` does not."""

import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close
from triton.language.extra import libdevice

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * n + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < n
    row = tl.load(x + i, mask=inside, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + i, weights / tl.sum(weights, 0), mask=inside)


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax(launch, dtype):
    x, out = torch.randn(5, 301).to(dtype), torch.empty(5, 301, dtype=dtype)
    launch(softmax, (5,), x, out, 301, BLOCK=512)
    assert_close(out, x.double().softmax(1).to(dtype))


@triton.jit
def matmul(a, b, out, m, n, k, SUM: tl.constexpr):
    rows, columns = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None], tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((32, 64), SUM)
    for start in range(0, k, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(a + rows * k + inner[None, :], mask=(rows < m) & (inner[None, :] < k), other=0)
        right = tl.load(b + inner[:, None] * n + columns, mask=(inner[:, None] < k) & (columns < n), other=0)
        total = tl.dot(left, right, total, out_dtype=SUM)
    tl.store(out + rows * n + columns, total, mask=(rows < m) & (columns < n))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8])
def test_matmul(launch, dtype):
    # Small integers make every sum exact, in any order.
    a, b = torch.randint(-99, 99, (45, 70)), torch.randint(-99, 99, (70, 83))
    total, total_dtype = (tl.int32, torch.int32) if dtype == torch.int8 else (tl.float32, torch.float32)
    out = torch.empty(45, 83, dtype=total_dtype)
    launch(matmul, (2, 2), a.to(dtype), b.to(dtype), out, 45, 83, 70, SUM=total)
    assert torch.equal(out, (a @ b).to(total_dtype))


@triton.jit
def statistics(x, column_sums, best, running, transposed):
    rows, columns = tl.arange(0, 16), tl.arange(0, 64)
    tile = tl.load(x + rows[:, None] * 64 + columns[None, :])
    tl.store(column_sums + columns, tl.sum(tile, 0))
    tl.store(best + rows, tl.argmax(tile, 1))
    tl.store(running + rows[:, None] * 64 + columns[None, :], tl.cumsum(tile, 1))
    tl.store(transposed + columns[:, None] * 16 + rows[None, :], tl.trans(tile))


def test_reductions_scan_and_transpose(launch):
    x = torch.randint(-999, 999, (16, 64)).float()
    results = [torch.empty(64), torch.empty(16, dtype=torch.int64), torch.empty(16, 64), torch.empty(64, 16)]
    launch(statistics, (1,), x, *results)
    assert_close(results, [x.sum(0), x.argmax(1), x.cumsum(1), x.T], rtol=0, atol=0)


@triton.jit
def shuffle(x, sources, targets, out, divisor):
    i = tl.arange(0, 128)
    source = tl.load(sources + i)
    value = tl.load(x + source, mask=source < 100, other=-7)
    tl.store(out + tl.load(targets + i), value // divisor + value % divisor, mask=i % 3 != 0)


def test_gather_scatter_and_division(launch):
    x, sources, targets = torch.randint(-9999, 9999, (100,)).short(), torch.randperm(128), torch.randperm(128)
    out, expected = torch.zeros(2, 128, dtype=torch.int32)
    launch(shuffle, (1,), x, sources, targets, out, 13)
    value, kept = torch.where(sources < 100, x[sources % 100], -7).int(), torch.arange(128) % 3 != 0
    expected[targets[kept]] = (value.div(13, rounding_mode="trunc") + value.fmod(13))[kept]
    assert torch.equal(out, expected)


@triton.jit
def apply(x, out, NAMES: tl.constexpr, BINARY: tl.constexpr):
    i = tl.arange(0, 256)
    for index in tl.static_range(len(NAMES)):
        if BINARY:
            value = getattr(libdevice, NAMES[index])(tl.load(x + i), tl.load(x + 255 - i))
        else:
            value = getattr(libdevice, NAMES[index])(tl.load(x + i))
        tl.store(out + index * 256 + i, value)


INLINE_IN_F64 = "exp exp2 log log2 log10 log1p rsqrt sqrt floor ceil"


@pytest.mark.parametrize(
    ("dtype", "binary", "names"),
    [
        (torch.float32, False, INLINE_IN_F64 + " expm1 sin tanh sinh cosh erf erfc asin acos atan asinh acosh atanh"),
        (torch.float32, True, "pow atan2 hypot fmod"),
        (torch.float64, False, INLINE_IN_F64),
    ],
)
def test_math(launch, dtype, binary, names):
    edges = torch.tensor([0.0, -0.0, 1, -1, 1e-40, -100, 88.5, 1e6, torch.inf, -torch.inf, torch.nan])
    x, names = torch.cat([edges, torch.randn(245) * 3]).to(dtype), tuple(names.split())
    out = torch.empty(len(names), 256, dtype=dtype)
    launch(apply, (1,), x, out, NAMES=names, BINARY=binary)
    operands, limits = (x.double(), x.double().flip(0))[: 1 + binary], torch.finfo(dtype)
    expected = {name: getattr(torch, name)(*operands).to(dtype) for name in names}
    found = dict(zip(names, out, strict=True))
    assert_close(found, expected, rtol=4 * limits.eps, atol=2 * limits.eps * limits.tiny, equal_nan=True)


@triton.jit
def convert(x, out):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + i, tl.load(x + i).to(out.dtype.element_ty))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (torch.float16, torch.bfloat16),
        (torch.bfloat16, torch.float16),
        (torch.float16, torch.float8_e4m3fn),
        (torch.float8_e4m3fn, torch.float32),
        (torch.float8_e5m2, torch.float16),
        (torch.float16, torch.int8),
        (torch.bfloat16, torch.int32),
    ],
)
def test_every_narrow_value_converts(launch, source, target):
    x = torch.arange(2**16).to(torch.int16 if source.itemsize == 2 else torch.int8).view(source)
    out = torch.empty(2**16, dtype=target)
    launch(convert, (64,), x, out)
    exact = x.double()
    if not target.is_floating_point:
        exact = exact.nan_to_num(0).clamp(torch.iinfo(target).min, torch.iinfo(target).max)
    elif target.itemsize == 1:
        exact = exact.clamp(torch.finfo(target).min, torch.finfo(target).max)
    assert_close(out.double(), exact.to(target).double(), rtol=0, atol=0, equal_nan=True)


@triton.jit
def tally(sums, halves, greatest, lock, guarded):
    i = tl.arange(0, 8)
    tl.atomic_add(sums + i, i.to(tl.float32), mask=i < 7)
    tl.atomic_add(halves + i, tl.full((8,), 1, tl.float16))
    tl.atomic_max(greatest, tl.program_id(0) * 7 % 1000)
    while tl.atomic_cas(lock, 0, 1) != 0:
        pass
    tl.store(guarded, tl.load(guarded) + 1)
    tl.atomic_xchg(lock, 0)


def test_atomics_and_a_spin_lock(launch):
    sums, halves = torch.zeros(7), torch.zeros(8, dtype=torch.float16)
    greatest, lock, guarded = torch.zeros(3, 1, dtype=torch.int32)
    launch(tally, (2000,), sums, halves, greatest, lock, guarded)
    assert sums.tolist() == [2000 * i for i in range(7)] and halves.tolist() == [2000] * 8
    assert [greatest.item(), lock.item(), guarded.item()] == [999, 0, 2000]
