"""The jobs of `rows` and `dots`, spelt in other ways. Each is timed beside its plain spelling."""

import dataclasses

import dots
import rows
import torch
import triton
import triton.language as tl
from case import Case
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def softmax_of(v):
    e = tl.exp(v - tl.max(v, -1, keep_dims=True))
    return e / tl.sum(e, -1, keep_dims=True)


@triton.jit
def persistent_softmax_kernel(x, out, height, width, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), height, tl.num_programs(0), num_stages=4):
        v = tl.load(x + row * width + col, mask=col < width, other=float("-inf"))
        tl.store(out + row * width + col, softmax_of(v), mask=col < width)


def persistent_softmax(x):
    out = torch.empty_like(x)
    persistent_softmax_kernel[(8,)](x, out, *x.shape, BLOCK=triton.next_power_of_2(x.shape[1]))
    return out


@triton.jit
def several_rows_kernel(x, out, height, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    col = tl.arange(0, BLOCK)[None, :]
    inside = (row < height) & (col < width)
    v = tl.load(x + row * width + col, mask=inside, other=float("-inf"))
    tl.store(out + row * width + col, softmax_of(v), mask=inside)


def several_rows_softmax(x):
    out = torch.empty_like(x)
    several_rows_kernel[(triton.cdiv(x.shape[0], 4),)](x, out, *x.shape, 4, triton.next_power_of_2(x.shape[1]))
    return out


@triton.jit
def negated_masks_kernel(x, out, width, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + col
    v = tl.load(x + at, mask=~((col >= width) | (col < 0)), other=float("-inf"))
    tl.store(out + at, softmax_of(v), mask=width - 1 >= col)


def negated_masks_softmax(x):
    out = torch.empty_like(x)
    negated_masks_kernel[(x.shape[0],)](x, out, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return out


@triton.jit(do_not_specialize=["row_stride", "col_stride"])
def strided_softmax_kernel(x, out, width, row_stride, col_stride, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at = tl.program_id(0) * row_stride + col * col_stride
    tl.store(out + at, softmax_of(tl.load(x + at, mask=width > col, other=float("-inf"))), mask=width > col)


def strided_softmax(x):
    out = torch.empty_like(x)
    strided_softmax_kernel[(x.shape[0],)](x, out, x.shape[1], *x.stride(), BLOCK=triton.next_power_of_2(x.shape[1]))
    return out


@triton.jit
def while_sum_kernel(x, out, height, width, BLOCK_R: tl.constexpr, BLOCK_C: tl.constexpr):
    c = tl.program_id(0) * BLOCK_C + tl.arange(0, BLOCK_C)
    r = tl.arange(0, BLOCK_R)
    tile = x + r[:, None] * width + c[None, :]
    partial = tl.zeros((BLOCK_R, BLOCK_C), tl.float32)
    left = height
    while left > 0:
        partial += tl.load(tile, (r < left)[:, None] & (c < width)[None, :], 0.0)
        tile += BLOCK_R * width
        left -= BLOCK_R
    tl.store(out + c, tl.sum(partial, 0), mask=c < width)


def while_column_sum(x):
    out = torch.empty(x.shape[1])
    while_sum_kernel[(triton.cdiv(x.shape[1], 128),)](x, out, *x.shape, BLOCK_R=32, BLOCK_C=128)
    return out


@triton.jit
def flat_rope_kernel(x, cos, sin, out, count, HEADS: tl.constexpr, HALF: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < count
    d, head = i % HALF, i // HALF
    angle = i // (HALF * HEADS) * HALF + d
    c, s = tl.load(cos + angle, inside), tl.load(sin + angle, inside)
    at = head * 2 * HALF + d
    low, high = tl.load(x + at, inside), tl.load(x + at + HALF, inside)
    tl.store(out + at, low * c - high * s, inside)
    tl.store(out + at + HALF, high * c + low * s, inside)


def flat_rope(x, cos, sin):
    out, count = torch.empty_like(x), x.numel() // 2
    flat_rope_kernel[(triton.cdiv(count, 1024),)](x, cos, sin, out, count, x.shape[1], x.shape[2] // 2, 1024)
    return out


@triton.jit
def flat_embedding_kernel(table, ids, out, count, width, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    word = tl.load(ids + i // width, i < count)
    tl.store(out + i, tl.load(table + word * width + i % width, i < count), i < count)


def flat_embedding(table, ids):
    out = torch.empty(ids.numel(), table.shape[1])
    flat_embedding_kernel[(triton.cdiv(out.numel(), 1024),)](table, ids, out, out.numel(), table.shape[1], 1024)
    return out


@triton.jit
def interleaved_rope_kernel(x, cos, sin, out, HEADS: tl.constexpr, HALF: tl.constexpr, SPLIT: tl.constexpr):
    token = tl.program_id(0)
    d = tl.arange(0, HALF)[None, :]
    c, s = tl.load(cos + token * HALF + d), tl.load(sin + token * HALF + d)
    head = (token * HEADS + tl.arange(0, HEADS)[:, None]) * 2 * HALF
    if SPLIT:
        at = head + tl.arange(0, 2 * HALF)[None, :]
        even, odd = tl.split(tl.reshape(tl.load(x + at), (HEADS, HALF, 2)))
        tl.store(out + at, tl.interleave(even * c - odd * s, odd * c + even * s))
    else:
        even, odd = tl.load(x + head + 2 * d), tl.load(x + head + 2 * d + 1)
        tl.store(out + head + 2 * d, even * c - odd * s)
        tl.store(out + head + 2 * d + 1, odd * c + even * s)


def interleaved_rope(split):
    def run(x, cos, sin):
        out = torch.empty_like(x)
        interleaved_rope_kernel[(x.shape[0],)](x, cos, sin, out, x.shape[1], x.shape[2] // 2, split)
        return out

    return run


def interleaved_torch(x, cos, sin):
    even, odd, cos, sin = x[..., ::2], x[..., 1::2], cos[:, None], sin[:, None]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


@triton.jit
def channels_last_tile(groups, per_group, hw, BLOCK_HW: tl.constexpr, BLOCK_C: tl.constexpr):
    c = tl.arange(0, BLOCK_C)[None, :]
    p = tl.program_id(2) * BLOCK_HW + tl.arange(0, BLOCK_HW)[:, None]
    channel = tl.program_id(1) * per_group + c
    return (tl.program_id(0) * hw + p) * groups * per_group + channel, (p < hw) & (c < per_group), c, channel


@triton.jit
def channels_last_sums_kernel(x, sums, groups, per_group, hw, BLOCK_HW: tl.constexpr, BLOCK_C: tl.constexpr):
    at, inside, _, _ = channels_last_tile(groups, per_group, hw, BLOCK_HW, BLOCK_C)
    v = tl.load(x + at, inside, 0.0)
    sums += 2 * (tl.program_id(0) * groups + tl.program_id(1))
    tl.atomic_add(sums, tl.sum(v))
    tl.atomic_add(sums + 1, tl.sum(v * v))


@triton.jit
def channels_last_apply_kernel(
    x, sums, weight, bias, out, groups, per_group, hw, BLOCK_HW: tl.constexpr, BLOCK_C: tl.constexpr
):
    at, inside, c, channel = channels_last_tile(groups, per_group, hw, BLOCK_HW, BLOCK_C)
    sums += 2 * (tl.program_id(0) * groups + tl.program_id(1))
    mean = tl.load(sums) / (per_group * hw)
    y = (tl.load(x + at, inside) - mean) * tl.rsqrt(tl.load(sums + 1) / (per_group * hw) - mean * mean + 1e-5)
    y = y * tl.load(weight + channel, c < per_group) + tl.load(bias + channel, c < per_group)
    tl.store(out + at, y * tl.sigmoid(y), inside)


def channels_last_norm(x, weight, bias):
    batch, channels, height, width = x.shape
    sums, out = torch.zeros(batch, 32, 2), torch.empty_like(x)
    grid = (batch, 32, triton.cdiv(height * width, 256))
    sizes = 32, channels // 32, height * width, 256, triton.next_power_of_2(channels // 32)
    channels_last_sums_kernel[grid](x, sums, *sizes)
    channels_last_apply_kernel[grid](x, sums, weight, bias, out, *sizes)
    return out


def channels_last_inputs(*shape):
    x, weight, bias = rows.group_inputs(*shape)
    return x.contiguous(memory_format=torch.channels_last), weight, bias


@triton.jit
def descriptor_matmul_kernel(a, b, out, k, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    row, col = tl.program_id(0) * TM, tl.program_id(1) * TN
    total = tl.zeros((TM, TN), tl.float32)
    for step in range(tl.cdiv(k, TK)):
        total = tl.dot(a.load([row, step * TK]), b.load([step * TK, col]), total)
    out.store([row, col], total)


def descriptor_matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n)
    tiles = [TensorDescriptor.from_tensor(*pair) for pair in ((a, [128, 32]), (b, [32, 128]), (out, [128, 128]))]
    descriptor_matmul_kernel[(triton.cdiv(m, 128), triton.cdiv(n, 128))](*tiles, k, 128, 128, 32)
    return out


@triton.jit
def descriptor_transpose_kernel(x, out, height, width, BLOCK: tl.constexpr):
    source = tl.make_tensor_descriptor(x, [height, width], [width, 1], [BLOCK, BLOCK])
    target = tl.make_tensor_descriptor(out, [width, height], [height, 1], [BLOCK, BLOCK])
    row, col = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    target.store([col, row], source.load([row, col]).T)


def descriptor_transpose(x):
    out = torch.empty(x.shape[::-1])
    descriptor_transpose_kernel[(triton.cdiv(x.shape[0], 64), triton.cdiv(x.shape[1], 64))](x, out, *x.shape, 64)
    return out


@triton.jit(do_not_specialize=["a_m", "a_k", "b_k", "b_n"])
def looping_matmul_kernel(a, b, out, m, n, k, a_m, a_k, b_k, b_n, T: tl.constexpr, TK: tl.constexpr):
    """Persistent programs, a grouped order of tiles, a `while` over the depth, and no stride known."""
    tiles_m, tiles_n = tl.cdiv(m, T), tl.cdiv(n, T)
    for tile in range(tl.program_id(0), tiles_m * tiles_n, tl.num_programs(0)):
        first = tile // (8 * tiles_n) * 8
        height = min(tiles_m - first, 8)
        row = (first + tile % height) * T + tl.arange(0, T)[:, None]
        col = tile % (8 * tiles_n) // height * T + tl.arange(0, T)[None, :]
        total = tl.zeros((T, T), tl.float32)
        depth = tl.arange(0, TK)
        done = 0
        while done < k:
            left = tl.load(a + row * a_m + depth[None, :] * a_k, (row < m) & (depth < k)[None, :], 0.0)
            right = tl.load(b + depth[:, None] * b_k + col * b_n, (col < n) & (depth < k)[:, None], 0.0)
            total += tl.dot(left, right)
            depth += TK
            done += TK
        tl.store(out + row * n + col, total, (row < m) & (col < n))


def looping_matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n)
    looping_matmul_kernel[(2,)](a, b, out, m, n, k, *a.stride(), *b.stride(), 128, 32)
    return out


def respelt(plain: str, name: str, op, **changes) -> Case:
    case = next(case for case in (*rows.CASES, *dots.CASES) if case.name == plain)
    return dataclasses.replace(case, name=name, family="spellings", triton=op, plain=case.triton, **changes)


def narrow(name: str, channels: int) -> Case:
    shapes = (2, channels, 64, 64), (2, channels, 5, 17)
    return Case(name, "narrow", channels_last_norm, rows.group_torch, channels_last_inputs, *shapes)


CASES = [
    respelt("softmax_1000", "persistent", persistent_softmax),
    respelt("softmax_1000", "several_rows", several_rows_softmax),
    respelt("softmax_4100", "negated_masks", negated_masks_softmax),
    respelt("softmax_1000", "runtime_strides", strided_softmax),
    respelt("column_sum", "while_loop", while_column_sum),
    respelt("rope", "flat_rope", flat_rope),
    respelt("embedding", "flat_embedding", flat_embedding),
    respelt("transpose", "descriptor_transpose", descriptor_transpose, small=(72, 132)),
    respelt("matmul_1024", "descriptor_matmul", descriptor_matmul, small=(132, 20, 40)),
    respelt("matmul_1024", "looping_matmul", looping_matmul, small=(33, 140, 71)),
    *(
        Case(name, "narrow", interleaved_rope(split), interleaved_torch, rows.rope_inputs, (1024, 32, 128), (5, 4, 16))
        for name, split in (("rope_split_pairs", True), ("rope_strided_pairs", False))
    ),
    narrow("channels_last_4", 128),
    narrow("channels_last_8", 256),
    narrow("channels_last_10", 320),
]
