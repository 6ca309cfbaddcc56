"""Chooses the GPU kernels of group norm's gradients. They find the statistics again, so that the op has one result."""

from triton import cdiv

import oarlock
from oarlock import maximum, minimum

from .._checks import Tensor
from .gpu import HELD_VECTORS, VECTOR_BYTES, Vectors, launch_chunks, options, share
from .gpu_chunk_gradients import chunk_gradient, sum_gradient_chunks
from .gpu_gradients import group_gradient
from .gpu_held_gradient import held_group_gradient, tile_group_gradient
from .gpu_merges import MERGED_CHANNELS, merge_moments, merge_sums, parameter_gradients
from .gpu_moments import sum_moment_chunks
from .gpu_tiles import reciprocal
from .layout import Layout

# Up to this many values, one program may take a whole group through all three passes.
SMALL_GROUP = 1 << 14
# So it may if there are enough groups to fill the card a few times, and the caches keep those that are under way.
MANY_GROUPS, CACHED_GROUP_BYTES = 512, 80 << 10


def merging_programs(layout: Layout, results: tuple[Tensor, ...]) -> int:
    """Those that add the chunks' sums into the parameters' gradients."""
    return 0 if results[1] is None and results[2] is None else cdiv(layout.channels, MERGED_CHANNELS.value)


def merge_parameters(layout: Layout, sums: Tensor, results: tuple[Tensor, ...]) -> None:
    rows = layout.batch * sums.shape[1]
    parameter_gradients[(merging_programs(layout, results),)](sums, *results[1:], rows, layout.channels, **options(128))


def holding_threads(layout: Layout, sample: Tensor) -> int | None:
    """The threads of a program that holds a whole group and its gradient in registers, if one can."""
    group_bytes, thread_bytes = layout.per_group * layout.pixels * sample.element_size(), HELD_VECTORS * VECTOR_BYTES
    if layout.last or group_bytes > 512 * thread_bytes or Vectors(layout, sample, may_be_ragged=False).width == 1:
        return None
    return next(threads for threads in (128, 256, 512) if group_bytes <= threads * thread_bytes)


