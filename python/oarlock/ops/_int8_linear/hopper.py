"""Products with int8 weights on sm_90, in Gluon.

One warp, the producer, loads tiles of `x` and of the weight into a ring in shared memory, with TMA. Each warp group, a
consumer, takes 64 outputs. It widens half of a tile's levels in its registers while the tensor cores multiply the other
half, so a wide weight is never stored.
"""

import functools
import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

import oarlock

from .._checks import Tensor
from .._gluon import group_barrier, tma_load, tma_store
from .schedule import finish, locate, schedule, sums_for
from .widen import pair_ptx, quad_ptx


class Tile(NamedTuple):
    rows: int
    outputs: int
    inputs: int
    stages: int
    # Programs that a processor runs at once.
    resident: int


# Tiles for many rows, and the nanoseconds that each takes for a thousand inputs, on an H200.
_LARGE_TILES = {
    Tile(128, 64, 128, 5, 1): 3950,
    Tile(128, 128, 128, 4, 1): 6350,
    Tile(128, 192, 128, 3, 1): 8670,
    Tile(256, 128, 64, 4, 1): 10860,
}
# Storing a split's sums and adding them up takes as long as this many more inputs.
_SPLIT_COST = 730


def _time(sizes: tuple[int, int, int], tile: Tile) -> Any:
    jobs, splits, span = schedule(sizes, tile[:3], tile.resident)
    waves = triton.cdiv(jobs, oarlock.device().processors)
    return _LARGE_TILES[tile] * (waves * span * tile.inputs + (splits > 1) * _SPLIT_COST)


def tiles_for(sizes: tuple[int, int, int]) -> dict[Tile, int]:
    """The tiles to plan a launch for, with 1 for the one that runs and 0 for the others."""
    # Few rows wait for memory, so they keep many loads in flight. TMA is slow to fill the rows that are missing.
    for tile in Tile(8, 128, 128, 5, 2), Tile(16, 64, 256, 3, 3), Tile(32, 64, 256, 3, 2), Tile(64, 64, 128, 4, 2):
        if sizes[0] <= tile.rows:
            return {tile: 1}
    # More take the tile whose last wave ends first. That changes too often with the rows to be left to a branch.
    ranks = {tile: _time(sizes, tile) * len(_LARGE_TILES) + index for index, tile in enumerate(_LARGE_TILES)}
    best = functools.reduce(oarlock.minimum, ranks.values())
    return {tile: 1 - (rank > best) for tile, rank in ranks.items()}


class Ring(NamedTuple):
    x: gl.shared_memory_descriptor
    # Neighbouring levels are paired as int16s, which Triton moves to registers with no shuffling of bytes.
    # Shapes are powers of two, so a slot of 192 outputs is three panels of 64. Other slots are one panel.
    pairs: gl.shared_memory_descriptor
    full: gl.shared_memory_descriptor
    free: gl.shared_memory_descriptor


class Sizes(NamedTuple):
    rows: gl.tensor
    outputs: gl.tensor
    inputs: gl.tensor
    span: gl.tensor
    jobs: gl.tensor


@gluon.jit
def next_slot(ring: Ring, slot: gl.tensor, phase: gl.tensor) -> gl.tuple:
    wraps = slot == ring.x.shape[0] - 1
    return gl.where(wraps, 0, slot + 1), phase ^ wraps.to(gl.int32)


@gluon.jit
def produce(
    x: tma.tensor_descriptor,
    pairs: tma.tensor_descriptor,
    ring: Ring,
    sizes: Sizes,
    OUTPUTS: gl.constexpr,
    TRANSPOSED: gl.constexpr,
) -> None:
    PANELS: gl.constexpr = ring.pairs.shape[0] // ring.x.shape[0]
    slot, phase = gl.to_tensor(0), gl.to_tensor(1)
    for job in range(gl.program_id(0), sizes.jobs, gl.num_programs(0)):
        split, row, output = locate(job, sizes.rows, sizes.outputs, ring.x.shape[1], OUTPUTS)
        start = split * sizes.span
        for input in range(start, gl.minimum(start + sizes.span, sizes.inputs), ring.x.shape[2]):
            full = ring.full.index(slot)
            mbarrier.wait(ring.free.index(slot), phase)
            mbarrier.expect(full, x.block_type.nbytes + PANELS * pairs.block_type.nbytes)
            for panel in gl.static_range(PANELS):
                target, first = ring.pairs.index(slot * PANELS + panel), output + panel * 64
                tma_load(pairs, [first, input // 2] if TRANSPOSED else [input, first // 2], full, target)
            # Past the last input `x` is filled with zeros, so the levels there do not matter.
            tma_load(x, [row, input], full, ring.x.index(slot))
            slot, phase = next_slot(ring, slot, phase)


@gluon.constexpr_function
def sum_layout(rows: int) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, rows, 16])


