"""Group norm's gradients with no activation, where one pass finds both the statistics and the gradient's sums.

The sum of g·n is `rstd * (Σg·x - mean * Σg)`, so it need not wait for the statistics. `moments` holds the sums of x,
x², g and g·x in f64, as [batch, chunks, 4, channels].
"""

import triton
import triton.language as tl

from .._overlap import await_inputs
from .._rows import load_float
from .gpu_chunk_gradients import locate_chunk
from .gpu_gradients import tile_at
from .gpu_sums import add_fours, median, shrinkage, three_places, uncentre
from .gpu_tiles import prefetch


@triton.jit
def channel_moments(
    grad: tl.tensor,
    x: tl.tensor,
    channel: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    channels: tl.tensor,
    pixels: tl.tensor,
    FACTOR: tl.constexpr,
    LAST: tl.constexpr,
    PIXELS: tl.constexpr,
) -> tl.tensor:
    """The four sums of a column of channels, taken in f32 about a centre, and whether none of them overflowed."""
    exists, places = channel < channels, three_places(end - begin)
    a = load_float(x + tile_at(channel, begin + places[0], channels, pixels, LAST, 1)[0], exists)
    b = load_float(x + tile_at(channel, begin + places[1], channels, pixels, LAST, 1)[0], exists)
    c = load_float(x + tile_at(channel, begin + places[2], channels, pixels, LAST, 1)[0], exists)
    centre, zeros = median(a, b, c) * FACTOR, tl.zeros((channel.shape[0], PIXELS), tl.float32)
    total, squares, plain, weighted = zeros, zeros, zeros, zeros
    for start in range(begin, end, PIXELS):
        at, pixel = tile_at(channel, start, channels, pixels, LAST, PIXELS)
        inside = exists & (pixel < end)
        centred, g = tl.where(inside, load_float(x + at, inside) * FACTOR - centre, 0.0), load_float(grad + at, inside)
        total += centred
        squares += centred * centred
        plain += g
        weighted += g * centred
    total, squares, plain, weighted = tl.reduce((total, squares, plain, weighted), 1, add_fours, keep_dims=True)
    fits = squares + tl.abs(weighted) < float("inf")
    total, squares = uncentre(end - begin, (centre, total, squares), FACTOR)
    plain = plain.to(tl.float64)
    return (total, squares, plain, (weighted.to(tl.float64) + centre.to(tl.float64) * plain) * (1 / FACTOR)), fits


@triton.jit
def sum_moment_chunks(
    grad: tl.tensor,
    x: tl.tensor,
    moments: tl.tensor,
    channels: tl.tensor,
    pixels: tl.tensor,
    span: tl.tensor,
    LAST: tl.constexpr,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """Backwards, so that the cache has the first chunks for the next pass."""
    chunk = tl.num_programs(0) - 1 - tl.program_id(0)
    sample, row, channel, begin, end = locate_chunk(chunk, channels, pixels, span, CHANNELS)
    grad += sample * channels * pixels
    x += sample * channels * pixels
    if CHANNELS == 1:
        # The centre has to come before the loop's loads, which need then not wait for memory again.
        pixel = begin + tl.arange(0, 128)[None, :] * (1024 // x.dtype.element_ty.primitive_bitwidth)
        prefetch(x + channel.to(tl.int64) * pixels + pixel, pixel < end)
        prefetch(grad + channel.to(tl.int64) * pixels + pixel, pixel < end)
    await_inputs()
    found, fits = channel_moments(grad, x, channel, begin, end, channels, pixels, 1.0, LAST, PIXELS)
    if x.dtype.element_ty != tl.float16 or grad.dtype.element_ty != tl.float16:  # noqa: SIM102
        if tl.min(fits.to(tl.int32)) == 0:
            shrunk, _ = channel_moments(grad, x, channel, begin, end, channels, pixels, shrinkage(), LAST, PIXELS)
            # Shrinking would lose the other channels.
            found = (
                tl.where(fits, found[0], shrunk[0]),
                tl.where(fits, found[1], shrunk[1]),
                found[2],
                tl.where(fits, found[3], shrunk[3]),
            )
    for which in tl.static_range(4):
        tl.store(moments + (row * 4 + which) * channels + channel, found[which], channel < channels)
