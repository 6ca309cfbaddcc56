"""Chooses the GPU kernels of group norm's gradients. They find the statistics again, so that the op has one result."""

from triton import cdiv

import oarlock
from oarlock import maximum, minimum

from .._checks import Tensor
from .gpu import HELD_VECTORS, VECTOR_BYTES, Vectors, launch_chunks, options, share
from .gpu_gradients import chunk_gradient, group_gradient, merge_sums, sum_gradient_chunks
from .gpu_held_gradient import held_group_gradient
from .gpu_tiles import reciprocal
from .layout import Layout

# Up to this many values, one program may take a whole group through all three passes.
SMALL_GROUP = 1 << 14


def merge(layout: Layout, sums: Tensor, weight: Tensor, saved: Tensor, results: tuple[Tensor, ...]) -> None:
    """Adds the chunks' sums: into each group's means in `saved`, if given, and into the parameters' gradients."""
    _, weight_grad, bias_grad = results
    groups, chunks = 0 if saved is None else layout.batch * layout.groups, sums.shape[1]
    columns = 0 if weight_grad is None and bias_grad is None else cdiv(layout.channels, 16)
    sizes = groups, layout.groups, layout.per_group, chunks, layout.batch * chunks
    merge_sums[(groups + columns,)](
        sums, weight, saved, weight_grad, bias_grad, *sizes, share(layout), 16, 64, **options(128)
    )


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
        merge(layout, sums, weight, None, results)


def by_groups(layout: Layout, inputs: tuple[Tensor, ...], eps: float, results: tuple[Tensor, ...]) -> None:
    _, sample, weight, bias = inputs
    vectors, some = Vectors(layout, sample, may_be_ragged=False), minimum(sample.numel(), 1)
    if layout.last:
        threads, tile = 512, (64, 64)
    else:
        threads, tile = 256, (64, 64) if layout.pixels <= 128 else (16, 256)
    sums = oarlock.empty((layout.batch, some, 2, layout.channels), "float32")
    sizes = layout.groups, vectors.size, vectors.row, reciprocal(vectors.row), layout.per_group, layout.pixels
    tiles = layout.last, vectors.width, threads, threads * 16 // vectors.width, *tile
    group_gradient[(layout.batch * layout.groups * some,)](
        *inputs, results[0], sums, *sizes, share(layout), eps, layout.silu, *tiles, **options(threads, 512 // threads)
    )
    if weight is not None or bias is not None:
        merge(layout, sums, weight, None, results)


def by_chunks(layout: Layout, inputs: tuple[Tensor, ...], eps: float, results: tuple[Tensor, ...]) -> None:
    _, sample, weight, _ = inputs
    processors, pixels = oarlock.device().processors, layout.pixels
    saved = oarlock.empty((layout.batch, layout.groups, 5), "float32")
    launch_chunks(layout, (sample, None, None, None, saved), eps)
    if layout.last:
        tile, programs = (64, 4 * VECTOR_BYTES // sample.element_size()), 4 * processors
    else:
        tile, programs = (1, 1024) if pixels >= 512 else (16, 128), 32 * processors
    columns = layout.batch * cdiv(layout.channels, tile[0])
    span = maximum(cdiv(cdiv(pixels, maximum(programs // maximum(columns, 1), 1)), tile[1]), 1) * tile[1]
    chunks = cdiv(pixels, span)
    sums = oarlock.empty((layout.batch, chunks, 2, layout.channels), "float32")
    sizes = layout.groups, layout.per_group, layout.channels, pixels, span, layout.silu, layout.last, *tile
    sum_gradient_chunks[(columns * chunks,)](*inputs, saved, sums, *sizes, **options(128))
    merge(layout, sums, weight, saved, results)
    chunk_gradient[(columns * chunks,)](*inputs, saved, results[0], *sizes, **options(128))


def backward(
    layout: Layout, grad: Tensor, sample: Tensor, weight: Tensor, bias: Tensor, eps: float, results: tuple[Tensor, ...]
) -> None:
    inputs = grad, sample, weight, bias
    if threads := holding_threads(layout, sample):
        return held(layout, inputs, eps, results, threads)
    small = layout.per_group * layout.pixels <= SMALL_GROUP
    # Otherwise most of a group's tile would be empty, which only pays while the launches take most of the time.
    small &= (layout.per_group >= 32) & (sample.numel() <= 1 << 21) if layout.last else layout.pixels < 512
    (by_groups if small else by_chunks)(layout, inputs, eps, results)