@gluon.constexpr_function
def column_pair_layout(inputs: int) -> gl.DistributedLinearLayout:
    """For [32 pairs of outputs, inputs], as a transposing `ldmatrix` gives them."""
    registers = [[0, 1], *([0, 1 << bit] for bit in range(3, inputs.bit_length() - 1))]
    lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]]
    return gl.DistributedLinearLayout(registers, lanes, [[8, 0], [16, 0]], [], [32, inputs])


@gluon.constexpr_function
def halves_ptx(dtype: gl.dtype) -> str:
    widen = pair_ptx(dtype, "word", "word", 0, 1)
    return f"{{.reg .b32 word; cvt.u32.u16 word, $2; {widen} mov.b32 {{$0, $1}}, word;}}"


@gluon.jit
def widened(
    ring: Ring, slot: gl.tensor, HALF: gl.constexpr, CONSUMER: gl.constexpr, TRANSPOSED: gl.constexpr
) -> gl.tensor:
    """A consumer's weights for one half of a slot's inputs.

    Unless `TRANSPOSED`, each 16 outputs come even ones first, which needs no move between threads.
    """
    INPUTS: gl.constexpr = ring.x.shape[2] // 2
    SUMS: gl.constexpr = sum_layout(ring.x.shape[1])
    PANELS: gl.constexpr = ring.pairs.shape[0] // ring.x.shape[0]
    panel = ring.pairs.index(slot * PANELS + CONSUMER % PANELS)
    if TRANSPOSED:
        tile = panel.slice(CONSUMER // PANELS * 64, 64, 0).slice(HALF * INPUTS // 2, INPUTS // 2, 1)
        pairs = tile.load(gl.DotOperandLayout(0, SUMS, 1))
        even, odd = gl.inline_asm_elementwise(
            halves_ptx(ring.x.dtype), "=h,=h,h", [pairs], (gl.int16, gl.int16), True, 1
        )
        weights = gl.join(even, odd)
    else:
        tile = panel.slice(HALF * INPUTS, INPUTS, 0).slice(CONSUMER // PANELS * 32, 32, 1)
        pairs = tile.permute((1, 0)).load(column_pair_layout(INPUTS))
        even, odd = gl.inline_asm_elementwise(
            quad_ptx(ring.x.dtype, "0213"), "=r,=r,r", [pairs], (gl.int16, gl.int16), True, 2
        )
        weights = gl.join(even, odd).reshape((4, 8, INPUTS, 2)).permute((0, 3, 1, 2))
    weights = weights.reshape((64, INPUTS)).to(ring.x.dtype, bitcast=True)
    return gl.convert_layout(weights, gl.DotOperandLayout(0, SUMS, 2), assert_trivial=True)


@gluon.jit
def store_directly(out: gl.tensor, total: gl.tensor, first_row: gl.tensor, output: gl.tensor, sizes: Sizes) -> None:
    row = first_row + gl.arange(0, total.shape[1], gl.SliceLayout(0, sum_layout(total.shape[1])))[None, :]
    gl.store(out + row.to(gl.int64) * sizes.outputs + output, total, (row < sizes.rows) & (output < sizes.outputs))


@gluon.jit
def consume(
    ring: Ring,
    scales: gl.tensor,
    bias: gl.tensor,
    out: tma.tensor_descriptor,
    sums: gl.tensor,
    staging: gl.shared_memory_descriptor,
    sizes: Sizes,
    OUTPUTS: gl.constexpr,
    TRANSPOSED: gl.constexpr,
    CONSUMER: gl.constexpr,
) -> None:
    ROWS: gl.constexpr = ring.x.shape[1]
    HALF: gl.constexpr = ring.x.shape[2] // 2
    SUMS: gl.constexpr = sum_layout(ROWS)
    slot, phase = gl.to_tensor(0), gl.to_tensor(0)
    for job in range(gl.program_id(0), sizes.jobs, gl.num_programs(0)):
        split, first_row, first_output = locate(job, sizes.rows, sizes.outputs, ROWS, OUTPUTS)
        first_output += CONSUMER * 64
        output = gl.arange(0, 64, gl.SliceLayout(1, SUMS))[:, None]
        if not TRANSPOSED:
            output = output // 16 * 16 + output % 8 * 2 + output // 8 % 2
        output += first_output
        scale = gl.load(scales + output, output < sizes.outputs)
        if bias is not None:
            offset = gl.load(bias + output, (output < sizes.outputs) & (split == 0), other=0.0)

        total = gl.zeros((64, ROWS), gl.float32, SUMS)
        mbarrier.wait(ring.full.index(slot), phase)
        first = widened(ring, slot, 0, CONSUMER, TRANSPOSED)
        length = gl.minimum(sizes.span, sizes.inputs - split * sizes.span)
        for done in range(0, length, 2 * HALF):
            x, used = ring.x.index(slot), slot
            pending = warpgroup_mma(first, x.slice(0, HALF, 1).permute((1, 0)), total, is_async=True)
            second = widened(ring, slot, 1, CONSUMER, TRANSPOSED)
            pending = warpgroup_mma(second, x.slice(HALF, HALF, 1).permute((1, 0)), pending, is_async=True)
            pending, first = warpgroup_mma_wait(1, deps=[pending, first])
            slot, phase = next_slot(ring, slot, phase)
            # After the last step this widens whatever the slot holds, and nothing uses it.
            mbarrier.wait(ring.full.index(slot), phase, pred=done + 2 * HALF < length)
            first = widened(ring, slot, 0, CONSUMER, TRANSPOSED)
            total, second = warpgroup_mma_wait(0, deps=[pending, second])
            group_barrier()
            mbarrier.arrive(ring.free.index(used))

        # Any sooner, and the next kernel's programs would pile up on whichever processors had room.
        gdc_launch_dependents()
        total *= scale.to(gl.float32)
        if bias is not None:
            total += offset.to(gl.float32)
        if sizes.span < sizes.inputs:
            store_directly(sums + split * sizes.rows * sizes.outputs, total, first_row, output, sizes)
        elif staging is None:
            store_directly(out, total, first_row, output, sizes)
        else:
            result = total.to(ring.x.dtype)
            if not TRANSPOSED:
                result = result.reshape((4, 2, 8, ROWS)).permute((0, 2, 1, 3)).reshape((64, ROWS))
            tma.store_wait(0)
            group_barrier()
            staging.index(CONSUMER).permute((1, 0)).store(result)
            fence_async_shared()
            group_barrier()
            tma_store(out, [first_row, first_output], staging.index(CONSUMER))
    if staging is not None:
        tma.store_wait(0)


@gluon.jit(
    do_not_specialize=["rows", "outputs", "inputs", "span", "jobs"],
    do_not_specialize_on_alignment=["scales", "bias", "out", "sums"],
)
def int8_product_sm90(
    x: tma.tensor_descriptor,
    pairs: tma.tensor_descriptor,
    scales: gl.tensor,
    bias: gl.tensor,
    out: tma.tensor_descriptor,
    sums: gl.tensor,
    rows: tl.int32,
    outputs: tl.int32,
    inputs: tl.int32,
    span: tl.int32,
    jobs: tl.int32,
    TRANSPOSED: gl.constexpr,
    OUTPUTS: gl.constexpr,
    STAGES: gl.constexpr,
    STAGED: gl.constexpr,
    REGISTERS: gl.constexpr,
) -> None:
    """`out` is a descriptor if results are `STAGED` in shared memory, and else a pointer."""
    ROWS: gl.constexpr = x.block_shape[0]
    INPUTS: gl.constexpr = x.block_shape[1]
    CONSUMERS: gl.constexpr = OUTPUTS // 64
    PANELS: gl.constexpr = OUTPUTS * INPUTS // pairs.block_type.nbytes
    ring = Ring(
        gl.allocate_shared_memory(x.dtype, [STAGES, ROWS, INPUTS], x.layout),
        gl.allocate_shared_memory(
            pairs.dtype, [STAGES * PANELS, pairs.block_shape[0], pairs.block_shape[1]], pairs.layout
        ),
        gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout()),
        gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout()),
    )
    if STAGED:
        staging = gl.allocate_shared_memory(x.dtype, [CONSUMERS, ROWS, 64], out.layout)
    else:
        staging: gl.constexpr = None  # type: ignore[no-redef]
    for slot in gl.static_range(STAGES):
        mbarrier.init(ring.full.index(slot), count=1)
        mbarrier.init(ring.free.index(slot), count=CONSUMERS)
    fence_async_shared()
    sizes = Sizes(rows, outputs, inputs, span * INPUTS, jobs)
    gdc_wait()
    if CONSUMERS == 1:
        gl.warp_specialize(
            [
                (consume, (ring, scales, bias, out, sums, staging, sizes, OUTPUTS, TRANSPOSED, 0)),
                (produce, (x, pairs, ring, sizes, OUTPUTS, TRANSPOSED)),
            ],
            [1],
            [40],
        )
    elif CONSUMERS == 2:
        gl.warp_specialize(
            [
                (consume, (ring, scales, bias, out, sums, staging, sizes, OUTPUTS, TRANSPOSED, 0)),
                (consume, (ring, scales, bias, out, sums, staging, sizes, OUTPUTS, TRANSPOSED, 1)),
                (produce, (x, pairs, ring, sizes, OUTPUTS, TRANSPOSED)),
            ],
            [4, 1],
            [REGISTERS, 40],
        )
    else:
        gl.warp_specialize(
            [
                (consume, (ring, scales, bias, out, sums, staging, sizes, OUTPUTS, TRANSPOSED, 0)),
                (consume, (ring, scales, bias, out, sums, staging, sizes, OUTPUTS, TRANSPOSED, 1)),
                (consume, (ring, scales, bias, out, sums, staging, sizes, OUTPUTS, TRANSPOSED, 2)),
                (produce, (x, pairs, ring, sizes, OUTPUTS, TRANSPOSED)),
            ],
            [4, 4, 1],
            [REGISTERS, REGISTERS, 40],
        )


