"""Group norm on the CPU.

Each block of values is summed in f32 about a centre close to its mean, and the blocks' sums are added in f64. So the
variance does not cancel when the mean is large. The order of every sum depends on the shape alone.
"""

from typing import Any

import triton
import triton.language as tl

import oarlock

from .._checks import Tensor
from .._rows import affine, load_float
from .layout import Layout

# A program takes a whole group if there are this many, or if a group has no more than this many values.
MANY_GROUPS, SMALL_GROUP = 64, 1 << 16
# Otherwise it takes a chunk: this many tiles of pixels.
CHUNK_TILES = tl.constexpr(16)


@triton.jit
def uncentre(count: tl.tensor, centre: tl.tensor, total: tl.tensor, squares: tl.tensor) -> tl.tensor:
    """The sums of x and x², in f64, from those of x - centre and its square."""
    centre, total = centre.to(tl.float64), total.to(tl.float64)
    return count * centre + total, (count * centre + 2 * total) * centre + squares


@triton.jit
def sum_in_f64(x: tl.tensor, rows: tl.tensor, row_stride: tl.tensor, length: tl.tensor) -> tl.tensor:
    """The sums of x and x² over rows of a given length: the slow way, for a group whose sums overflow f32."""
    total, squares = tl.zeros((), tl.float64), tl.zeros((), tl.float64)
    for row in range(rows):
        for start in range(0, length, 32):
            at = start + tl.arange(0, 32)
            value = load_float(x + row * row_stride + at, at < length).to(tl.float64)
            total += tl.sum(value)
            squares += tl.sum(value * value)
    return total, squares


@triton.jit
def statistics(count: tl.tensor, total: tl.tensor, squares: tl.tensor, eps: tl.tensor) -> tl.tensor:
    """The mean as an f32 and what that leaves over, and the reciprocal standard deviation."""
    mean = total / count
    variance = tl.maximum(squares / count - mean * mean, 0.0, propagate_nan=tl.PropagateNan.ALL)
    rstd = 1 / tl.sqrt(variance + eps)
    return mean.to(tl.float32), (mean - mean.to(tl.float32)).to(tl.float32), rstd.to(tl.float32)


