"""3x3 convolutions in a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray, arxiv.org/abs/1509.09308.

A tile of 6x6 inputs becomes 36 values, each of which meets one matrix of transformed weights, and those 36 products
become 4x4 outputs. A program does all three steps for a block of tiles, so that they meet in the cache. It transforms
the weights as it multiplies, since storing them transformed would take four times the memory and its bandwidth.
"""

# Triton takes no annotation on a tuple that grows.
# mypy: disable-error-code="assignment, misc"

from typing import Any

import triton
import triton.language as tl

import oarlock

from .._checks import Tensor
from ._linear import PANEL

# Polynomials are evaluated at 0, ±A, ±B and infinity. These round less than the usual 1 and 2.
A, B = tl.constexpr(0.625), tl.constexpr(1.5)
# What interpolation divides the values at 0, ±A and ±B by.
OVER_0 = tl.constexpr(1 / (A.value * B.value) ** 2)
OVER_A = tl.constexpr(1 / (2 * A.value**2 * (A.value**2 - B.value**2)))
OVER_B = tl.constexpr(1 / (2 * B.value**2 * (B.value**2 - A.value**2)))
TILES = 64


@triton.jit
def spread(d: tl.tuple) -> tl.tuple:
    """Six inputs along one axis, transformed."""
    even_a, odd_a = d[4] - B * B * d[2], d[3] - B * B * d[1]
    even_b, odd_b = d[4] - A * A * d[2], d[3] - A * A * d[1]
    first = d[4] - (A * A + B * B) * d[2] + A * A * B * B * d[0]
    last = d[5] - (A * A + B * B) * d[3] + A * A * B * B * d[1]
    return first, even_a + A * odd_a, even_a - A * odd_a, even_b + B * odd_b, even_b - B * odd_b, last


@triton.jit
def gather(m: tl.tuple) -> tl.tuple:
    """Four outputs along one axis, from six products."""
    even_a, odd_a = (m[1] + m[2]) * OVER_A, (m[1] - m[2]) * (OVER_A * A)
    even_b, odd_b = (m[3] + m[4]) * OVER_B, (m[3] - m[4]) * (OVER_B * B)
    return (
        m[0] * OVER_0 + even_a + even_b,
        odd_a + odd_b,
        A * A * even_a + B * B * even_b,
        A * A * odd_a + B * B * odd_b + m[5],
    )