def takes(x: Tensor, qweight: Tensor) -> bool:
    """TMA needs rows of a multiple of 16 bytes, and coordinates of 32 bits."""
    if x.element_size() != 2:
        return False
    fits = (x.shape[-1] % 8 == 0) & (qweight.shape[1] % 16 == 0)
    for size in math.prod(x.shape[:-1]), *qweight.shape:
        fits &= (size > 0) & (size <= 1 << 30)
    return bool(fits)


def _descriptor(base: Any, shape: tuple[int, int], block: list[int]) -> Any:
    layout = gl.NVMMASharedLayout(min(2 * block[1], 128), element_bitwidth=16, rank=2)
    return TensorDescriptor(base, list(shape), [shape[1], 1], block, layout)


def multiply(x: Tensor, qweight: Tensor, scales: Tensor, bias: Tensor, out: Tensor, transposed: bool) -> None:
    rows, outputs, inputs = sizes = math.prod(x.shape[:-1]), out.shape[-1], x.shape[-1]
    if (x.data_ptr() % 16 != 0) | (qweight.data_ptr() % 16 != 0):
        x, qweight = x.clone(), qweight.clone()
    tiles = tiles_for(sizes)
    schedules = {tile: schedule(sizes, tile[:3], tile.resident) for tile in tiles}
    sums = sums_for(out, sum(runs * schedules[tile].splits for tile, runs in tiles.items()))
    for tile, (jobs, _, span) in schedules.items():
        staged = tile.rows >= 128 and bool(outputs % 8 == 0)
        panel = tile.outputs & -tile.outputs
        block = [panel, tile.inputs // 2] if transposed else [tile.inputs, panel // 2]
        # The producer's warp group keeps 40 registers a thread, and the consumers share the rest.
        groups = tile.outputs // 64 + 1
        registers = min(512 // (groups * tile.resident), 168) // 8 * 8
        int8_product_sm90[(tiles[tile] * oarlock.minimum(jobs, tile.resident * oarlock.device().processors),)](
            _descriptor(x, (rows, inputs), [tile.rows, tile.inputs]),
            _descriptor(triton.reinterpret(qweight, tl.int16), (qweight.shape[0], qweight.shape[1] // 2), block),
            scales,
            bias,
            _descriptor(out, (rows, outputs), [tile.rows, 64]) if staged else out,
            sums,
            *sizes,
            span,
            jobs,
            transposed,
            tile.outputs,
            tile.stages,
            staged,
            (groups * registers - 40) // (groups - 1) // 8 * 8,
            num_warps=4,
            maxnreg=registers,
            launch_pdl=True,
        )
    finish(sums, out)