def held(layout: Layout, inputs: tuple[Tensor, ...], eps: float, results: tuple[Tensor, ...], threads: int) -> None:
    _, sample, weight, bias = inputs
    vectors, some = Vectors(layout, sample, may_be_ragged=False), minimum(sample.numel(), 1)
    by_vector = sums = None
    if weight is not None or bias is not None:
        by_vector = oarlock.empty((layout.batch, layout.groups, vectors.size, 2), "float32")
        sums = oarlock.empty((layout.batch, some, 2, layout.channels), "float32")
    sizes = layout.groups, layout.per_group, vectors.size, vectors.row, reciprocal(vectors.row)
    tiles = vectors.width, threads * VECTOR_BYTES // vectors.bytes, HELD_VECTORS
    held_group_gradient[(layout.batch * layout.groups * some,)](
        *inputs,
        results[0],
        by_vector,
        sums,
        *sizes,
        share(layout),
        eps,
        layout.silu,
        *tiles,
        **options(threads, 512 // threads),
    )
    if sums is not None:
        merge_parameters(layout, sums, results)


def whole_tile(layout: Layout) -> tuple[int, int] | None:
    """The channels and pixels of a tile that holds a group of small images, if it fills much of one."""
    if not layout.last:
        for channels, pixels in (64, 64), (32, 256):
            is_filled = (2 * layout.per_group * layout.pixels > channels * pixels) & (layout.per_group <= channels)
            if is_filled & (layout.pixels <= pixels):
                return channels, pixels
    return None


def by_tiles(
    layout: Layout, inputs: tuple[Tensor, ...], eps: float, results: tuple[Tensor, ...], tile: tuple[int, int]
) -> None:
    vectors = Vectors(layout, inputs[1], may_be_ragged=False)
    sums = oarlock.empty((layout.batch, 1, 2, layout.channels), "float32")
    sizes = layout.groups, layout.per_group, vectors.row, share(layout)
    tile_group_gradient[(layout.batch * layout.groups,)](
        *inputs, results[0], sums, *sizes, eps, layout.silu, vectors.width, *tile, **options(512, 2)
    )
    merge_parameters(layout, sums, results)


def group_tile(layout: Layout) -> tuple[int, int, int]:
    """The threads of a program that passes over a group, and the channels and pixels that it takes at a time."""
    if layout.last:
        return 512, 64, 64
    if layout.pixels <= 128:
        return 256, 64, 64
    if layout.pixels <= 1024:
        return 256, 16, 256
    return (512, 8, 512) if layout.per_group % 8 == 0 else (512, 2, 2048)


def by_groups(layout: Layout, inputs: tuple[Tensor, ...], eps: float, results: tuple[Tensor, ...]) -> None:
    sample = inputs[1]
    vectors, some = Vectors(layout, sample, may_be_ragged=False), minimum(sample.numel(), 1)
    threads, *tile = group_tile(layout)
    sums = oarlock.empty((layout.batch, some, 2, layout.channels), "float32")
    sizes = layout.groups, vectors.size, vectors.row, reciprocal(vectors.row), layout.per_group, layout.pixels
    tiles = layout.last, vectors.width, threads, threads * 16 // vectors.width, *tile
    group_gradient[(layout.batch * layout.groups * some,)](
        *inputs,
        results[0],
        sums,
        *sizes,
        share(layout),
        eps,
        layout.silu,
        *tiles,
        **options(threads, 1 if layout.last else 2),
    )
    merge_parameters(layout, sums, results)


def cut(layout: Layout, tile: tuple[int, int], per_processor: int) -> tuple[int, int, int]:
    """The pixels of a chunk, the chunks of a channel, and all chunks, of which a processor gets about so many."""
    columns, programs = layout.batch * cdiv(layout.channels, tile[0]), per_processor * oarlock.device().processors
    span = maximum(cdiv(cdiv(layout.pixels, maximum(programs // maximum(columns, 1), 1)), tile[1]), 1) * tile[1]
    return span, cdiv(layout.pixels, span), columns * cdiv(layout.pixels, span)


def sum_chunks(layout: Layout, inputs: tuple[Tensor, ...], eps: float, saved: Tensor, tile: tuple[int, int]) -> Tensor:
    """Fills `saved`, and returns the chunks' sums or moments."""
    grad, sample, weight, _ = inputs
    span, chunks, all_chunks = cut(layout, tile, 4 if layout.last else 32)
    groups, sizes = layout.batch * layout.groups * minimum(chunks, 1), (layout.groups, layout.per_group)
    cuts, tiles = (layout.channels, layout.pixels, span), (layout.last, *tile)
    if not layout.silu:
        moments = oarlock.empty((layout.batch, chunks, 4, layout.channels), "float64")
        sum_moment_chunks[(all_chunks,)](grad, sample, moments, *cuts, *tiles, **options(128))
        merge_moments[(groups,)](moments, weight, saved, *sizes, chunks, share(layout), eps, 256, **options(128))
        return moments
    # SiLU's derivative needs the statistics, so they take a pass of their own.
    launch_chunks(layout, (sample, None, None, None, saved), eps)
    sums = oarlock.empty((layout.batch, chunks, 2, layout.channels), "float32")
    sum_gradient_chunks[(all_chunks,)](*inputs, saved, sums, *sizes, *cuts, *tiles, **options(128))
    merge_sums[(groups,)](sums, weight, saved, *sizes, chunks, share(layout), **options(128))
    return sums


def by_chunks(layout: Layout, inputs: tuple[Tensor, ...], eps: float, results: tuple[Tensor, ...]) -> None:
    if layout.last:
        tile = 64, 4 * VECTOR_BYTES // inputs[1].element_size()
    else:
        tile = (1, 1024) if layout.pixels >= 2048 else (4, 256) if layout.pixels >= 512 else (16, 128)
    saved = oarlock.empty((layout.batch, layout.groups, 5), "float32")
    sums = sum_chunks(layout, inputs, eps, saved, tile)
    span, _, all_chunks = cut(layout, tile, 16 if layout.last else 32)
    merging, chunks = merging_programs(layout, results), sums.shape[1]
    sizes = layout.batch * chunks, chunks, merging, layout.groups, layout.per_group, layout.channels, layout.pixels
    chunk_gradient[(merging + all_chunks,)](
        *inputs, saved, sums, *results, *sizes, span, layout.silu, layout.last, *tile, **options(128)
    )


def fills_card_by_groups(layout: Layout, sample: Tensor) -> bool:
    if layout.last:
        return False
    many = layout.batch * layout.groups >= MANY_GROUPS
    values = layout.per_group * layout.pixels
    return bool(many & (values >= 12288) & (values * sample.element_size() <= CACHED_GROUP_BYTES))


def backward(
    layout: Layout, grad: Tensor, sample: Tensor, weight: Tensor, bias: Tensor, eps: float, results: tuple[Tensor, ...]
) -> None:
    inputs = grad, sample, weight, bias
    if tile := whole_tile(layout):
        return by_tiles(layout, inputs, eps, results, tile)
    if fills_card_by_groups(layout, sample):
        return by_groups(layout, inputs, eps, results)
    if threads := holding_threads(layout, sample):
        return held(layout, inputs, eps, results, threads)
    small = layout.per_group * layout.pixels <= SMALL_GROUP
    # Otherwise most of a group's tile would be empty, which only pays while the launches take most of the time.
    small &= (layout.per_group >= 32) & (sample.numel() <= 1 << 21) if layout.last else layout.pixels < 512
    (by_groups if small else by_chunks)(layout, inputs, eps, results)
