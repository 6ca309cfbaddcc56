"""A warp group's products on the tensor cores, which run between their start and their finish."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import warpgroup_mma, warpgroup_mma_wait

from ..int8 import INTEGER_OFFSET
from .ring import Buffers, Ring, matrices, release, wait_until_full
from .weights import mma_layout


@gluon.jit
def start_offsets(buffers: Buffers) -> gl.base_value:
    """Int8 scores are added to the bits of `INTEGER_OFFSET`, so that they can be read as floats with no conversion.

    Beside busy tensor cores, each instruction of the softmax costs about three cycles. So they also write the offsets.
    """
    KEYS: gl.constexpr = buffers.offset_columns.shape[0]
    unused = gl.zeros((64, KEYS), gl.float32, mma_layout(KEYS))
    columns = buffers.offset_columns.permute((1, 0))
    return warpgroup_mma(buffers.offset_rows, columns, unused, use_acc=False, is_async=True)


@gluon.jit
def start_scores(query: gl.tuple, buffers: Buffers, count: gl.tensor, offsets: gl.base_value) -> gl.base_value:
    """`offsets` are from `start_offsets`, or `None`."""
    KEYS: gl.constexpr = buffers.k.panels[0].shape[3]
    IS_INT8: gl.constexpr = buffers.k.panels[0].dtype == gl.int8
    wait_until_full(buffers.k, count)
    if offsets is not None:
        score = warpgroup_mma_wait(0, deps=[offsets])
    else:
        score = gl.full((64, KEYS), INTEGER_OFFSET if IS_INT8 else 0.0, gl.float32, mma_layout(KEYS))
    if IS_INT8:
        score = gl.convert_layout(score.to(gl.int32, bitcast=True), mma_layout(KEYS, 32), assert_trivial=True)
    keys = matrices(buffers.k, count)
    for panel in gl.static_range(len(keys)):
        right = keys[panel].permute((1, 0))
        score = warpgroup_mma(query[panel], right, score, use_acc=IS_INT8 or panel > 0, is_async=True)
    return score


@gluon.jit
def finish_scores(pending: gl.base_value, LATER: gl.constexpr) -> gl.tensor:
    """`LATER` products were started after it, and may still be running."""
    score = warpgroup_mma_wait(LATER, deps=[pending])
    return gl.convert_layout(score.to(gl.float32, bitcast=True), mma_layout(score.shape[1]), assert_trivial=True)


@gluon.jit
def start_values(weight: gl.tensor, acc: gl.tuple, v: Ring, count: gl.tensor) -> gl.tuple:
    wait_until_full(v, count)
    values = matrices(v, count)
    pending: gl.tuple = ()
    for panel in gl.static_range(len(acc)):
        operand = gl.convert_layout(weight, gl.DotOperandLayout(0, acc[panel].type.layout, 2), assert_trivial=True)
        pending += (warpgroup_mma(operand, values[panel], acc[panel], is_async=True),)
    return pending


@gluon.jit
def finish_values(pending: gl.tuple, v: Ring, count: gl.tensor, C: gl.constexpr) -> gl.tuple:
    done = warpgroup_mma_wait(0, deps=pending)
    release(v, count, "v", C)
    return (done,) if len(pending) == 1 else done
