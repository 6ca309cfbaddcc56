"""How a product is shared among a GPU's programs.

Each *job* is a tile of the result and a span of the inputs. Few rows give too few tiles to fill the device, so the
inputs are split. Each split then stores its sums in f32, and a second kernel adds them in a fixed order.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

import oarlock

from .._checks import Tensor
from .._overlap import await_inputs, overlapped

MOST_SPLITS = 16
# A shorter span would not fill a program's pipeline.
_SHORTEST_SPAN = 512


class Schedule(NamedTuple):
    jobs: int
    splits: int
    # The steps, each of one tile's inputs, in a job.
    span: int


def schedule(sizes: tuple[int, int, int], tile: tuple[int, int, int], resident: int) -> Schedule:
    """`sizes` and `tile` are rows, outputs and inputs. A processor runs `resident` programs at once."""
    rows, outputs, inputs = sizes
    tiles = triton.cdiv(rows, tile[0]) * triton.cdiv(outputs, tile[1])
    steps = oarlock.maximum(triton.cdiv(inputs, tile[2]), 1)
    room = resident * oarlock.device().processors // oarlock.maximum(tiles, 1)
    wanted = oarlock.minimum(oarlock.minimum(room, inputs // _SHORTEST_SPAN), MOST_SPLITS)
    span = triton.cdiv(steps, oarlock.maximum(wanted, 1))
    splits = triton.cdiv(steps, span)
    return Schedule(tiles * splits, splits, span)


@triton.jit
def locate(job: tl.tensor, rows: tl.tensor, outputs: tl.tensor, ROWS: tl.constexpr, OUTPUTS: tl.constexpr) -> tl.tuple:
    """A job's split, first row and first output."""
    # This many tiles of rows take the same weights one after another, so that those stay in the L2 cache.
    BAND: tl.constexpr = 8
    down, across = (rows - 1) // ROWS + 1, (outputs - 1) // OUTPUTS + 1
    split, tile = job // (down * across), job % (down * across)
    top, within = tile // (BAND * across) * BAND, tile % (BAND * across)
    height = tl.minimum(down - top, BAND)
    return split, (top + within % height) * ROWS, within // height * OUTPUTS


@triton.jit(do_not_specialize=["splits", "rows"])
def add_splits(
    sums: tl.tensor,
    out: tl.tensor,
    splits: tl.int32,
    rows: tl.int64,
    outputs: tl.int64,
    MOST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    count = rows * outputs
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    await_inputs()
    total = tl.load(sums + at, at < count)
    for split in tl.static_range(1, MOST):
        total += tl.load(sums + split * count + at, (at < count) & (split < splits), other=0.0)
    tl.store(out + at, total, at < count)


def sums_for(out: Tensor, splits: int) -> Tensor:
    """Where jobs store if the inputs are split. It is empty if they are not, so that one variant serves both."""
    return oarlock.empty((splits * (splits > 1), math.prod(out.shape[:-1]), out.shape[-1]), "float32")


def finish(sums: Tensor, out: Tensor) -> None:
    grid = (triton.cdiv(out.numel(), 1024) * (sums.shape[0] > 1),)
    add_splits[grid](sums, out, *sums.shape, MOST_SPLITS, BLOCK=1024, num_warps=8, **overlapped())
