"""A warp group that attends from 64 queries.

It computes one block's weights while the tensor cores multiply the block before by its values. A softmax may take any
number off a row's scores, so only a tile's first block looks for a maximum. Later ones keep it, which spares a pass
over the scores and the rescaling of the accumulator. A block whose weights then come out too large is done again.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma, warpgroup_mma, warpgroup_mma_wait

from ..._gluon import group_barrier
from ..int8 import row_peaks
from ..softmax import LOG2_E, LOWEST, gain_at, reciprocal_of, sign_and_gain
from .groups import any_above, pass_turn, wait_for_turn
from .ring import Buffers, Ring, drain, matrices, release, slot, wait_until_full
from .schedule import Sizes, locate
from .weights import by_row, mma_layout, pack, unpack, weigh, weigh_integers

# Weights are rounded to f16, which ends at 65504.
LARGEST_WEIGHT = gl.constexpr(2.0**15)


class Queries(NamedTuple):
    panels: gl.tuple
    # For each row, what turns a score into a power of 2.
    gain: gl.tensor
    # With a mask, the scores are scaled before it is added, and the gain is 1.
    scale: gl.tensor
    last_key: gl.tensor


class State(NamedTuple):
    """The online softmax, with the weights of the ring's `count`-th block, whose values are yet to be added."""

    acc: gl.tuple
    weight: gl.tensor
    row_max: gl.tensor
    row_sums: gl.tensor
    count: gl.tensor


@gluon.jit
def start_scores(query: gl.tuple, k: Ring, count: gl.tensor) -> gl.base_value:
    KEYS: gl.constexpr = k.panels[0].shape[3]
    wait_until_full(k, count)
    if k.panels[0].dtype == gl.int8:
        score = gl.zeros((64, KEYS), gl.int32, mma_layout(KEYS, 32))
    else:
        score = gl.zeros((64, KEYS), gl.float32, mma_layout(KEYS))
    keys = matrices(k, count)
    for panel in gl.static_range(len(keys)):
        score = warpgroup_mma(query[panel], keys[panel].permute((1, 0)), score, use_acc=panel > 0, is_async=True)
    return score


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
def finish_values(pending: gl.tuple, v: Ring, count: gl.tensor) -> gl.tuple:
    done = warpgroup_mma_wait(0, deps=pending)
    release(v, count)
    return (done,) if len(pending) == 1 else done


@gluon.constexpr_function
def early_dtype(k_dtype: gl.dtype, v_dtype: gl.dtype, dim: int) -> gl.dtype | None:
    """With int8 keys the softmax takes longest, so it rounds its weights as they come, if registers allow."""
    return v_dtype if k_dtype == gl.int8 and dim <= 128 else None


@gluon.jit
def as_floats(score: gl.tensor) -> gl.tensor:
    return gl.convert_layout(score.to(gl.float32), mma_layout(score.shape[1]), assert_trivial=True)


@gluon.jit
def apply_per_key(score: gl.tensor, queries: Queries, buffers: Buffers, count: gl.tensor) -> gl.tensor:
    if buffers.per_key is not None:
        floats = buffers.per_key.index(slot(buffers.k, count)).load(gl.SliceLayout(0, mma_layout(score.shape[1])))[
            None, :
        ]
        score = as_floats(score) * floats if score.dtype == gl.int32 else score * queries.scale + floats
    return score


@gluon.jit
def common_scale(buffers: Buffers, count: gl.tensor) -> gl.tensor:
    if buffers.common_scale is None:
        return 0.0
    else:
        return buffers.common_scale.index(slot(buffers.k, count)).load(gl.BlockedLayout([1], [32], [4], [0])).item()


