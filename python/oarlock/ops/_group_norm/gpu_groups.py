"""Group norm on a GPU, where a program takes a group or a chunk of one.

A group is `size` vectors of `VECTOR` values, in rows. With channels first a row is a channel, and rows are adjacent.
With channels last a row is the group's part of a pixel. `rows` is their length, its `reciprocal`, and their stride.
If `RAGGED`, a vector may span two channels, and a row's length is in values.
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
def offset_of(vector: tl.tensor, rows: tl.tensor, VECTOR: tl.constexpr, LAST: tl.constexpr) -> tl.tensor:
    if LAST:
        vector += divide(vector, rows[1]) * (rows[2] - rows[0])
    return vector * VECTOR


@triton.jit
def tile_at(
    start: tl.tensor, length: tl.tensor, rows: tl.tensor, VECTOR: tl.constexpr, LAST: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    """The offsets and the mask of `TILE` vectors."""
    vector = start + tl.arange(0, TILE)[:, None]
    return offset_of(vector, rows, VECTOR, LAST) + tl.arange(0, VECTOR)[None, :], (vector < length) & (start >= 0)


@triton.jit
def load_parameters(
    weight: tl.tensor,
    bias: tl.tensor,
    first: tl.tensor,
    vector: tl.tensor,
    inside: tl.tensor,
    rows: tl.tensor,
    VECTOR: tl.constexpr,
    LAST: tl.constexpr,
    RAGGED: tl.constexpr,
) -> tl.tensor:
    """For `unpack_parameters`, those of a column of vectors in a group whose first channel is `first`."""
    at = vector * VECTOR if RAGGED else vector
    row = divide(at, rows[1]) if at.dtype == tl.int32 else at // rows[0]
    channel = first + ((at - row * rows[0]) * VECTOR + tl.arange(0, VECTOR)[None, :] if LAST else row)
    gain, shift = load_parameter(weight, channel, inside, 1.0), load_parameter(bias, channel, inside, 0.0)
    if RAGGED:
        left = (row + 1) * rows[0] - at
        spans = inside & (left < VECTOR)
        next_gain = load_parameter(weight, channel + 1, spans, 1.0)
        return gain, shift, next_gain, load_parameter(bias, channel + 1, spans, 0.0), left
    else:
        return gain, shift


@triton.jit
def unpack_parameters(loaded: tl.tensor, weight: tl.tensor, bias: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    gain, shift = unpack(loaded[0], weight), unpack(loaded[1], bias)
    if len(loaded) > 2:
        early = tl.arange(0, VECTOR)[None, :] < loaded[4]
        gain, shift = tl.where(early, gain, unpack(loaded[2], weight)), tl.where(early, shift, unpack(loaded[3], bias))
    return gain, shift


@triton.jit
def find_centre(
    x: tl.tensor, length: tl.tensor, rows: tl.tensor, VECTOR: tl.constexpr, LAST: tl.constexpr
) -> tl.tensor:
    a, b, c = three_places(length)
    a, b, c = offset_of(a, rows, VECTOR, LAST), offset_of(b, rows, VECTOR, LAST), offset_of(c, rows, VECTOR, LAST)
    return median(tl.load(x + a), tl.load(x + b), tl.load(x + c))


@triton.jit
def accumulate(total: tl.tensor, squares: tl.tensor, centred: tl.tensor, left: tl.tensor) -> tl.tensor:
    """Adds the first `left` vectors of a tile."""
    inside = tl.arange(0, centred.shape[0]) < left
    total = tl.where(inside, total + tl.sum(centred, 1), total)
    return total, tl.where(inside, squares + tl.sum(centred * centred, 1), squares)


@triton.jit
def centred_sums(
    x: tl.tensor,
    length: tl.tensor,
    rows: tl.tensor,
    FACTOR: tl.constexpr,
    VECTOR: tl.constexpr,
    LAST: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    at, inside = tile_at(0, length, rows, VECTOR, LAST, TILE)
    value = pack(tl.load(x + at, inside))
    centre = find_centre(x, length, rows, VECTOR, LAST) * FACTOR
    total, squares = tl.zeros((TILE,), tl.float32), tl.zeros((TILE,), tl.float32)
    for start in range(0, length, TILE):
        # Loads that are used in the same iteration get issued one by one.
        at, inside = tile_at(start + TILE, length, rows, VECTOR, LAST, TILE)
        ahead = pack(tl.load(x + at, inside))
        total, squares = accumulate(total, squares, unpack(value, x) * FACTOR - centre, length - start)
        value = ahead
    total, squares = tl.reduce((total, squares), 0, add_pairs)
    return centre, total, squares


@triton.jit
def chunk_sums(
    x: tl.tensor, length: tl.tensor, rows: tl.tensor, VECTOR: tl.constexpr, LAST: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    """The sums of x and x² over `length` vectors, in f64."""
    sums = centred_sums(x, length, rows, 1.0, VECTOR, LAST, TILE)
    total, squares = uncentre(length * VECTOR, sums, 1.0)
    if x.dtype.element_ty != tl.float16:  # noqa: SIM102
        if not sums[2] < float("inf"):
            shrunk = centred_sums(x, length, rows, shrinkage(), VECTOR, LAST, TILE)
            total, squares = uncentre(length * VECTOR, shrunk, shrinkage())
    return total, squares


@triton.jit
def held_moments(
    x: tl.tensor, tiles: tl.tensor, centre: tl.tensor, size: tl.tensor, share: tl.tensor, FACTOR: tl.constexpr
) -> tl.tensor:
    """The mean and variance of (x - centre)·FACTOR."""
    TILE: tl.constexpr = tiles[0].shape[0]
    total, squares = tl.zeros((TILE,), tl.float32), tl.zeros((TILE,), tl.float32)
    for part in tl.static_range(len(tiles)):
        # The branch also keeps the assembler from putting off the loads of the weights until they are used.
        if part * TILE < size:
            centred = unpack(tiles[part], x) * FACTOR - centre * FACTOR
            total, squares = accumulate(total, squares, centred, size - part * TILE)
    total, squares = tl.reduce((total, squares), 0, add_pairs)
    return total * share, squares * share - (total * share) * (total * share)


@triton.jit
def held_statistics(
    x: tl.tensor, tiles: tl.tensor, centre: tl.tensor, size: tl.tensor, share: tl.tensor, eps: tl.tensor
) -> tl.tensor:
    """As `statistics` gives them."""
    apart, variance = held_moments(x, tiles, centre, size, share, 1.0)
    rstd = tl.rsqrt(variance + eps)
    if x.dtype.element_ty != tl.float16:  # noqa: SIM102
        if not variance < float("inf"):
            apart, variance = held_moments(x, tiles, centre, size, share, shrinkage())
            apart, rstd = apart * (1 / shrinkage()), tl.rsqrt(variance) * shrinkage()
    mean = centre + apart
    return mean, apart - (mean - centre), rstd


@triton.jit(do_not_specialize=["groups", "by_groups", "per_group", "size", "row", "by_row"])
def normalise_held_groups(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    groups: tl.int32,
    by_groups: tl.int64,
    per_group: tl.int32,
    size: tl.int32,
    row: tl.int32,
    by_row: tl.int64,
    share: tl.float32,
    eps: tl.float32,
    SILU: tl.constexpr,
    LAST: tl.constexpr,
    RAGGED: tl.constexpr,
    VECTOR: tl.constexpr,
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """A program holds a group in registers, as `PARTS` tiles."""
    sample, rows = divide(tl.program_id(0), by_groups), (row, by_row, groups * row)
    group = tl.program_id(0) - sample * groups
    first = (
        (sample * groups).to(tl.int64) * size + group * row if LAST else tl.program_id(0).to(tl.int64) * size
    ) * VECTOR
    first_channel = group * row * VECTOR if LAST else group * per_group
    x += first
    await_inputs()
    tiles, parameters = (), ()  # type: tl.tuple, tl.tuple
    for part in tl.static_range(PARTS):
        at, inside = tile_at(part * TILE, size, rows, VECTOR, LAST, TILE)
        vector = part * TILE + tl.arange(0, TILE)[:, None]
        tiles += (pack(tl.load(x + at, inside)),)
        parameters += (load_parameters(weight, bias, first_channel, vector, inside, rows, VECTOR, LAST, RAGGED),)
    centre = find_centre(x, size, rows, VECTOR, LAST)
    stats = held_statistics(x, tiles, centre, size, share, eps)
    for part in tl.static_range(PARTS):
        if part * TILE < size:
            at, inside = tile_at(part * TILE, size, rows, VECTOR, LAST, TILE)
            gain, shift = unpack_parameters(parameters[part], weight, bias, VECTOR)
            tl.store(out + first + at, normalise(unpack(tiles[part], x), stats, gain, shift, out, SILU), inside)


@triton.jit
def locate_chunk(chunk: tl.tensor, cuts: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    """A chunk's group, its first vector in that, its offset and its length."""
    size, span, chunks, by_chunks = cuts
    group = divide(chunk, by_chunks)
    begin = (chunk - group * chunks).to(size.dtype) * span
    return group, begin, (group.to(tl.int64) * size + begin) * VECTOR, tl.minimum(size - begin, span).to(tl.int32)


