"""Ring buffers in shared memory, which TMA fills and warp groups empty.

Gluon's shapes are powers of two, so a matrix is kept as *panels* side by side: 80 columns are 64 and 16.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from ..._gluon import group_barrier, tma_load, tma_store
from .groups import first_barrier, instruction


class Ring(NamedTuple):
    """The functions below name a slot by `count`, the number of matrices that went through the ring before."""

    # Each is [stages, 1, 1, rows, columns], as its descriptor has axes for the sample and the head.
    panels: gl.tuple
    full: gl.shared_memory_descriptor


class Buffers(NamedTuple):
    q: Ring
    # For each slot of `q`. Those of `k` and `v` have named barriers, which cost their readers less.
    q_free: gl.shared_memory_descriptor
    k: Ring
    v: Ring
    # For each slot of `k`, a float for each key: its scale if it is int8, or else what the mask adds. Or `None`.
    per_key: gl.shared_memory_descriptor
    # For each slot of int8 keys, the scale that they all have, or 0 if they differ.
    common_scale: gl.shared_memory_descriptor
    # With int8 keys, two matrices whose product is `INTEGER_OFFSET` everywhere.
    offset_rows: gl.shared_memory_descriptor
    offset_columns: gl.shared_memory_descriptor


@gluon.jit
def new_barriers(COUNT: gl.constexpr) -> gl.shared_memory_descriptor:
    barriers = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(COUNT):
        mbarrier.init(barriers.index(index), count=1)
    return barriers


@gluon.jit
def new_ring(descriptors: gl.tuple, STAGES: gl.constexpr) -> Ring:
    panels = [
        gl.allocate_shared_memory(it.dtype, [STAGES, 1, 1, it.block_shape[2], it.block_shape[3]], it.layout)
        for it in descriptors
    ]
    return Ring(panels, new_barriers(STAGES))


@gluon.jit
def slot(ring: Ring, count: gl.tensor) -> gl.tensor:
    return (count % ring.full.shape[0]).to(gl.int32)


@gluon.jit
def phase(ring: Ring, count: gl.tensor) -> gl.tensor:
    return (count // ring.full.shape[0] % 2).to(gl.int32)


@gluon.jit
def matrices(ring: Ring, count: gl.tensor) -> gl.tuple:
    return [it.index(slot(ring, count)).reshape([it.shape[3], it.shape[4]]) for it in ring.panels]


@gluon.jit
def wait_until_full(ring: Ring, count: gl.tensor) -> None:
    mbarrier.wait(ring.full.index(slot(ring, count)), phase(ring, count))


@gluon.jit
def wait_for_query_slot(buffers: Buffers, count: gl.tensor) -> None:
    mbarrier.wait(buffers.q_free.index(slot(buffers.q, count)), phase(buffers.q, count) ^ 1)


@gluon.jit
def release_query_slot(buffers: Buffers, count: gl.tensor) -> None:
    # One thread arrives for its whole group.
    group_barrier()
    mbarrier.arrive(buffers.q_free.index(slot(buffers.q, count)))


@gluon.constexpr_function
def _among_all(action: str, C: gl.constexpr) -> str:
    return f"bar.{action} $1, {32 + 128 * C.groups};"


@gluon.jit
def wait_until_free(ring: Ring, count: gl.tensor, NAME: gl.constexpr, C: gl.constexpr) -> None:
    """The producer waits for every consumer's `release`. `NAME` is "k" or "v"."""
    if count >= ring.full.shape[0]:
        instruction(_among_all("sync", C), first_barrier(NAME, C) + slot(ring, count))


@gluon.jit
def release(ring: Ring, count: gl.tensor, NAME: gl.constexpr, C: gl.constexpr) -> None:
    instruction(_among_all("arrive", C), first_barrier(NAME, C) + slot(ring, count))


@gluon.jit
def fill(
    ring: Ring, count: gl.tensor, descriptors: gl.tuple, sample: gl.tensor, head: gl.tensor, row: gl.tensor
) -> None:
    """Starts to load a free slot. TMA gives zeros beyond the last row and column."""
    full = ring.full.index(slot(ring, count))
    REST: gl.constexpr = descriptors[1].block_type.nbytes if len(descriptors) > 1 else 0
    mbarrier.expect(full, descriptors[0].block_type.nbytes + REST)
    for panel in gl.static_range(len(descriptors)):
        at = [sample, head, row, panel * descriptors[0].block_shape[3]]
        tma_load(descriptors[panel], at, full, ring.panels[panel].index(slot(ring, count)))


@gluon.jit
def drain(
    ring: Ring, count: gl.tensor, descriptors: gl.tuple, sample: gl.tensor, head: gl.tensor, row: gl.tensor
) -> None:
    """Starts to store a slot, as far as the last row and column."""
    for panel in gl.static_range(len(descriptors)):
        at = [sample, head, row, panel * descriptors[0].block_shape[3]]
        tma_store(descriptors[panel], at, ring.panels[panel].index(slot(ring, count)))
