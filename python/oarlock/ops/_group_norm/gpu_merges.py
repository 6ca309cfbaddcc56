"""Adds up the chunks' sums of group norm's gradients: into each group's row of `saved`, and for the parameters.

`sums` are as in gpu_gradients.py, and `moments` as in gpu_moments.py.
"""

import triton
import triton.language as tl

from .._overlap import await_inputs
from .._rows import affine
from .gpu_sums import add_fours, add_pairs, statistics, store_statistics

# The tile in which a program adds them up.
MERGED_CHANNELS, MERGED_ROWS = tl.constexpr(16), tl.constexpr(64)


@triton.jit
def add_rows(
    sums: tl.tensor, rows: tl.tensor, channel: tl.tensor, exists: tl.tensor, channels: tl.tensor, ROWS: tl.constexpr
) -> tl.tensor:
    plain, weighted = tl.zeros((ROWS, channel.shape[0]), tl.float32), tl.zeros((ROWS, channel.shape[0]), tl.float32)
    for start in range(0, rows, ROWS):
        row = start + tl.arange(0, ROWS)[:, None]
        at, inside = row.to(tl.int64) * 2 * channels + channel[None, :], (row < rows) & exists[None, :]
        plain += tl.load(sums + at, inside, 0.0)
        weighted += tl.load(sums + at + channels, inside, 0.0)
    return tl.reduce((plain, weighted), 0, add_pairs)


@triton.jit
def add_moment_rows(moments: tl.tensor, saved: tl.tensor, sizes: tl.tensor, channel: tl.tensor) -> tl.tensor:
    """As `add_rows`, from the sums of g and g·x."""
    ROWS: tl.constexpr = MERGED_ROWS // 4
    rows, chunks, groups, per_group = sizes
    channel, channels = channel[None, :], groups * per_group
    plain, weighted = tl.zeros((ROWS, MERGED_CHANNELS), tl.float32), tl.zeros((ROWS, MERGED_CHANNELS), tl.float32)
    for start in range(0, rows, ROWS):
        row = start + tl.arange(0, ROWS)[:, None]
        own, inside = moments + (row.to(tl.int64) * 4 + 2) * channels + channel, (row < rows) & (channel < channels)
        stats = saved + 5 * ((row // chunks).to(tl.int64) * groups + channel // per_group)
        mean = tl.load(stats, inside, 0.0).to(tl.float64) + tl.load(stats + 1, inside, 0.0).to(tl.float64)
        g, g_x = tl.load(own, inside, 0.0), tl.load(own + channels, inside, 0.0)
        plain += g.to(tl.float32)
        weighted += ((g_x - mean * g) * tl.load(stats + 2, inside, 0.0)).to(tl.float32)
    return tl.reduce((plain, weighted), 0, add_pairs)


@triton.jit
def store_parameter_gradients(
    sums: tl.tensor, saved: tl.tensor, sizes: tl.tensor, weight_grad: tl.tensor, bias_grad: tl.tensor
) -> None:
    """A program adds up `MERGED_CHANNELS` columns. Only moments need `saved`.

    `sizes` are the rows, the rows of a sample, the groups, and the channels of a group.
    """
    channel, channels = tl.program_id(0) * MERGED_CHANNELS + tl.arange(0, MERGED_CHANNELS), sizes[2] * sizes[3]
    if sums.dtype.element_ty == tl.float64:
        plain, weighted = add_moment_rows(sums, saved, sizes, channel)
    else:
        plain, weighted = add_rows(sums, sizes[0], channel, channel < channels, channels, MERGED_ROWS)
    if weight_grad is not None:
        tl.store(weight_grad + channel, weighted, channel < channels)
    if bias_grad is not None:
        tl.store(bias_grad + channel, plain, channel < channels)


@triton.jit(do_not_specialize=["rows", "channels"])
def parameter_gradients(
    sums: tl.tensor, weight_grad: tl.tensor, bias_grad: tl.tensor, rows: tl.tensor, channels: tl.tensor
) -> None:
    await_inputs()
    store_parameter_gradients(sums, None, (rows, 1, 1, channels), weight_grad, bias_grad)


@triton.jit(do_not_specialize=["groups", "per_group", "chunks"])
def merge_sums(
    sums: tl.tensor,
    weight: tl.tensor,
    saved: tl.tensor,
    groups: tl.int32,
    per_group: tl.int32,
    chunks: tl.int32,
    share: tl.tensor,
) -> None:
    """A program finds a group's two means."""
    group, channels = tl.program_id(0), groups * per_group
    sums += (group // groups).to(tl.int64) * chunks * 2 * channels
    await_inputs()
    first, second = tl.zeros((MERGED_CHANNELS,), tl.float32), tl.zeros((MERGED_CHANNELS,), tl.float32)
    for start in range(0, per_group, MERGED_CHANNELS):
        member = start + tl.arange(0, MERGED_CHANNELS)
        at, exists = group % groups * per_group + member, member < per_group
        gain = affine(tl.full((MERGED_CHANNELS,), 1.0, tl.float32), weight, None, at, exists)
        found = add_rows(sums, chunks, at, exists, channels, MERGED_ROWS)
        first += found[0] * gain
        second += found[1] * gain
    tl.store(saved + 5 * group.to(tl.int64) + 3, tl.sum(first) * share)
    tl.store(saved + 5 * group.to(tl.int64) + 4, tl.sum(second) * share)


@triton.jit(do_not_specialize=["groups", "per_group", "chunks"])
def merge_moments(
    moments: tl.tensor,
    weight: tl.tensor,
    saved: tl.tensor,
    groups: tl.int32,
    per_group: tl.int32,
    chunks: tl.int32,
    share: tl.float64,
    eps: tl.float32,
    BLOCK: tl.constexpr,
) -> None:
    """A program finds a group's statistics and its two means."""
    group, channels = tl.program_id(0), groups * per_group
    moments += (group // groups).to(tl.int64) * chunks * 4 * channels
    zeros = tl.zeros((BLOCK,), tl.float64)
    total, squares, plain, weighted = zeros, zeros, zeros, zeros
    await_inputs()
    for start in range(0, chunks * per_group, BLOCK):
        item = start + tl.arange(0, BLOCK)
        channel, exists = group % groups * per_group + item % per_group, item < chunks * per_group
        own = moments + (item // per_group).to(tl.int64) * 4 * channels + channel
        gain = affine(tl.full((BLOCK,), 1.0, tl.float32), weight, None, channel, exists)
        total += tl.load(own, exists, 0.0)
        squares += tl.load(own + channels, exists, 0.0)
        plain += tl.load(own + 2 * channels, exists, 0.0) * gain
        weighted += tl.load(own + 3 * channels, exists, 0.0) * gain
    total, squares, plain, weighted = tl.reduce((total, squares, plain, weighted), 0, add_fours)
    stats = statistics(share, total, squares, eps)
    store_statistics(saved, group, stats, True)
    tl.store(saved + 5 * group.to(tl.int64) + 3, plain * share)
    tl.store(saved + 5 * group.to(tl.int64) + 4, (weighted - total * share * plain) * stats[2] * share)
