"""Chooses group norm's GPU kernels, and cuts the work for them. Both depend only on the shape and the device."""

from typing import Any

import triton
from triton import cdiv

import oarlock
from oarlock import maximum, minimum

from .._checks import Tensor
from .._overlap import overlapped
from .gpu_columns import normalise_columns
from .gpu_groups import normalise_group_chunks, normalise_held_groups
from .gpu_sums import clear_words
from .gpu_tiles import reciprocal
from .layout import Layout

# What a thread loads at once.
VECTOR_BYTES = 16
# The vectors that a thread holds: five fit both the powers of two and the widths of UNets, which are multiples of 320.
HELD_VECTORS = 5
# Of a chunk with channels first: long enough to pay for its sums' exchange, and short enough to keep many in flight.
CHUNK_BYTES = 16 << 10
# Keeps the offsets within a chunk in 32 bits.
LONGEST_SPAN = 1 << 24


def options(threads: int, resident: int = 0) -> dict[str, Any]:
    """For a launch. `resident` programs should fit on a multiprocessor together."""
    target = triton.runtime.driver.active.get_current_target()
    chosen = {"num_warps": threads // (target.warp_size if target.backend == "hip" else 32), **overlapped()}
    if resident and target.backend == "cuda":
        chosen["maxnreg"] = min(255, 65536 // (threads * resident) // 8 * 8)
    return chosen


def share(layout: Layout) -> float:
    """One value's share in its group's mean."""
    return 1 / maximum(layout.per_group * layout.pixels, 1)


def vector_width(layout: Layout, sample: Tensor) -> int:
    """How many values a thread can load at once, without leaving its group's row."""
    widest = VECTOR_BYTES // sample.element_size()
    row, widths = (layout.per_group, (widest, widest // 2)) if layout.last else (layout.pixels, (widest,))
    return next((width for width in widths if row % width == 0), 1)


def holding_threads(layout: Layout, sample: Tensor) -> int | None:
    """The threads of a program that holds a whole group in registers, if that is best."""
    group_bytes = layout.per_group * layout.pixels * sample.element_size()
    # With channels last, a thread holds a weight and a bias for each value too, and short rows waste most of each line.
    ladder = (128, 256, 512) if layout.last else (64, 128, 256, 512, 1024)
    wanted = group_bytes <= ladder[-1] * HELD_VECTORS * VECTOR_BYTES
    if layout.last:
        wanted &= (layout.per_group * sample.element_size() >= 64) | (sample.numel() * sample.element_size() <= 4 << 20)
    if not wanted or vector_width(layout, sample) == 1:
        return None
    return next(threads for threads in ladder if group_bytes <= threads * HELD_VECTORS * VECTOR_BYTES)


def cleared_words(pairs: int) -> Tensor:
    words = oarlock.empty((pairs, 2), "int64")
    clear_words[(cdiv(2 * pairs, 1024),)](words, 2 * pairs, 1024, **options(128))
    return words


def patience(chunk_bytes: int) -> int:
    """How often to look for another program's sums: for several times as long as it takes to find them."""
    return 32 + chunk_bytes // 4096


def launch_held(layout: Layout, tensors: tuple[Tensor, ...], eps: float, threads: int) -> None:
    sample = tensors[0]
    width = vector_width(layout, sample)
    size, row = layout.per_group * layout.pixels // width, (layout.per_group if layout.last else layout.pixels) // width
    sizes = layout.groups, reciprocal(layout.groups), layout.per_group, size, row, reciprocal(row)
    tile = threads * VECTOR_BYTES // (width * sample.element_size())
    normalise_held_groups[(layout.batch * layout.groups,)](
        *tensors, *sizes, share(layout), eps, layout.silu, layout.last, width, tile, HELD_VECTORS, **options(threads)
    )


def launch_group_chunks(layout: Layout, tensors: tuple[Tensor, ...], eps: float) -> None:
    sample, threads, resident, processors = tensors[0], 128, 8, oarlock.device().processors
    width, groups = vector_width(layout, sample), layout.batch * layout.groups
    row, vector_bytes = layout.pixels // width, width * sample.element_size()
    size = layout.per_group * row
    # Every program reads the sums of all its group's chunks, so a huge group gets longer ones.
    chunks = maximum(minimum(cdiv(size * vector_bytes, CHUNK_BYTES), 4 * processors), cdiv(size, LONGEST_SPAN))
    span = maximum(cdiv(size, maximum(chunks, 1) * 64), 1) * 64
    chunks = cdiv(size, span)
    # If the programs do not all run at once, the sums keep a little more than a group ahead, so that none has to wait.
    lagging = minimum(minimum(groups * chunks // (resident * processors), chunks // 2), 1)
    lag = lagging * minimum(chunks + processors, groups * chunks)
    words = cleared_words(groups * chunks)
    sizes = layout.groups, reciprocal(layout.groups), layout.per_group, size, row, reciprocal(row)
    cuts = span, chunks, reciprocal(chunks), lag, patience(span * vector_bytes)
    tiles = (2 * threads, 2 * threads) if width > 1 else (8 * threads, 4 * threads)
    normalise_group_chunks[(groups * chunks + lag,)](
        *tensors,
        words,
        *sizes,
        *cuts,
        share(layout),
        eps,
        layout.silu,
        width,
        threads,
        *tiles,
        **options(threads, resident),
    )


def common_divisor(number: int, power_of_two: int) -> int:
    """The greatest, with no branch."""
    powers = [1 << bit for bit in range(1, power_of_two.bit_length())]
    return 1 + sum(power // 2 * (1 - minimum(number % power, 1)) for power in powers)


def launch_columns(layout: Layout, tensors: tuple[Tensor, ...], eps: float) -> None:
    sample, resident, processors = tensors[0], 2, oarlock.device().processors
    channels, per_group, pixels = layout.channels, layout.per_group, layout.pixels
    # More threads keep more loads in flight, but each of them has a long reduction to do.
    threads = 256 if (sample.numel() * sample.element_size() > 16 << 20) & (pixels > 1024) else 128
    width, most_groups = (32, 32) if (per_group < 4) | (channels <= 32) else (64, 16)
    rows, columns = threads * VECTOR_BYTES // (width * sample.element_size()), cdiv(channels, width)
    pieces = cdiv(width - common_divisor(per_group, width) + per_group, width)
    chunks = maximum(resident * processors // maximum(layout.batch * columns, 1), cdiv(pixels, LONGEST_SPAN))
    chunks = minimum(chunks, cdiv(pixels, rows))
    span = pixels // maximum(chunks * rows, 1) * rows
    words = cleared_words(layout.batch * layout.groups * pieces * chunks)
    sizes = channels, layout.groups, per_group, reciprocal(per_group), pieces, pixels, span, pixels - span * chunks
    order = columns, reciprocal(columns), chunks, reciprocal(chunks), 0, patience(span * width * sample.element_size())
    tiles = width, most_groups, rows, threads, 4, 4
    normalise_columns[(layout.batch * chunks * columns,)](
        *tensors, words, *sizes, *order, share(layout), eps, layout.silu, *tiles, **options(threads, resident)
    )


def launch_chunks(layout: Layout, tensors: tuple[Tensor, ...], eps: float) -> None:
    """`tensors` are the sample, weight, bias, result and saved statistics. One of the last two is `None`."""
    groups = layout.batch * layout.groups
    oarlock.require(groups <= 1 << 30, f"a GPU takes up to 2³⁰ groups in a batch, not {groups}")
    (launch_columns if layout.last else launch_group_chunks)(layout, tensors, eps)


def forward(layout: Layout, sample: Tensor, weight: Tensor, bias: Tensor, eps: float, out: Tensor) -> None:
    if threads := holding_threads(layout, sample):
        launch_held(layout, (sample, weight, bias, out), eps, threads)
    else:
        launch_chunks(layout, (sample, weight, bias, out, None), eps)
