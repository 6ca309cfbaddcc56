"""Group norm on a GPU with channels last, where a program takes a chunk: some pixels of a column of `WIDTH` channels.

Columns are whole cache lines, and take no notice of groups. So a group has a piece in each column that it meets, and
`words` is [batch, groups, pieces, chunks, 2]. The chunks of a column take its slices of `ROWS` pixels in turn, so that
together they read memory in order. Each has `span` pixels, and they share the `extra` ones.
"""

import triton
import triton.language as tl

from .._overlap import await_inputs
from .gpu_sums import (
    add_pairs,
    collect,
    median,
    publish,
    shrinkage,
    statistics,
    store_statistics,
    three_places,
    uncentre,
)
from .gpu_tiles import divide, load_parameter, normalise, pack, prefetch, unpack


@triton.jit
def locate_chunk(chunk: tl.tensor, order: tl.tensor, cuts: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """A chunk's sample, its column, its index in that, the offset of its first pixel, and how many it has."""
    columns, by_columns, chunks, by_chunks = order
    channels, _, pixels, span, extra = cuts
    strip = divide(chunk, by_columns)
    sample = divide(strip, by_chunks)
    index = strip - sample * chunks
    length = span + tl.minimum(tl.maximum(extra - index * ROWS, 0), ROWS)
    return sample, chunk - strip * columns, index, (sample * pixels + index * ROWS) * channels, length


@triton.jit
def offset_of(pixel: tl.tensor, cuts: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """Of a chunk's pixel, from its first."""
    channels, leap = cuts[0], cuts[1]
    return (pixel & -ROWS) * leap + (pixel & (ROWS - 1)).to(tl.int64) * channels


@triton.jit
def load_slices(
    x: tl.tensor, exists: tl.tensor, left: tl.tensor, leap: tl.tensor, COUNT: tl.constexpr, EVICT: tl.constexpr
) -> tl.tensor:
    """From the slice that `x` points to, with `left` pixels to the end of the chunk."""
    ROWS: tl.constexpr = x.shape[0]
    slices = ()  # type: tl.tuple
    for part in tl.static_range(COUNT):
        inside = exists & (tl.arange(0, ROWS)[:, None] < left - part * ROWS)
        slices += (pack(tl.load(x + part * ROWS * leap, inside, eviction_policy=EVICT)),)
    return slices


@triton.jit
def centred_sums(
    x: tl.tensor,
    channel: tl.tensor,
    member: tl.tensor,
    length: tl.tensor,
    cuts: tl.tensor,
    FACTOR: tl.constexpr,
    ROWS: tl.constexpr,
    SLICES: tl.constexpr,
) -> tl.tensor:
    """For each group that `member` has a row for, a centre and the sums of x·FACTOR - centre and its square."""
    channels, leap = cuts[0], cuts[1]
    row, exists = tl.arange(0, ROWS)[:, None], channel < channels
    first = x + row.to(tl.int64) * channels + channel
    values = load_slices(first, exists, length, leap, SLICES, "")
    a, b, c = three_places(length)
    a, b, c = x + offset_of(a, cuts, ROWS), x + offset_of(b, cuts, ROWS), x + offset_of(c, cuts, ROWS)
    centre = median(tl.load(a + channel, exists), tl.load(b + channel, exists), tl.load(c + channel, exists)) * FACTOR
    total, squares = tl.zeros(first.shape, tl.float32), tl.zeros(first.shape, tl.float32)
    for start in range(0, length, SLICES * ROWS):
        left = length - start
        ahead = load_slices(first + (start + SLICES * ROWS) * leap, exists, left - SLICES * ROWS, leap, SLICES, "")
        for part in tl.static_range(SLICES):
            centred, inside = unpack(values[part], x) * FACTOR - centre, row < left - part * ROWS
            total = tl.where(inside, total + centred, total)
            squares = tl.where(inside, squares + centred * centred, squares)
        values = ahead
    total, squares = tl.reduce((total, squares), 0, add_pairs, keep_dims=True)
    # Until here, each channel has a centre of its own.
    common = tl.max(tl.where(member, centre, -float("inf")), 1)
    apart = centre - common[:, None]
    moved = total + length * apart
    squares += (total + moved) * apart
    total, squares = tl.reduce((tl.where(member, moved, 0.0), tl.where(member, squares, 0.0)), 1, add_pairs)
    return common, total, squares


@triton.jit
def publish_chunk(
    x: tl.tensor,
    words: tl.tensor,
    chunk: tl.tensor,
    order: tl.tensor,
    cuts: tl.tensor,
    grouping: tl.tensor,
    WIDTH: tl.constexpr,
    GROUPS: tl.constexpr,
    ROWS: tl.constexpr,
    SLICES: tl.constexpr,
) -> None:
    groups, per_group, by_per_group, pieces = grouping
    sample, column, index, offset, length = locate_chunk(chunk, order, cuts, ROWS)
    left, chunks = column * WIDTH, order[2]
    channel, group = left + tl.arange(0, WIDTH)[None, :], divide(left, by_per_group) + tl.arange(0, GROUPS)
    low, high = tl.maximum(group * per_group, left), tl.minimum(group * per_group + per_group, left + WIDTH)
    member, met = (channel >= low[:, None]) & (channel < high[:, None]), (low < high) & (group < groups)
    sums = centred_sums(x + offset, channel, member, length, cuts, 1.0, ROWS, SLICES)
    total, squares = uncentre(length * (high - low), sums, 1.0)
    if x.dtype.element_ty != tl.float16:
        fits = ~met | (sums[2] < float("inf"))
        if tl.min(fits.to(tl.int32)) == 0:
            shrunk = centred_sums(x + offset, channel, member, length, cuts, shrinkage(), ROWS, 1)
            again = uncentre(length * (high - low), shrunk, shrinkage())
            total, squares = tl.where(fits, total, again[0]), tl.where(fits, squares, again[1])
    pair = (group * pieces + column - group * per_group // WIDTH) * chunks + index
    publish(words + sample.to(tl.int64) * (2 * groups * pieces * chunks), pair, total, squares, met)


@triton.jit(
    do_not_specialize=[
        "groups",
        "per_group",
        "by_per_group",
        "pieces",
        "pixels",
        "span",
        "extra",
        "columns",
        "by_columns",
        "chunks",
        "by_chunks",
        "lag",
        "patience",
    ]
)
def normalise_columns(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    saved: tl.tensor,
    words: tl.tensor,
    channels: tl.int32,
    groups: tl.int32,
    per_group: tl.int32,
    by_per_group: tl.int64,
    pieces: tl.int32,
    pixels: tl.int64,
    span: tl.int32,
    extra: tl.int32,
    columns: tl.int32,
    by_columns: tl.int64,
    chunks: tl.int32,
    by_chunks: tl.int64,
    lag: tl.int32,
    patience: tl.int32,
    share: tl.float64,
    eps: tl.float32,
    SILU: tl.constexpr,
    WIDTH: tl.constexpr,
    GROUPS: tl.constexpr,
    ROWS: tl.constexpr,
    THREADS: tl.constexpr,
    SUM_SLICES: tl.constexpr,
    SLICES: tl.constexpr,
) -> None:
    """A program sums a chunk, and then normalises the one `lag` before it. A column meets up to `GROUPS` groups.

    With no `out`, the statistics go to `saved`.
    """
    leap = tl.cast(channels, tl.int64) * chunks
    order, cuts = (columns, by_columns, chunks, by_chunks), (channels, leap, pixels, span, extra)
    job, chunk, all_chunks = tl.program_id(0), tl.program_id(0) - lag, tl.num_programs(0) - lag
    if job < all_chunks:
        _, job_column, _, job_offset, job_length = locate_chunk(job, order, cuts, ROWS)
        for start in range(0, tl.minimum(job_length, 512), THREADS):
            pixel = start + tl.arange(0, THREADS)
            prefetch(x + job_offset + job_column * WIDTH + offset_of(pixel, cuts, ROWS), pixel < job_length)
    sample, column, index, offset, length = locate_chunk(tl.maximum(chunk, 0), order, cuts, ROWS)
    channel, first_group = column * WIDTH + tl.arange(0, WIDTH), divide(column * WIDTH, by_per_group)
    exists, group = channel[None, :] < channels, first_group + tl.arange(0, GROUPS)
    low = group * per_group
    met = (group < groups) & (low < column * WIDTH + WIDTH)
    await_inputs()
    gain = load_parameter(weight, channel[None, :], exists, 1.0)
    shift = load_parameter(bias, channel[None, :], exists, 0.0)
    total, squares = tl.zeros((GROUPS,), tl.float64), tl.zeros((GROUPS,), tl.float64)
    while job >= 0:
        if job < all_chunks:
            publish_chunk(
                x, words, job, order, cuts, (groups, per_group, by_per_group, pieces), WIDTH, GROUPS, ROWS, SUM_SLICES
            )
        job = -1
        if chunk >= 0:
            own = words + sample.to(tl.int64) * (2 * groups * pieces * chunks)
            count = tl.where(met, ((low + per_group - 1) // WIDTH - low // WIDTH + 1) * chunks, 0)
            total, squares, pair = collect(own, group * pieces * chunks, count, pieces * chunks, patience, 2 * THREADS)
            if pair >= 0:
                its_column = pair // chunks // pieces * per_group // WIDTH + pair // chunks % pieces
                job, patience = (sample * chunks + pair % chunks) * columns + its_column, 2
    if chunk >= 0:
        if out is None:
            starts_here = met & (low >= column * WIDTH) & (index == 0)
            store_statistics(saved, sample * groups + group, statistics(share, total, squares, eps), starts_here)
        else:
            # Backwards, since the caches have what was read last.
            row, top = tl.arange(0, ROWS)[:, None], (length - 1) & -(SLICES * ROWS)
            at = offset + row.to(tl.int64) * channels + channel[None, :]
            values = load_slices(x + at + top * leap, exists, length - top, leap, SLICES, "evict_first")
            mean, rest, rstd = statistics(share, total, squares, eps)
            slot = tl.minimum(divide(channel, by_per_group) - first_group, GROUPS - 1)
            mean, rest, rstd = tl.gather(mean, slot, 0), tl.gather(rest, slot, 0), tl.gather(rstd, slot, 0)
            stats, gains, shifts = (
                (mean[None, :], rest[None, :], rstd[None, :]),
                unpack(gain, weight),
                unpack(shift, bias),
            )
            for start in range(top, -1, -SLICES * ROWS):
                ahead = load_slices(
                    x + at + (start - SLICES * ROWS) * leap,
                    exists & (start > 0),
                    SLICES * ROWS,
                    leap,
                    SLICES,
                    "evict_first",
                )
                for part in tl.static_range(SLICES):
                    result = normalise(unpack(values[part], x), stats, gains, shifts, out, SILU)
                    inside = exists & (row < length - start - part * ROWS)
                    tl.store(
                        out + at + start * leap + part * ROWS * leap, result, inside, eviction_policy="evict_first"
                    )
                values = ahead
