"""Group norm's gradient with channels first, where a program holds a group and its gradient in registers."""

import triton
import triton.language as tl

from .._overlap import await_inputs
from .._rows import load_float
from .gpu_gradients import before_activation, with_parameters
from .gpu_groups import find_centre, held_statistics, load_parameters, tile_at, unpack_parameters
from .gpu_sums import add_pairs
from .gpu_tiles import pack, unpack


@triton.jit
def add_rows(by_vector: tl.tensor, sums: tl.tensor, per_group: tl.tensor, row: tl.tensor, channels: tl.tensor) -> None:
    """Adds the pairs of sums of a group's vectors into those of its channels."""
    which = tl.arange(0, 2)
    for first in range(0, per_group, 32):
        member, total = first + tl.arange(0, 32)[:, None], tl.zeros((32, 32, 2), tl.float32)
        for start in range(0, row, 32):
            vector = start + tl.arange(0, 32)[None, :]
            at, inside = 2 * (member * row + vector), (member < per_group) & (vector < row)
            total += tl.load(by_vector + at[:, :, None] + which[None, None, :], inside[:, :, None], 0.0)
        tl.store(sums + member + which[None, :] * channels, tl.sum(total, 1), member < per_group)


@triton.jit(do_not_specialize=["groups", "per_group", "size", "row", "by_row"])
def held_group_gradient(
    grad: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    by_vector: tl.tensor,
    sums: tl.tensor,
    groups: tl.int32,
    per_group: tl.int32,
    size: tl.int32,
    row: tl.int32,
    by_row: tl.int64,
    share: tl.float32,
    eps: tl.float32,
    SILU: tl.constexpr,
    VECTOR: tl.constexpr,
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """`by_vector` is [all groups, size, 2] and `sums` [batch, 2, channels]. With no parameters, both are `None`."""
    sample, first_channel = (tl.program_id(0) // groups).to(tl.int64), tl.program_id(0) % groups * per_group
    first_vector, rows = tl.program_id(0).to(tl.int64) * size, (row, by_row, row)
    grad, x, out = grad + first_vector * VECTOR, x + first_vector * VECTOR, out + first_vector * VECTOR
    await_inputs()
    tiles, grads, parameters = (), (), ()  # type: tl.tuple, tl.tuple, tl.tuple
    for part in tl.static_range(PARTS):
        at, inside = tile_at(part * TILE, size, rows, VECTOR, False, TILE)
        vector = part * TILE + tl.arange(0, TILE)[:, None]
        tiles += (pack(tl.load(x + at, inside)),)
        grads += (pack(tl.load(grad + at, inside)),)
        parameters += (load_parameters(weight, bias, first_channel, vector, inside, rows, VECTOR, False, False),)
    mean, rest, rstd = held_statistics(x, tiles, find_centre(x, size, rows, VECTOR, False), size, share, eps)

    plain, weighted = tl.zeros((TILE, 1), tl.float32), tl.zeros((TILE, 1), tl.float32)
    for part in tl.static_range(PARTS):
        if part * TILE < size:
            vector = part * TILE + tl.arange(0, TILE)[:, None]
            gain, shift = unpack_parameters(parameters[part], weight, bias, VECTOR)
            norm, inside = (mean, rest, rstd, gain, shift), vector < size
            normal, g = before_activation(unpack(grads[part], grad), unpack(tiles[part], x), True, norm, x, SILU)
            own_plain, own_weighted = tl.sum(g, 1, keep_dims=True), tl.sum(g * normal, 1, keep_dims=True)
            plain += tl.where(inside, own_plain * gain, 0.0)
            weighted += tl.where(inside, own_weighted * gain, 0.0)
            if sums is not None:
                tl.store(by_vector + 2 * (first_vector + vector), own_plain, inside)
                tl.store(by_vector + 2 * (first_vector + vector) + 1, own_weighted, inside)
    plain_sum, weighted_sum = tl.reduce((plain, weighted), 0, add_pairs, keep_dims=True)

    for part in tl.static_range(PARTS):
        if part * TILE < size:
            at, inside = tile_at(part * TILE, size, rows, VECTOR, False, TILE)
            gain, shift = unpack_parameters(parameters[part], weight, bias, VECTOR)
            norm = mean, rest, rstd, gain, shift
            normal, g = before_activation(unpack(grads[part], grad), unpack(tiles[part], x), True, norm, x, SILU)
            tl.store(out + at, (g * gain - plain_sum * share - normal * (weighted_sum * share)) * rstd, inside)
    if sums is not None:
        tl.debug_barrier()
        channels = groups * per_group
        add_rows(by_vector + 2 * first_vector, sums + sample * 2 * channels + first_channel, per_group, row, channels)


@triton.jit(do_not_specialize=["groups", "per_group", "row"])
def tile_group_gradient(
    grad: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    sums: tl.tensor,
    groups: tl.int32,
    per_group: tl.int32,
    row: tl.int32,
    share: tl.float32,
    eps: tl.float32,
    SILU: tl.constexpr,
    VECTOR: tl.constexpr,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """For small images: a channel of `row` vectors is a row of one tile, so a warp finds its sums."""
    pixels, channels, group = row * VECTOR, groups * per_group, tl.program_id(0)
    first = group.to(tl.int64) * per_group * pixels
    member, pixel = tl.arange(0, CHANNELS)[:, None], tl.arange(0, PIXELS)[None, :]
    channel, exists = group % groups * per_group + member, member < per_group
    at, inside = member * pixels + pixel, exists & (pixel < pixels)
    await_inputs()
    value, g = load_float(x + first + at, inside), load_float(grad + first + at, inside)
    centre = find_centre(x + first, per_group * pixels, None, 1, False)
    flat = tl.where(inside, value, centre).reshape(CHANNELS * PIXELS, 1)
    stats = held_statistics(x, (flat,), centre, CHANNELS * PIXELS, share, eps)
    norm = with_parameters(stats, weight, bias, channel, exists)
    normal, g = before_activation(g, value, inside, norm, x, SILU)
    plain, weighted = tl.reduce((g, g * normal), 1, add_pairs, keep_dims=True)
    sums += (group // groups).to(tl.int64) * 2 * channels + channel
    tl.store(sums, plain, exists)
    tl.store(sums + channels, weighted, exists)
    plain, weighted = tl.reduce((plain * norm[3], weighted * norm[3]), 0, add_pairs, keep_dims=True)
    tl.store(out + first + at, (g * norm[3] - plain * share - normal * (weighted * share)) * stats[2], inside)