@triton.jit
def load_statistics(stats: tl.tensor, plane: tl.tensor, planes: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return (
        tl.load(stats + plane, mask),
        tl.load(stats + planes + plane, mask),
        tl.load(stats + 2 * planes + plane, mask),
    )


@triton.jit
def scale_and_shift(
    rest: tl.tensor, rstd: tl.tensor, weight: tl.tensor, bias: tl.tensor, channel: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """What makes `(x - mean) * scale + shift` the norm."""
    return affine(rstd, weight, None, channel, mask), affine(-rest * rstd, weight, bias, channel, mask)


@triton.jit
def activate(value: tl.tensor, SILU: tl.constexpr) -> tl.tensor:
    if SILU:
        value = value / (1 + tl.exp(-value))
    return value


@triton.jit
def normalise_groups(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    groups: tl.int64,
    per_group: tl.int64,
    pixels: tl.int64,
    eps: tl.float32,
    SILU: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program for each group, channels first. The second pass finds the group in the cache."""
    group, size = tl.program_id(0).to(tl.int64), per_group * pixels
    x += group * size
    out += group * size
    total, squares = tl.zeros((), tl.float64), tl.zeros((), tl.float64)
    for start in range(0, size, BLOCK):
        at, count = start + tl.arange(0, BLOCK), tl.minimum(size - start, BLOCK)
        value = load_float(x + at, at < size)
        centre = tl.sum(value) / count
        centred = tl.where(at < size, value - centre, 0.0)
        block_total, block_squares = uncentre(count, centre, tl.sum(centred), tl.sum(centred * centred))
        total += block_total
        squares += block_squares
    if not squares < float("inf"):
        total, squares = sum_in_f64(x, 1, 0, size)
    mean, rest, rstd = statistics(size, total, squares, eps)
    for member in range(per_group):
        scale, shift = scale_and_shift(rest, rstd, weight, bias, group % groups * per_group + member, True)
        for start in range(0, pixels, BLOCK):
            pixel = start + tl.arange(0, BLOCK)
            at, inside = member * pixels + pixel, pixel < pixels
            tl.store(out + at, activate((load_float(x + at, inside) - mean) * scale + shift, SILU), inside)


@triton.jit
def program_chunk(channels: tl.tensor, pixels: tl.tensor, CHANNELS: tl.constexpr, PIXELS: tl.constexpr) -> tl.tensor:
    """This program's sample, its column of channels, and where its chunk of pixels starts and ends."""
    program, span = tl.program_id(0).to(tl.int64), CHUNK_TILES * PIXELS
    blocks, chunks = tl.cdiv(channels, CHANNELS), tl.cdiv(pixels, span)
    channel = program % blocks * CHANNELS + tl.arange(0, CHANNELS)[:, None]
    first = program // blocks % chunks * span
    return program // blocks // chunks, channel, first, tl.minimum(first + span, pixels)


@triton.jit
def tile_at(
    sample: tl.tensor,
    channel: tl.tensor,
    start: tl.tensor,
    channels: tl.tensor,
    pixels: tl.tensor,
    LAST: tl.constexpr,
    PIXELS: tl.constexpr,
) -> tl.tensor:
    """The offsets and the mask of a tile of channels by pixels."""
    pixel = start + tl.arange(0, PIXELS)[None, :]
    at = (sample * pixels + pixel) * channels + channel if LAST else (sample * channels + channel) * pixels + pixel
    return at, (channel < channels) & (pixel < pixels)


@triton.jit
def store_chunk_sums(
    sums: tl.tensor, channel: tl.tensor, channels: tl.tensor, first: tl.tensor, second: tl.tensor
) -> None:
    """`sums` is [batch, chunks, 2, channels]."""
    at = tl.program_id(0) // tl.cdiv(channels, channel.shape[0]) * 2 * channels + channel
    tl.store(sums + at, first, channel < channels)
    tl.store(sums + at + channels, second, channel < channels)


@triton.jit
def add_chunk_sums(
    sums: tl.tensor, begin: tl.tensor, end: tl.tensor, channel: tl.tensor, channels: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """Both sums of some channels, over a range of the chunks of all samples."""
    first, second = tl.zeros(channel.shape, tl.float64), tl.zeros(channel.shape, tl.float64)
    for start in range(begin, end, 32):
        chunk = start + tl.arange(0, 32)[:, None]
        at, inside = chunk * 2 * channels + channel[None, :], (chunk < end) & mask[None, :]
        first += tl.sum(tl.load(sums + at, inside, other=0.0), 0)
        second += tl.sum(tl.load(sums + at + channels, inside, other=0.0), 0)
    return first, second


@triton.jit
def sum_chunks(
    x: tl.tensor,
    sums: tl.tensor,
    channels: tl.int64,
    pixels: tl.int64,
    LAST: tl.constexpr,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """Sums x and x² for each channel of a chunk, about the mean of its first tile."""
    sample, channel, first, end = program_chunk(channels, pixels, CHANNELS, PIXELS)
    at, inside = tile_at(sample, channel, first, channels, pixels, LAST, PIXELS)
    centre = tl.sum(load_float(x + at, inside), 1, keep_dims=True) / tl.minimum(end - first, PIXELS)
    total, squares = tl.zeros((CHANNELS, 1), tl.float32), tl.zeros((CHANNELS, 1), tl.float32)
    for start in range(first, end, PIXELS):
        at, inside = tile_at(sample, channel, start, channels, pixels, LAST, PIXELS)
        centred = tl.where(inside, load_float(x + at, inside) - centre, 0.0)
        total += tl.sum(centred, 1, keep_dims=True)
        squares += tl.sum(centred * centred, 1, keep_dims=True)
    total, squares = uncentre(end - first, centre, total, squares)
    store_chunk_sums(sums, channel, channels, total, squares)


@triton.jit
def merge_chunks(
    x: tl.tensor,
    sums: tl.tensor,
    stats: tl.tensor,
    groups: tl.int64,
    per_group: tl.int64,
    pixels: tl.int64,
    chunks: tl.int64,
    eps: tl.float32,
    LAST: tl.constexpr,
) -> None:
    """Finds a group's statistics, and stores them for each of its channels. `stats` is [3, batch, channels]."""
    group = tl.program_id(0).to(tl.int64)
    begin = group // groups * chunks
    total, squares = tl.zeros((), tl.float64), tl.zeros((), tl.float64)
    for start in range(0, per_group, 16):
        member = start + tl.arange(0, 16)
        channel = group % groups * per_group + member
        first, second = add_chunk_sums(sums, begin, begin + chunks, channel, groups * per_group, member < per_group)
        total += tl.sum(first)
        squares += tl.sum(second)
    if not squares < float("inf"):
        if LAST:
            first_value = x + (group // groups * pixels * groups + group % groups) * per_group
            total, squares = sum_in_f64(first_value, pixels, groups * per_group, per_group)
        else:
            total, squares = sum_in_f64(x + group * per_group * pixels, 1, 0, per_group * pixels)
    found = statistics(per_group * pixels, total, squares, eps)
    for start in range(0, per_group, 16):
        member = start + tl.arange(0, 16)
        for which in tl.static_range(3):
            at = (group + tl.num_programs(0).to(tl.int64) * which) * per_group + member
            tl.store(stats + at, found[which], member < per_group)


@triton.jit
def normalise_chunks(
    x: tl.tensor,
    stats: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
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
    scale, shift = scale_and_shift(rest, rstd, weight, bias, channel, channel < channels)
    for start in range(first, end, PIXELS):
        at, inside = tile_at(sample, channel, start, channels, pixels, LAST, PIXELS)
        tl.store(out + at, activate((load_float(x + at, inside) - mean) * scale + shift, SILU), inside)


class Chunks:
    """How the samples are cut into chunks."""

    def __init__(self, layout: Layout) -> None:
        channels, pixels = (512, 16) if layout.last else (1, 2048)
        if layout.permuted and layout.channels < 64:
            channels, pixels = 16, 512
        self.layout = layout
        self.tile: dict[str, Any] = {"LAST": layout.last, "CHANNELS": channels, "PIXELS": pixels, "num_warps": 8}
        self.count = triton.cdiv(layout.pixels, CHUNK_TILES.value * pixels)
        self.grid = (layout.batch * self.count * triton.cdiv(layout.channels, channels),)

    def empty_sums(self) -> Tensor:
        return oarlock.empty((self.layout.batch, self.count, 2, self.layout.channels), "float64")

    def statistics(self, sample: Tensor, eps: float) -> Tensor:
        layout = self.layout
        sums, stats = self.empty_sums(), oarlock.empty((3, layout.batch, layout.channels), "float32")
        sum_chunks[self.grid](sample, sums, layout.channels, layout.pixels, **self.tile)
        sizes = layout.groups, layout.per_group, layout.pixels, self.count
        merge_chunks[(layout.batch * layout.groups,)](sample, sums, stats, *sizes, eps, layout.last)
        return stats


def forward(layout: Layout, sample: Tensor, weight: Tensor, bias: Tensor, eps: float, out: Tensor) -> None:
    groups, per_group, pixels = layout.batch * layout.groups, layout.per_group, layout.pixels
    if not layout.last and (groups >= MANY_GROUPS) | (per_group * pixels <= SMALL_GROUP):
        sizes = layout.groups, per_group, pixels
        normalise_groups[(groups,)](sample, weight, bias, out, *sizes, eps, layout.silu, BLOCK=4096, num_warps=16)
    else:
        chunks = Chunks(layout)
        stats, sizes = chunks.statistics(sample, eps), (layout.batch, layout.channels, pixels)
        normalise_chunks[chunks.grid](sample, stats, weight, bias, out, *sizes, layout.silu, **chunks.tile)
