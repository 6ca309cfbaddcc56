"""The warp that loads."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ..._gluon import group_barrier
from ..softmax import as_bias
from .ring import Buffers, fill, slot, wait_for_query_slot, wait_until_free
from .schedule import Sizes, locate


@gluon.jit
def load_per_key(
    pointer: gl.tensor, stride: gl.tensor, first_key: gl.tensor, keys: gl.tensor, C: gl.constexpr
) -> gl.tensor:
    key = first_key + gl.arange(0, C.keys, gl.BlockedLayout([1], [32], [1], [0]))
    return gl.load(pointer + key * stride, key < keys, 0)


@gluon.jit
def common_of(scales: gl.tensor) -> gl.tensor:
    """The one finite value that they all have, or else 0."""
    bits = scales.to(gl.int32, bitcast=True)
    least, most = gl.min(bits), gl.max(bits)
    scale = most.to(gl.float32, bitcast=True)
    return gl.full((1,), 0.0, gl.float32, scales.type.layout) + gl.where(
        (least == most) & (scale < float("inf")), scale, 0.0
    )


@gluon.jit
def produce(
    q: gl.tuple,
    k: gl.tuple,
    v: gl.tuple,
    per_key: gl.tensor,
    per_key_strides: gl.tuple,
    buffers: Buffers,
    sizes: Sizes,
    C: gl.constexpr,
    CAUSAL: gl.constexpr,
) -> None:
    IS_INT8: gl.constexpr = k[0].dtype == gl.int8
    q_count, count = gl.to_tensor(0).to(gl.uint32), gl.to_tensor(0).to(gl.uint32)
    for step in range(sizes.steps):
        sample, head, first_query, blocks = locate(step, sizes, C, CAUSAL)
        if blocks > 0:
            key_head = head // sizes.sharing
            if per_key is not None:
                # A constant stride spares instructions, which delay the consumer that shares this warp's scheduler.
                stride = 1 if IS_INT8 else per_key_strides[2]
                own = per_key + sample * per_key_strides[0] + (key_head if IS_INT8 else head) * per_key_strides[1]
                floats = load_per_key(own, stride, (blocks - 1) * C.keys, sizes.keys, C)
            for group in gl.static_range(gl.constexpr(C.groups)):
                wait_for_query_slot(buffers, q_count)
                fill(buffers.q, q_count, q, sample, head, first_query + 64 * group)
                q_count += 1
            for block in range(blocks):
                first_key = (blocks - 1 - block) * C.keys
                wait_until_free(buffers.k, count, "k", C)
                if per_key is not None:
                    buffers.per_key.index(slot(buffers.k, count)).store(floats if IS_INT8 else as_bias(floats))
                    if IS_INT8:
                        buffers.common_scale.index(slot(buffers.k, count)).store(common_of(floats))
                    group_barrier()
                fill(buffers.k, count, k, sample, key_head, first_key)
                if per_key is not None:
                    # A block ahead, so that they come during the waits.
                    floats = load_per_key(own, stride, gl.maximum(first_key - C.keys, 0), sizes.keys, C)
                wait_until_free(buffers.v, count, "v", C)
                fill(buffers.v, count, v, sample, key_head, first_key)
                count += 1