@gluon.jit
def weigh_with_new_max(
    score: gl.tensor, first_key: gl.tensor, row_max: gl.tensor, queries: Queries, buffers: Buffers, count: gl.tensor
) -> gl.tuple:
    score = apply_per_key(score, queries, buffers, count)
    column = gl.arange(0, score.shape[1], gl.SliceLayout(0, score.type.layout))
    score = gl.where(column[None, :] <= (queries.last_key - first_key)[:, None], score, float("-inf"))
    # In two steps, since one long chain of maxima would wait for each.
    peak = gl.max(gl.max(score.reshape((64, score.shape[1] // 16, 16)), 1), 1)
    peak = gl.convert_layout(peak, row_max.type.layout, assert_trivial=True)
    row_max = gl.maximum(row_max, peak * gain_at(peak * queries.gain, queries.gain))
    weight, sums = weigh(
        score,
        gain_at(row_max, queries.gain),
        row_max,
        early_dtype(buffers.k.panels[0].dtype, buffers.v.panels[0].dtype, buffers.v.panels[0].shape[4]),
    )
    return weight, sums, row_max


@gluon.jit
def weigh_with_old_max(
    score: gl.tensor, common: gl.tensor, row_max: gl.tensor, queries: Queries, buffers: Buffers, count: gl.tensor
) -> gl.tuple:
    DTYPE: gl.constexpr = early_dtype(
        buffers.k.panels[0].dtype, buffers.v.panels[0].dtype, buffers.v.panels[0].shape[4]
    )
    gain = gain_at(row_max, queries.gain)
    if score.dtype == gl.int32:
        if common > 0:
            # This rounds in another order, which large scores would show. They overflow instead, and are done again.
            small_max = gl.where(gl.abs(row_max) < 1024, row_max, float("-inf"))
            weight, sums = weigh_integers(score, gain * common, small_max, DTYPE)
        else:
            weight, sums = weigh(apply_per_key(score, queries, buffers, count), gain, row_max, DTYPE)
    else:
        weight, sums = weigh(apply_per_key(score, queries, buffers, count), gain, row_max, DTYPE)
    return weight, sums


@gluon.jit
def attend_block(
    state: State,
    first_key: gl.tensor,
    is_edge: gl.tensor,
    queries: Queries,
    buffers: Buffers,
    GROUP: gl.constexpr,
    C: gl.constexpr,
) -> State:
    """Finds the next block's weights, and adds the values of the block before."""
    acc, pairs, row_max, row_sums, count = state
    old_weight = unpack(pairs, buffers.v)
    wait_for_turn(GROUP, C)
    if C.overlaps:
        score = start_scores(queries.panels, buffers.k, count + 1)
        pending = start_values(old_weight, acc, buffers.v, count)
        pass_turn(GROUP, C)
        common = common_scale(buffers, count + 1)
        score = warpgroup_mma_wait(len(acc), deps=[score])
    else:
        acc = finish_values(start_values(old_weight, acc, buffers.v, count), buffers.v, count)
        score = start_scores(queries.panels, buffers.k, count + 1)
        pass_turn(GROUP, C)
        common = common_scale(buffers, count + 1)
        score = warpgroup_mma_wait(0, deps=[score])
    weight, sums = weigh_with_old_max(score, common, row_max, queries, buffers, count + 1)
    overflows = any_above(sums, LARGEST_WEIGHT, GROUP)
    if C.overlaps:
        acc = finish_values(pending, buffers.v, count)
    if overflows | is_edge:
        again = warpgroup_mma_wait(0, deps=[start_scores(queries.panels, buffers.k, count + 1)])
        weight, sums, new_max = weigh_with_new_max(again, first_key, row_max, queries, buffers, count + 1)
        decay = gl.exp2(row_max - new_max)
        acc = [it * by_row(decay, it) for it in acc]
        row_max, row_sums = new_max, row_sums * by_row(decay, row_sums)
    release(buffers.k, count + 1)
    return State(acc, pack(weight, buffers.v.panels[0].dtype), row_max, row_sums + sums, count + 1)


@gluon.jit
def take_queries(
    staging: gl.tuple, scale: gl.tensor, last_key: gl.tensor, buffers: Buffers, C: gl.constexpr
) -> Queries:
    sign, magnitude = sign_and_gain(scale)
    gain = gl.full((64,), 1.0, gl.float32, last_key.type.layout)
    if buffers.common_scale is not None:
        wide = staging[0].load(gl.DotOperandLayout(0, mma_layout(C.keys, 32), 4)).to(gl.float32)
        peak = row_peaks(wide)
        # The low byte of an f32 this large is the number that was added to it, rounded.
        panels = [(wide * (sign * 127 / peak)[:, None] + 12582912.0).to(gl.int32, bitcast=True).to(gl.int8)]
        gain = gl.convert_layout(peak / 127, gain.type.layout) * magnitude
    else:
        if buffers.per_key is None:
            gain *= magnitude
            if scale <= 0:
                for panel in gl.static_range(len(staging)):
                    staging[panel].store(
                        (staging[panel].load(mma_layout(staging[panel].shape[1])) * sign).to(staging[0].dtype)
                    )
                fence_async_shared()
                group_barrier()
        if C.holds_queries:
            panels = [it.load(gl.DotOperandLayout(0, mma_layout(C.keys), 2)) for it in staging]
        else:
            panels = staging
    return Queries(panels, gain, scale * LOG2_E, last_key)


@gluon.jit
def dot_with(matrix: gl.shared_memory_descriptor, vector: gl.tensor) -> gl.tensor:
    LAYOUT: gl.constexpr = mma_layout(matrix.shape[1])
    return gl.sum(
        matrix.load(LAYOUT) * gl.load(vector + gl.arange(0, matrix.shape[1], gl.SliceLayout(0, LAYOUT)))[None, :], 1
    )


@gluon.jit
def consume(
    out: gl.tuple,
    lse: gl.tensor,
    key_means: gl.tensor,
    scale: gl.tensor,
    buffers: Buffers,
    sizes: Sizes,
    GROUP: gl.constexpr,
    C: gl.constexpr,
    CAUSAL: gl.constexpr,
) -> None:
    BY_ROW: gl.constexpr = gl.SliceLayout(1, mma_layout(C.keys))
    if C.groups - 1 == GROUP:
        pass_turn(GROUP, C)
    q_count, count = gl.to_tensor(GROUP).to(gl.uint32), gl.to_tensor(0).to(gl.uint32)
    for step in range(sizes.steps):
        sample, head, first_query, blocks = locate(step, sizes, C, CAUSAL)
        if blocks > 0:
            first_query += 64 * GROUP
            token = first_query + gl.arange(0, 64, BY_ROW)
            last_key, seen_by_all = gl.zeros_like(token) + (sizes.keys - 1), sizes.keys
            if CAUSAL:
                last_key = gl.minimum(last_key, sizes.keys - sizes.queries + token)
                seen_by_all = sizes.keys - sizes.queries + first_query + 1
            staging = matrices(buffers.q, q_count)
            wait_until_full(buffers.q, q_count)
            queries = take_queries(staging, scale, last_key, buffers, C)

            wait_for_turn(GROUP, C)
            score = start_scores(queries.panels, buffers.k, count)
            pass_turn(GROUP, C)
            if C.q_stages > 1 and q_count >= C.groups:
                # The tile before left through its queries' buffer.
                tma.store_wait(0)
                release(buffers.q, q_count - C.groups)
            score, lowest = warpgroup_mma_wait(0, deps=[score]), gl.full((64,), LOWEST, gl.float32, BY_ROW)
            weight, row_sums, row_max = weigh_with_new_max(
                score, (blocks - 1) * C.keys, lowest, queries, buffers, count
            )
            release(buffers.k, count)
            acc = [gl.full(it.shape, 0.0, gl.float32, mma_layout(it.shape[1])) for it in staging]
            state = State(acc, pack(weight, buffers.v.panels[0].dtype), row_max, row_sums, count)
            for block in range(1, blocks):
                first_key = (blocks - 1 - block) * C.keys
                is_edge = first_key + C.keys > seen_by_all if CAUSAL else False
                state = attend_block(state, first_key, is_edge, queries, buffers, GROUP, C)
            acc, pairs, row_max, row_sums, count = state

            operand = unpack(pairs, buffers.v)
            pending = start_values(operand, acc, buffers.v, count)
            row_sum = gl.convert_layout(gl.sum(row_sums, 1), BY_ROW, assert_trivial=True)
            acc = finish_values(pending, buffers.v, count)
            if lse is not None:
                any_head = (sample * sizes.heads + head).to(gl.int64)
                log_sum = (row_max + gl.log2(row_sum)) / LOG2_E
                if key_means is not None:
                    # Taking their mean off the keys lowered all of a row's scores by this much.
                    lowered = dot_with(staging[0], key_means + any_head // sizes.sharing * staging[0].shape[1]) * scale
                    log_sum += gl.convert_layout(lowered, BY_ROW)
                gl.store(lse + any_head * sizes.queries + token, log_sum, token < sizes.queries)
            for panel in gl.static_range(len(acc)):
                staging[panel].store((acc[panel] * by_row(reciprocal_of(row_sum), acc[panel])).to(operand.dtype))
            fence_async_shared()
            group_barrier()
            drain(buffers.q, q_count, out, sample, head, first_query)
            if C.q_stages == 1:
                tma.store_wait(0)
                release(buffers.q, q_count)
            count += 1
            q_count += C.groups
    tma.store_wait(0)
