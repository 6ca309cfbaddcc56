"""The ops that the GPU tests run."""

import numpy as np
import oarlock
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

CONFIGS = [triton.Config({"BLOCK": 64}, num_warps=1), triton.Config({"BLOCK": 256}, num_warps=2)]


@triton.autotune(CONFIGS, key=["size"])
@triton.jit
def add_moments(x, sums, size, BLOCK: tl.constexpr):
    group, i = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + group * size + i, i < size, other=0.0)
    tl.atomic_add(sums + 2 * group, tl.sum(v))
    tl.atomic_add(sums + 2 * group + 1, tl.sum(v * v))


@triton.autotune(CONFIGS, key=["size"])
@triton.jit
def normalise(x, sums, y, size, eps, BLOCK: tl.constexpr):
    group, i = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mean = tl.load(sums + 2 * group) / size
    scale = tl.rsqrt(tl.load(sums + 2 * group + 1) / size - mean * mean + eps)
    tl.store(y + group * size + i, (tl.load(x + group * size + i, i < size) - mean) * scale, i < size)


@oarlock.op
def norm(x, groups: int = 2, eps: float = 1e-5):
    count, size = x.shape[0] * groups, x.shape[1] // groups * x.shape[2]
    sums, y = oarlock.zeros((count, 2), "float32"), oarlock.empty_like(x)

    def grid(meta):
        return count, triton.cdiv(size, meta["BLOCK"])

    add_moments[grid](x, sums, size)
    normalise[grid](x, sums, y, size, eps)
    return y


def expected_norm(x, groups=2, eps=1e-5):
    grouped = x.astype(np.float64).reshape(len(x), groups, -1)
    return ((grouped - grouped.mean(2, keepdims=True)) / np.sqrt(grouped.var(2, keepdims=True) + eps)).reshape(x.shape)


@triton.jit
def add_each(x, count, flag, half: tl.float16, wide: tl.int64, pair):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    step = tl.where(flag, half.to(tl.float32), 0.0) + (wide >> 32) + pair[0] + pair[1]
    tl.store(x + i, tl.load(x + i, i < count) + step.to(x.dtype.element_ty), i < count)


@oarlock.op(mutates=["x"])
def bump(x, *, clustered: bool = False, cooperative: bool = False):
    """Adds 10, by way of a scalar of each size."""
    options = {"num_ctas": 2 if clustered else 1, "launch_cooperative_grid": cooperative}
    add_each[(triton.cdiv(x.numel(), 64),)](x, x.numel(), True, 2.0, 7 << 32, (-3, 4.0), **options)


@triton.jit
def reverse_in_blocks(x, y, BLOCK: tl.constexpr):
    """Gathering across warps puts the whole block in shared memory."""
    i = tl.arange(0, BLOCK)
    tl.store(y + i, tl.gather(tl.load(x + i, i < 100), tl.where(i < 100, 99 - i, i), 0), i < 100)


def reversal(*kibibytes):
    """Reverses 100 doubles, with a config that takes each amount of shared memory."""
    configs = [triton.Config({"BLOCK": size << 7}, num_warps=16) for size in kibibytes]
    kernel = triton.autotune(configs, key=[])(reverse_in_blocks)

    @oarlock.op
    def reverse(x):
        y = oarlock.empty_like(x)
        kernel[(1,)](x, y)
        return y

    return reverse


@triton.jit
def add_one_to_block(x):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(x + i, tl.load(x + i) + 1)


@oarlock.op(mutates=["x"])
def add_one(x):
    add_one_to_block[(1,)](x)


@triton.jit
def write_figures(y, is_cuda, processors, shared_memory):
    tl.store(y, is_cuda)
    tl.store(y + 1, processors)
    tl.store(y + 2, shared_memory)


@oarlock.op
def describe_device(x):
    device, y = oarlock.device(), oarlock.empty((3,), "int32")
    write_figures[(1,)](y, int(device.kind == "cuda"), device.processors, device.shared_memory)
    return y


@oarlock.op
def processors_as_constant(x):
    y = oarlock.empty((3,), "int32")
    write_figures[(1,)](y, 0, int(oarlock.device().processors), 0)
    return y


def set_blocks(arguments):
    rows, columns, depth = (arguments[f"BLOCK_{axis}"] for axis in "MNK")
    arguments["a"].block_shape = [rows, depth]
    arguments["b"].block_shape = [columns, depth]
    arguments["c"].block_shape = [rows, columns]


@triton.jit
def multiply_tiles(a, b, c, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    row, column = tl.program_id(0) * BLOCK_M, tl.program_id(1) * BLOCK_N
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, BLOCK_K):
        total = tl.dot(a.load([row, k]), b.load([column, k]).T, total)
    c.store([row, column], total.to(c.dtype))


def matmul_with(*tiles, **options):
    """`a @ b.T`, written as Triton's tutorial writes its TMA matmul. Each tile is a config."""
    blocks = [dict(zip(("BLOCK_M", "BLOCK_N", "BLOCK_K"), tile, strict=True)) for tile in tiles]
    configs = [triton.Config(it, pre_hook=set_blocks, **options) for it in blocks]
    kernel = triton.autotune(configs, key=["M", "N", "K"])(multiply_tiles)

    @oarlock.op
    def matmul(a, b):
        (m, k), n = a.shape, b.shape[0]
        c = oarlock.empty((m, n), a.dtype)
        descriptors = [TensorDescriptor.from_tensor(it, [1, 1]) for it in (a, b, c)]
        kernel[lambda meta: (triton.cdiv(m, meta["BLOCK_M"]), triton.cdiv(n, meta["BLOCK_N"]))](*descriptors, m, n, k)
        return c

    return matmul


descriptor_matmul = matmul_with((64, 32, 16), (32, 32, 32))