@triton.jit
def corner(tile: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tuple:
    """The sample, and the row and column of the tile's first output."""
    down, across = tl.cdiv(height, 4), tl.cdiv(width, 4)
    return tile // across // down, tile // across % down * 4, tile % across * 4


@triton.jit
def transform_inputs(
    x: tl.tensor, to: tl.tensor, top: tl.tensor, left: tl.tensor, image: tl.tuple, pitch: tl.tensor
) -> None:
    """One tile. `image` is the height and width after upsampling, the channels, and the log of that upsampling."""
    height, width, channels, shift = image
    for start in range(0, channels, 512):
        channel = start + tl.arange(0, 512)
        lines = ()
        for i in tl.static_range(6):
            line = ()
            for j in tl.static_range(6):
                inside = (top + i >= 0) & (top + i < height) & (left + j >= 0) & (left + j < width)
                pixel = ((top + i) >> shift) * (width >> shift) + ((left + j) >> shift)
                line += (tl.load(x + pixel * channels + channel, inside & (channel < channels), other=0.0),)
            lines += (spread(line),)
        for j in tl.static_range(6):
            values = spread((lines[0][j], lines[1][j], lines[2][j], lines[3][j], lines[4][j], lines[5][j]))
            for i in tl.static_range(6):
                tl.store(to + (6 * i + j) * pitch + channel, values[i], channel < channels)


@triton.jit
def evaluate(index: tl.tensor, first: tl.tensor, stride: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """The polynomial of three weights, at one of the six points."""
    point = tl.where(index == 0, 0.0, tl.where(index < 3, A, B) * tl.where(index % 2 == 1, 1.0, -1.0))
    total = tl.where(index == 5, 0.0, 1.0) * tl.load(first, mask, other=0.0)
    total += tl.where(index == 5, 0.0, point) * tl.load(first + stride, mask, other=0.0)
    return total + tl.where(index == 5, 1.0, point * point) * tl.load(first + 2 * stride, mask, other=0.0)


@triton.jit
def multiply_tiles(
    inputs: tl.tensor,
    weight: tl.tensor,
    halfway: tl.tensor,
    products: tl.tensor,
    tiles: tl.tensor,
    channels: tl.tensor,
    pitch: tl.tensor,
    TILES: tl.constexpr,
    PANEL: tl.constexpr,
) -> None:
    """The 36 products for one panel. `halfway` holds its weights, transformed along the height alone."""
    tile, column, tap = tl.arange(0, TILES)[:, None], tl.arange(0, PANEL)[None, :], channels * PANEL
    for i in range(6):
        for start in range(0, 3 * tap, 4096):
            flat = start + tl.arange(0, 4096)
            tl.store(halfway + flat, evaluate(i, weight + flat, 3 * tap, flat < 3 * tap), flat < 3 * tap)
        for j in range(6):
            total = tl.zeros((TILES, PANEL), tl.float32)
            for start in range(0, channels, 64):
                channel = start + tl.arange(0, 64)
                at = (36 * tile + 6 * i + j) * pitch + channel[None, :]
                left = tl.load(inputs + at, (tile < tiles) & (channel[None, :] < channels), other=0.0)
                right = evaluate(j, halfway + channel[:, None] * PANEL + column, tap, channel[:, None] < channels)
                total = tl.dot(left, right, total, input_precision="ieee")
            tl.store(products + (36 * tile + 6 * i + j) * PANEL + column, total, tile < tiles)


@triton.jit
def transform_products(products: tl.tensor, to: tl.tensor, PANEL: tl.constexpr) -> None:
    """One tile, to 16 rows."""
    column = tl.arange(0, PANEL)
    lines = ()
    for i in tl.static_range(6):
        line = ()
        for j in tl.static_range(6):
            line += (tl.load(products + (6 * i + j) * PANEL + column),)
        lines += (gather(line),)
    for j in tl.static_range(4):
        values = gather((lines[0][j], lines[1][j], lines[2][j], lines[3][j], lines[4][j], lines[5][j]))
        for i in tl.static_range(4):
            tl.store(to + (4 * i + j) * PANEL + column, values[i])


@triton.jit(do_not_specialize=["operands", "image", "result"])
def convolve_tiles(
    x: tl.tensor,
    weight: tl.tensor,
    operands: tl.tuple,
    out: tl.tensor,
    inputs: tl.tensor,
    halfway: tl.tensor,
    products: tl.tensor,
    image: tl.tuple,
    result: tl.tuple,
    top_padding: tl.int64,
    left_padding: tl.int64,
    all_tiles: tl.int64,
    blocks: tl.int64,
    splits: tl.int64,
    pitch: tl.int64,
    FORMULA: tl.constexpr,
    TILES: tl.constexpr,
    PANEL: tl.constexpr,
) -> None:
    """Each program has its own part of `inputs`, `halfway` and `products`.

    A job is a block of tiles, and a split of the panels.
    """
    program, channels = tl.program_id(0).to(tl.int64), image[2].to(tl.int64)
    height, width, outputs = result
    inputs += program * TILES * 36 * pitch
    products += program * TILES * 36 * PANEL
    halfway += program * 3 * pitch * PANEL
    panels = tl.cdiv(outputs, PANEL)
    for job in range(program, blocks * splits, tl.num_programs(0)):
        first = job // splits * all_tiles // blocks
        tiles = (job // splits + 1) * all_tiles // blocks - first
        for tile in range(tiles):
            sample, top, left = corner(first + tile, height, width)
            source = x + sample * (image[0] >> image[3]) * (image[1] >> image[3]) * channels
            transform_inputs(source, inputs + tile * 36 * pitch, top - top_padding, left - left_padding, image, pitch)
        for panel in range(job % splits * panels // splits, (job % splits + 1) * panels // splits):
            panel_weight = weight + panel * 9 * channels * PANEL
            multiply_tiles(inputs, panel_weight, halfway, products, tiles, channels, pitch, TILES, PANEL)
            pixel, lane = tl.arange(0, 16)[:, None], tl.arange(0, PANEL)[None, :]
            column = panel * PANEL + lane
            for tile in range(tiles):
                transform_products(products + tile * 36 * PANEL, halfway, PANEL)
                sample, top, left = corner(first + tile, height, width)
                position = sample, top + pixel // 4, left + pixel % 4
                inside = (position[1] < height) & (position[2] < width) & (column < outputs)
                value = FORMULA(tl.load(halfway + pixel * PANEL + lane), None, operands, position, column, inside)
                tl.store(
                    out + ((sample * height + position[1]) * width + position[2]) * outputs + column, value, inside
                )


def convolve(x: Tensor, weight: Tensor, operands: Any, out: Tensor, image: Any, padding: Any, function: Any) -> None:
    batch, height, width, outputs = out.shape
    tiles, threads = batch * triton.cdiv(height, 4) * triton.cdiv(width, 4), oarlock.device().processors
    # Large blocks transform the weights less often. Where there are too few for the threads, the panels are split.
    fewest = oarlock.maximum(triton.cdiv(tiles, TILES), 1)
    splits = oarlock.maximum(oarlock.minimum(threads // fewest, triton.cdiv(outputs, PANEL)), 1)
    sharing = threads // splits
    blocks = oarlock.minimum(triton.cdiv(fewest, sharing) * sharing, tiles)
    programs = oarlock.minimum(threads, blocks * splits)
    # An odd number of cache lines keeps a tile's 36 rows from meeting in one set of the cache.
    pitch = triton.cdiv(x.shape[3], 32) * 32 + 16
    inputs = oarlock.empty((programs, TILES, 36, pitch), "float32")
    products = oarlock.empty((programs, TILES, 36, PANEL), "float32")
    halfway = oarlock.empty((programs, 3, pitch, PANEL), "float32")
    sizes = image, (height, width, outputs), padding[0], padding[2], tiles, blocks, splits, pitch
    convolve_tiles[(programs,)](x, weight, operands, out, inputs, halfway, products, *sizes, function, TILES, PANEL)