@triton.jit
def load_tile(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    place: tl.tensor,
    start: tl.tensor,
    rows: tl.tensor,
    RAGGED: tl.constexpr,
    VECTOR: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """Values that will not be read again, with their weights and biases."""
    first_channel, begin, length = place
    at, inside = tile_at(start, length, rows, VECTOR, False, TILE)
    vector = begin + start + tl.arange(0, TILE)[:, None]
    value = pack(tl.load(x + at, inside, eviction_policy="evict_first"))
    return value, load_parameters(weight, bias, first_channel, vector, inside, rows, VECTOR, False, RAGGED)


@triton.jit(
    do_not_specialize=[
        "groups",
        "by_groups",
        "per_group",
        "size",
        "row",
        "by_row",
        "span",
        "chunks",
        "by_chunks",
        "lag",
        "patience",
    ]
)
def normalise_group_chunks(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    saved: tl.tensor,
    words: tl.tensor,
    groups: tl.int32,
    by_groups: tl.int64,
    per_group: tl.tensor,
    size: tl.tensor,
    row: tl.tensor,
    by_row: tl.int64,
    span: tl.int32,
    chunks: tl.int32,
    by_chunks: tl.int64,
    lag: tl.int32,
    patience: tl.int32,
    share: tl.float64,
    eps: tl.float32,
    SILU: tl.constexpr,
    RAGGED: tl.constexpr,
    VECTOR: tl.constexpr,
    THREADS: tl.constexpr,
    SUM_TILE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Channels first. A program sums a chunk, and then normalises the one `lag` before it, which a cache still has.

    `words` is [batch, groups, chunks, 2]. With no `out`, the statistics go to `saved`.
    """
    cuts, rows, one = (size, span, chunks, by_chunks), (row, by_row, row), tl.zeros((1,), tl.int32)
    job, chunk, all_chunks = tl.program_id(0), tl.program_id(0) - lag, tl.num_programs(0) - lag
    if job < all_chunks:
        _, _, job_offset, job_length = locate_chunk(job, cuts, VECTOR)
        line = tl.arange(0, THREADS) * (1024 // x.dtype.element_ty.primitive_bitwidth)
        prefetch(x + job_offset + line, line < job_length * VECTOR)
    group, begin, offset, length = locate_chunk(tl.maximum(chunk, 0), cuts, VECTOR)
    place, top = ((group - divide(group, by_groups) * groups) * per_group, begin, length), (length - 1) & -TILE
    await_inputs()
    if out is not None:
        tile = load_tile(x + offset, weight, bias, place, tl.where(chunk >= 0, top, -TILE), rows, RAGGED, VECTOR, TILE)
    total, squares = tl.zeros((1,), tl.float64), tl.zeros((1,), tl.float64)
    while job >= 0:
        if job < all_chunks:
            _, _, job_offset, job_length = locate_chunk(job, cuts, VECTOR)
            sums = chunk_sums(x + job_offset, job_length, rows, VECTOR, False, SUM_TILE)
            total, squares = sums[0][None], sums[1][None]
            if chunks > 1:
                publish(words + 2 * job.to(tl.int64), one, total, squares, one == 0)
        job = -1
        if (chunks > 1) & (chunk >= 0):
            own = words + 2 * (group * chunks).to(tl.int64)
            total, squares, job = collect(own, one, one + chunks, chunks, patience, THREADS)
            if job >= 0:
                job, patience = group * chunks + job, 2
    if chunk >= 0:
        stats = statistics(share, tl.sum(total), tl.sum(squares), eps)
        if out is None:
            store_statistics(saved, group, stats, begin == 0)
        else:
            for start in range(top, -1, -TILE):
                ahead = load_tile(x + offset, weight, bias, place, start - TILE, rows, RAGGED, VECTOR, TILE)
                gain, shift = unpack_parameters(tile[1], weight, bias, VECTOR)
                result = normalise(unpack(tile[0], x), stats, gain, shift, out, SILU)
                at, inside = tile_at(start, length, rows, VECTOR, False, TILE)
                tl.store(out + offset + at, result, inside, eviction_policy="evict_first")
                tile = ahead
