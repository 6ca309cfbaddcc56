"""The passes of group norm's gradients on a GPU, and the kernel in which a program makes them all over a group.

With n the normalised input and g the gradient before the activation, all three follow from each channel's sums of g
and g·n. `sums` holds them as [batch, chunks, 2, channels]. A tile is `CHANNELS` by `PIXELS`, in either layout.
"""

import triton
import triton.language as tl

from .._overlap import await_inputs
from .._rows import affine, load_float
from .gpu_groups import chunk_sums, offset_of
from .gpu_sums import add_pairs, statistics
from .gpu_tiles import fast_tanh, prefetch


@triton.jit
def tile_at(
    channel: tl.tensor,
    start: tl.tensor,
    channels: tl.tensor,
    pixels: tl.tensor,
    LAST: tl.constexpr,
    PIXELS: tl.constexpr,
) -> tl.tensor:
    """A tile's offsets in its sample, and its pixels."""
    pixel = start + tl.arange(0, PIXELS)[None, :]
    at = pixel.to(tl.int64) * channels + channel if LAST else channel.to(tl.int64) * pixels + pixel
    return at, pixel


@triton.jit
def before_activation(
    g: tl.tensor, value: tl.tensor, inside: tl.tensor, norm: tl.tensor, x: tl.tensor, SILU: tl.constexpr
) -> tl.tensor:
    """Returns n, which is zero outside, and g. `x` is the pointer that `value` came from."""
    mean, rest, rstd, gain, shift = norm
    normal = tl.where(inside, (value - mean) * rstd - rest * rstd, 0.0)
    if SILU:
        value = normal * gain + shift
        if x.dtype.element_ty != tl.float32 and tl.target_info.is_cuda():
            gate = 0.5 + 0.5 * fast_tanh(0.5 * value)
        else:
            gate = 1 / (1 + tl.exp(-value))
        g *= gate * (1 + value * (1 - gate))
    return normal, g


@triton.jit
def load_tile(
    grad: tl.tensor, x: tl.tensor, at: tl.tensor, inside: tl.tensor, norm: tl.tensor, SILU: tl.constexpr
) -> tl.tensor:
    value, g = load_float(x + at, inside), load_float(grad + at, inside)
    return before_activation(g, value, inside, norm, x, SILU)


@triton.jit
def with_parameters(
    stats: tl.tensor, weight: tl.tensor, bias: tl.tensor, channel: tl.tensor, exists: tl.tensor
) -> tl.tensor:
    """The statistics, weights and biases of a column of channels."""
    ones = tl.full(channel.shape, 1.0, tl.float32)
    gain, shift = affine(ones, weight, None, channel, exists), affine(0 * ones, None, bias, channel, exists)
    return stats[0], stats[1], stats[2], gain, shift


@triton.jit
def sum_channels(
    grad: tl.tensor,
    x: tl.tensor,
    sums: tl.tensor,
    norm: tl.tensor,
    channel: tl.tensor,
    exists: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    channels: tl.tensor,
    pixels: tl.tensor,
    SILU: tl.constexpr,
    LAST: tl.constexpr,
    PIXELS: tl.constexpr,
) -> tl.tensor:
    """Stores and returns each channel's sums of g and g·n over a range of pixels."""
    plain = tl.zeros((channel.shape[0], PIXELS), tl.float32)
    weighted = tl.zeros(plain.shape, tl.float32)
    for start in range(begin, end, PIXELS):
        at, pixel = tile_at(channel, start, channels, pixels, LAST, PIXELS)
        normal, g = load_tile(grad, x, at, exists & (pixel < end), norm, SILU)
        plain += g
        weighted += g * normal
    plain, weighted = tl.reduce((plain, weighted), 1, add_pairs, keep_dims=True)
    tl.store(sums + channel, plain, exists)
    tl.store(sums + channels + channel, weighted, exists)
    return plain, weighted


@triton.jit
def store_input_gradient(
    grad: tl.tensor,
    x: tl.tensor,
    out: tl.tensor,
    norm: tl.tensor,
    means: tl.tensor,
    channel: tl.tensor,
    exists: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    channels: tl.tensor,
    pixels: tl.tensor,
    SILU: tl.constexpr,
    LAST: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """`means` are the group's means of weight·g and weight·g·n."""
    _, _, rstd, gain, _ = norm
    for start in range(begin, end, PIXELS):
        at, pixel = tile_at(channel, start, channels, pixels, LAST, PIXELS)
        inside = exists & (pixel < end)
        normal, g = load_tile(grad, x, at, inside, norm, SILU)
        tl.store(out + at, (g * gain - means[0] - normal * means[1]) * rstd, inside)


@triton.jit(do_not_specialize=["groups", "size", "row", "by_row"])
def group_gradient(
    grad: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    sums: tl.tensor,
    groups: tl.int32,
    size: tl.int32,
    row: tl.int32,
    by_row: tl.int64,
    per_group: tl.tensor,
    pixels: tl.tensor,
    share: tl.float64,
    eps: tl.float32,
    SILU: tl.constexpr,
    LAST: tl.constexpr,
    VECTOR: tl.constexpr,
    THREADS: tl.constexpr,
    TILE: tl.constexpr,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """A program makes three passes over a group, which its cache holds."""
    # Written so, the compiler sees that rows are whole vectors.
    if LAST:
        per_group = row * VECTOR
    else:
        pixels = row * VECTOR
    sample, first = (tl.program_id(0) // groups).to(tl.int64), tl.program_id(0) % groups * per_group
    channels = groups * per_group
    grad += sample * channels * pixels
    x += sample * channels * pixels
    out += sample * channels * pixels
    offset, rows = first if LAST else first.to(tl.int64) * pixels, (row, by_row, groups * row)
    # A vector in each 64 bytes, so that the later passes need not wait for memory.
    STEP: tl.constexpr = 512 // (VECTOR * x.dtype.element_ty.primitive_bitwidth)
    for start in range(0, size, THREADS * STEP):
        vector = start + tl.arange(0, THREADS) * STEP
        prefetch(x + offset + offset_of(vector, rows, VECTOR, LAST), vector < size)
        prefetch(grad + offset + offset_of(vector, rows, VECTOR, LAST), vector < size)
    await_inputs()
    total, squares = chunk_sums(x + offset, size, rows, VECTOR, LAST, TILE)
    stats = statistics(share, total, squares, eps)
    plain, weighted = tl.zeros((CHANNELS, 1), tl.float32), tl.zeros((CHANNELS, 1), tl.float32)
    for start in range(0, per_group, CHANNELS):
        member = start + tl.arange(0, CHANNELS)[:, None]
        channel, exists = first + member, member < per_group
        norm = with_parameters(stats, weight, bias, channel, exists)
        found = sum_channels(
            grad,
            x,
            sums + sample * 2 * channels,
            norm,
            channel,
            exists,
            0,
            pixels,
            channels,
            pixels,
            SILU,
            LAST,
            PIXELS,
        )
        plain += found[0] * norm[3]
        weighted += found[1] * norm[3]
    means = tl.sum(plain) * share.to(tl.float32), tl.sum(weighted) * share.to(tl.float32)
    for start in range(0, per_group, CHANNELS):
        member = start + tl.arange(0, CHANNELS)[:, None]
        channel, exists = first + member, member < per_group
        norm = with_parameters(stats, weight, bias, channel, exists)
        store_input_gradient(
            grad, x, out, norm, means, channel, exists, 0, pixels, channels, pixels, SILU, LAST, PIXELS
        )
