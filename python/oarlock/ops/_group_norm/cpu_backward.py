"""The gradients of group norm on the CPU.

With n the normalised input and g the gradient before the activation, all three follow from each channel's sums of g
and g·n. The statistics are found again, so that the forward op has one result.
"""

import triton
import triton.language as tl

import oarlock

from .._checks import Tensor
from .._rows import affine, load_float
from .cpu import Chunks, add_chunk_sums, load_statistics, program_chunk, store_chunk_sums, tile_at
from .layout import Layout


@triton.jit
def before_activation(
    grad: tl.tensor,
    normal: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    channel: tl.tensor,
    mask: tl.tensor,
    SILU: tl.constexpr,
) -> tl.tensor:
    if SILU:
        value = affine(normal, weight, bias, channel, mask)
        gate = 1 / (1 + tl.exp(-value))
        grad *= gate * (1 + value * (1 - gate))
    return grad


@triton.jit
def sum_gradient_chunks(
    grad: tl.tensor,
    x: tl.tensor,
    stats: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    sums: tl.tensor,
    batch: tl.int64,
    channels: tl.int64,
    pixels: tl.int64,
    SILU: tl.constexpr,
    LAST: tl.constexpr,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    sample, channel, first, end = program_chunk(channels, pixels, CHANNELS, PIXELS)
    mean, rest, rstd = load_statistics(stats, sample * channels + channel, batch * channels, channel < channels)
    plain, weighted = tl.zeros((CHANNELS, 1), tl.float32), tl.zeros((CHANNELS, 1), tl.float32)
    for start in range(first, end, PIXELS):
        at, inside = tile_at(sample, channel, start, channels, pixels, LAST, PIXELS)
        normal = tl.where(inside, (load_float(x + at, inside) - mean - rest) * rstd, 0.0)
        g = before_activation(load_float(grad + at, inside), normal, weight, bias, channel, channel < channels, SILU)
        plain += tl.sum(tl.where(inside, g, 0.0), 1, keep_dims=True)
        weighted += tl.sum(tl.where(inside, g * normal, 0.0), 1, keep_dims=True)
    store_chunk_sums(sums, channel, channels, plain, weighted)


@triton.jit
def merge_gradient_chunks(
    sums: tl.tensor,
    weight: tl.tensor,
    means: tl.tensor,
    groups: tl.int64,
    per_group: tl.int64,
    pixels: tl.int64,
    chunks: tl.int64,
) -> None:
    """Stores a group's means of weight·g and weight·g·n. `means` is [batch, groups, 2]."""
    group = tl.program_id(0).to(tl.int64)
    begin = group // groups * chunks
    plain, weighted = tl.zeros((), tl.float64), tl.zeros((), tl.float64)
    for start in range(0, per_group, 16):
        member = start + tl.arange(0, 16)
        channel, inside = group % groups * per_group + member, member < per_group
        first, second = add_chunk_sums(sums, begin, begin + chunks, channel, groups * per_group, inside)
        plain += tl.sum(affine(first, weight, None, channel, inside))
        weighted += tl.sum(affine(second, weight, None, channel, inside))
    tl.store(means + 2 * group, plain / (per_group * pixels))
    tl.store(means + 2 * group + 1, weighted / (per_group * pixels))


@triton.jit
def input_gradient(
    grad: tl.tensor,
    x: tl.tensor,
    stats: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    means: tl.tensor,
    out: tl.tensor,
    per_group: tl.int64,
    batch: tl.int64,
    channels: tl.int64,
    pixels: tl.int64,
    SILU: tl.constexpr,
    LAST: tl.constexpr,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    sample, channel, first, end = program_chunk(channels, pixels, CHANNELS, PIXELS)
    plane, exists = sample * channels + channel, channel < channels
    mean, rest, rstd = load_statistics(stats, plane, batch * channels, exists)
    own_means = means + plane // per_group * 2
    plain, weighted = tl.load(own_means, exists), tl.load(own_means + 1, exists)
    for start in range(first, end, PIXELS):
        at, inside = tile_at(sample, channel, start, channels, pixels, LAST, PIXELS)
        normal = (load_float(x + at, inside) - mean - rest) * rstd
        g = before_activation(load_float(grad + at, inside), normal, weight, bias, channel, exists, SILU)
        tl.store(out + at, (affine(g, weight, None, channel, exists) - plain - normal * weighted) * rstd, inside)


@triton.jit
def parameter_gradients(
    sums: tl.tensor,
    weight_grad: tl.tensor,
    bias_grad: tl.tensor,
    channels: tl.int64,
    all_chunks: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    channel = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    plain, weighted = add_chunk_sums(sums, 0, all_chunks, channel, channels, channel < channels)
    if weight_grad is not None:
        tl.store(weight_grad + channel, weighted.to(tl.float32), channel < channels)
    if bias_grad is not None:
        tl.store(bias_grad + channel, plain.to(tl.float32), channel < channels)


def backward(
    layout: Layout, grad: Tensor, sample: Tensor, weight: Tensor, bias: Tensor, eps: float, results: tuple[Tensor, ...]
) -> None:
    chunks, (out, weight_grad, bias_grad) = Chunks(layout), results
    batch, channels, pixels, per_group = layout.batch, layout.channels, layout.pixels, layout.per_group
    inputs, sizes = (grad, sample, chunks.statistics(sample, eps), weight, bias), (batch, channels, pixels)
    sums, means = chunks.empty_sums(), oarlock.empty((batch, layout.groups, 2), "float32")

    sum_gradient_chunks[chunks.grid](*inputs, sums, *sizes, layout.silu, **chunks.tile)
    merge_gradient_chunks[(batch * layout.groups,)](sums, weight, means, layout.groups, per_group, pixels, chunks.count)
    input_gradient[chunks.grid](*inputs, means, out, per_group, *sizes, layout.silu, **chunks.tile)
    if weight is not None or bias is not None:
        grid = (triton.cdiv(channels, 32),)
        parameter_gradients[grid](sums, weight_grad, bias_grad, channels, batch * chunks.count, BLOCK=32)
