"""Products with int8 weights on any GPU.

The weight is the left operand of each `dot`, since that one may come from registers, and the rows of `x` then lie along
the axis on which tensor cores take as few as 8.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

import oarlock

from .._checks import Tensor
from .._overlap import await_inputs, overlapped
from .._rows import load_float
from .layout import weight_offsets
from .schedule import finish, locate, schedule, sums_for
from .widen import widen


class Tile(NamedTuple):
    rows: int
    outputs: int
    inputs: int
    # Sets of warps that each take their own `inputs` at a step.
    groups: int
    warps: int
    stages: int
    # Programs that a processor runs at once.
    resident: int
    widen_first: bool = False


def streams_weight(rows: int, transposed: bool) -> bool:
    """With the fewest rows, programs of 16 whole rows of the weight fill a device, and no sums are stored."""
    return transposed and oarlock.device().kind == "cuda" and bool(rows <= 8)


def tile_for(rows: int, transposed: bool, is_f32: bool) -> Tile:
    """Each fits the 99 KiB of shared memory of sm_89, and is longest along the weight's contiguous axis."""
    if streams_weight(rows, transposed):
        return Tile(8, 16, 128, groups=4, warps=4, stages=3, resident=1)
    if is_f32:
        return Tile(16 if rows <= 16 else 64, 128, 64, groups=1, warps=4, stages=3, resident=2)
    if rows <= 16:
        return Tile(16, *((64, 128) if transposed else (128, 64)), groups=1, warps=4, stages=4, resident=4)
    if transposed and rows <= 32:
        return Tile(32, 64, 128, groups=1, warps=2, stages=3, resident=4)
    if rows <= 64:
        return Tile(64, 128, 128 if transposed else 64, groups=1, warps=4, stages=3, resident=2)
    # Many tiles of rows would each widen the same levels again.
    return Tile(128, 128, 64, groups=1, warps=4, stages=3, resident=2, widen_first=bool(rows >= 1024))


@triton.jit
def cut_in_three(x: tl.tensor, parts: tl.tensor, count: tl.int64, BLOCK: tl.constexpr) -> None:
    """Three bf16s hold an f32 exactly, and one holds a level, so tensor cores can multiply them with no rounding."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    await_inputs()
    rest = tl.load(x + at, at < count)
    for part in tl.static_range(3):
        leading = (rest.to(tl.int32, bitcast=True) & -0x10000).to(tl.float32, bitcast=True)
        tl.store(parts + part * count + at, leading, at < count)
        rest = tl.where(leading == rest, 0.0, rest - leading)


@triton.jit(do_not_specialize=["rows", "span"])
def int8_product(
    x: tl.tensor,
    qweight: tl.tensor,
    scales: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    sums: tl.tensor,
    rows: tl.int64,
    outputs: tl.int64,
    inputs: tl.int64,
    span: tl.int64,
    TRANSPOSED: tl.constexpr,
    PARTS: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    GROUPS: tl.constexpr,
) -> None:
    split, first_row, first_output = locate(tl.program_id(0), rows, outputs, ROWS, OUTPUTS)
    row, output = first_row + tl.arange(0, ROWS)[None, :], first_output + tl.arange(0, OUTPUTS)[:, None]
    if GROUPS == 1:
        along, down = tl.arange(0, INPUTS)[None, :], tl.arange(0, INPUTS)[:, None]
        total = tl.zeros((OUTPUTS, ROWS), tl.float32)
    else:
        group = tl.arange(0, GROUPS)[:, None, None] * INPUTS
        along, down = group + tl.arange(0, INPUTS)[None, None, :], group + tl.arange(0, INPUTS)[None, :, None]
        total = tl.zeros((GROUPS, OUTPUTS, ROWS), tl.float32)
    span *= GROUPS * INPUTS
    start = split * span
    length = tl.minimum(span, inputs - start)
    qweight += weight_offsets(output, start + along, outputs, inputs, TRANSPOSED)
    x += row * inputs + start + down
    await_inputs()
    for done in range(0, length, GROUPS * INPUTS):
        left = tl.minimum(length - done, GROUPS * INPUTS).to(tl.int32)
        # Any level will do past the end, where `x` is zero.
        levels = tl.load(qweight, (output < outputs) & (along < left), other=0)
        weights, inside = widen(levels, x.dtype.element_ty), (row < rows) & (down < left)
        if PARTS == 1:
            total = tl.dot(weights, tl.load(x, inside, other=0.0), total)
        else:
            # Tensor cores round their sums towards zero, so the long sum is kept outside them.
            step = tl.zeros_like(total)
            for part in tl.static_range(PARTS - 1, -1, -1):
                step = tl.dot(weights, tl.load(x + part * rows * inputs, inside, other=0.0), step)
            total += step
        qweight += weight_offsets(0, GROUPS * INPUTS, outputs, inputs, TRANSPOSED)
        x += GROUPS * INPUTS
    if GROUPS > 1:
        total = tl.sum(total, 0)
    total *= load_float(scales + output, output < outputs)
    if bias is not None:
        total += load_float(bias + output, (output < outputs) & (split == 0))
    at, exists = (split * rows + row) * outputs + output, (row < rows) & (output < outputs)
    if span < inputs:
        tl.store(sums + at, total, exists)
    else:
        tl.store(out + at, total, exists)


@triton.jit
def widen_weight(qweight: tl.tensor, weight: tl.tensor, count: tl.int64, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    await_inputs()
    tl.store(weight + at, widen(tl.load(qweight + at, at < count), weight.dtype.element_ty), at < count)


def multiply(x: Tensor, qweight: Tensor, scales: Tensor, bias: Tensor, out: Tensor, transposed: bool) -> None:
    sizes, is_f32 = (math.prod(x.shape[:-1]), out.shape[-1], x.shape[-1]), x.element_size() == 4
    tile = tile_for(sizes[0], transposed, is_f32)
    if is_f32:
        parts = oarlock.empty((3, x.numel()), "bfloat16")
        cut_in_three[(triton.cdiv(x.numel(), 1024),)](x, parts, x.numel(), 1024, **overlapped())
        x = parts
    if tile.widen_first:
        weight = oarlock.empty(qweight.shape, x.dtype)
        widen_weight[(triton.cdiv(weight.numel(), 4096),)](qweight, weight, weight.numel(), 4096, **overlapped())
        qweight = weight
    jobs, splits, span = schedule(sizes, (tile.rows, tile.outputs, tile.groups * tile.inputs), tile.resident)
    sums = sums_for(out, splits)
    # More would overflow AMD's 64 KiB of shared memory.
    stages = 2 if oarlock.device().kind == "hip" else tile.stages
    options = {"num_warps": tile.warps, "num_stages": stages, **overlapped()}
    int8_product[(jobs,)](
        x, qweight, scales, bias, out, sums, *sizes, span, transposed, 3 if is_f32 else 1, *tile[:4], **options
    )
    finish(sums, out)
