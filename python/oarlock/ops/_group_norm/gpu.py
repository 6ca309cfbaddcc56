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
SHORTEST = 24 << 10
# With channels last: about what the caches keep between the two passes, and a sample that is a small part of that.
CACHED_BYTES, SMALL_SAMPLE_BYTES = 24 << 20, 4 << 20
# Keeps the offsets within a chunk in 32 bits.
LONGEST_SPAN = 1 << 24


def options(threads: int, resident: int = 0) -> dict[str, Any]:
    """For a launch. `resident` programs should fit on a multiprocessor together."""
    target = triton.runtime.driver.active.get_current_target()
    chosen = {"num_warps": threads // (target.warp_size if target.backend == "hip" else 32), **overlapped()}
    if resident and target.backend == "cuda":
        chosen["maxnreg"] = min(255, 65536 // (threads * resident) // 8 * 8)
    return chosen


def share(layout: Layout) -> Any:
    """One value's share in its group's mean."""
    return 1 / maximum(layout.per_group * layout.pixels, 1)


class Vectors:
    """A group as `size` vectors of `width` values, in rows of `row`, as gpu_groups.py takes it."""

    def __init__(self, layout: Layout, sample: Tensor, may_be_ragged: bool = True) -> None:
        widest, values = VECTOR_BYTES // sample.element_size(), layout.per_group * layout.pixels
        row = layout.per_group if layout.last else layout.pixels
        self.width, self.ragged = widest, False
        if row % widest != 0:
            if may_be_ragged and not layout.last:
                self.ragged = bool((values % widest == 0) & (row > widest) & (values < 1 << 30))
                self.width = widest if self.ragged else 1
            else:
                self.width = widest // 2 if row % (widest // 2) == 0 else 1
        self.size, self.row = values // self.width, row if self.ragged else row // self.width
        self.bytes = self.width * sample.element_size()
        self.sizes = (
            layout.groups,
            reciprocal(layout.groups),
            layout.per_group,
            self.size,
            self.row,
            reciprocal(self.row),
        )


def holding_threads(layout: Layout, sample: Tensor) -> int | None:
    """The threads of a program that holds a whole group in registers, if that is best."""
    group_bytes = layout.per_group * layout.pixels * sample.element_size()
    # With channels last, a thread holds a weight and a bias for each value too, and short rows waste most of each line.
    wanted = group_bytes <= (512 if layout.last else 1024) * HELD_VECTORS * VECTOR_BYTES
    if layout.last:
        wanted &= (layout.per_group * sample.element_size() >= 64) | (sample.numel() * sample.element_size() <= 4 << 20)
    if not wanted or (vectors := Vectors(layout, sample)).width == 1:
        return None
    ladder = (128, 256, 512) if layout.last or vectors.ragged else (64, 128, 256, 512, 1024)
    return next((threads for threads in ladder if group_bytes <= threads * HELD_VECTORS * VECTOR_BYTES), None)


def cleared_words(pairs: int) -> Tensor:
    words = oarlock.empty((pairs, 2), "int64")
    clear_words[(cdiv(2 * pairs, 1024),)](words, 2 * pairs, 1024, **options(128))
    return words


def patience(chunk_bytes: int) -> int:
    """How often to look for another program's sums: for several times as long as it takes to find them."""
    return 32 + chunk_bytes // 4096


def launch_held(layout: Layout, tensors: tuple[Tensor, ...], eps: float, threads: int) -> None:
    vectors = Vectors(layout, tensors[0])
    tiles = vectors.ragged, vectors.width, threads * VECTOR_BYTES // vectors.bytes, HELD_VECTORS
    normalise_held_groups[(layout.batch * layout.groups,)](
        *tensors, *vectors.sizes, share(layout), eps, layout.silu, layout.last, *tiles, **options(threads)
    )


def launch_group_chunks(layout: Layout, tensors: tuple[Tensor, ...], eps: float) -> None:
    threads, resident, processors = 128, 6, oarlock.device().processors
    vectors, groups = Vectors(layout, tensors[0]), layout.batch * layout.groups
    size = vectors.size
    # Every program reads the sums of all its group's chunks, so a huge group gets longer ones.
    chunks = maximum(minimum(cdiv(size * vectors.bytes, CHUNK_BYTES), 8 * processors), cdiv(size, LONGEST_SPAN))
    span = maximum(cdiv(size, maximum(chunks, 1) * 64), 1) * 64
    chunks = cdiv(size, span)
    # If the programs do not all run at once, the sums keep more than a group ahead, so that none has to wait.
    lagging = minimum(minimum(groups * chunks // (resident * processors), chunks // 2), 1)
    lag = lagging * minimum(maximum(chunks + processors, 3 * processors), groups * chunks)
    words = cleared_words(groups * chunks)
    cuts = span, chunks, reciprocal(chunks), lag, patience(span * vectors.bytes)
    tile = 2 * threads if vectors.width > 1 else 4 * threads
    tiles = vectors.ragged, vectors.width, threads, 2 * tile, tile
    normalise_group_chunks[(groups * chunks + lag,)](
        *tensors, words, *vectors.sizes, *cuts, share(layout), eps, layout.silu, *tiles, **options(threads, resident)
    )


def common_divisor(number: int, power_of_two: int) -> int:
    """The greatest, with no branch."""
    powers = [1 << bit for bit in range(1, power_of_two.bit_length())]
    return 1 + sum(power // 2 * (1 - minimum(number % power, 1)) for power in powers)


def cut_columns(layout: Layout, sample: Tensor, column_bytes: int, columns: int) -> tuple[int, int, int]:
    """The threads of a program, the chunks of a column, and 1 if the sums should keep ahead or else 0."""
    processors, sample_bytes = oarlock.device().processors, maximum(column_bytes * columns, 1)
    all_bytes = sample.numel() * sample.element_size()
    if (sample_bytes > SMALL_SAMPLE_BYTES) & (all_bytes > CACHED_BYTES):
        # More threads keep more loads in flight. Few samples are taken at once, so that the caches keep much of them.
        at_once = maximum(CACHED_BYTES // sample_bytes, 1)
        return 512, processors // (at_once * maximum(columns, 1)), 0
    lagging = minimum(all_bytes // (CACHED_BYTES + 1), 1)
    at_once = minimum(2 * processors // maximum(layout.batch * columns, 1), cdiv(column_bytes, SHORTEST))
    return 128, at_once + lagging * (cdiv(column_bytes, 3 * CHUNK_BYTES) - at_once), lagging


def launch_columns(layout: Layout, tensors: tuple[Tensor, ...], eps: float) -> None:
    sample, channels, per_group, pixels = tensors[0], layout.channels, layout.per_group, layout.pixels
    width, most_groups = (32, 32) if (per_group < 4) | (channels <= 32) else (64, 16)
    columns, pixel_bytes = cdiv(channels, width), width * sample.element_size()
    threads, chunks, lagging = cut_columns(layout, sample, pixels * pixel_bytes, columns)
    rows = threads * VECTOR_BYTES // pixel_bytes
    chunks = minimum(maximum(chunks, cdiv(pixels, LONGEST_SPAN)), cdiv(pixels, rows))
    span, all_chunks = pixels // maximum(chunks * rows, 1) * rows, layout.batch * chunks * columns
    lag = lagging * minimum(chunks * columns + oarlock.device().processors, all_chunks)
    pieces = cdiv(width - common_divisor(per_group, width) + per_group, width)
    words = cleared_words(layout.batch * layout.groups * pieces * chunks)
    sizes = channels, layout.groups, per_group, reciprocal(per_group), pieces, pixels, span, pixels - span * chunks
    order = columns, reciprocal(columns), chunks, reciprocal(chunks), lag, patience(span * pixel_bytes)
    tiles = width, most_groups, rows, threads, 8 if threads == 128 else 4, 4
    normalise_columns[(all_chunks + lag,)](
        *tensors, words, *sizes, *order, share(layout), eps, layout.silu, *tiles, **options(threads)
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
