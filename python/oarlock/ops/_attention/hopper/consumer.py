"""A warp group that attends from 64 queries of each tile."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma

from ..._gluon import group_barrier
from ..int8 import INTEGER_OFFSET, row_peaks
from ..softmax import LOG2_E, LOWEST, reciprocal_of, sign_and_gain
from .blocks import Queries, State, attend_float_blocks, attend_int8_blocks, weigh_with_new_max
from .groups import pass_turn, wait_for_turn
from .products import finish_scores, finish_values, start_scores, start_values
from .ring import Buffers, drain, matrices, release, release_query_slot, wait_until_full
from .schedule import Sizes, locate
from .weights import by_row, mma_layout, pack, partial_sums, unpack


@gluon.jit
def take_queries(
    staging: gl.tuple, scale: gl.tensor, last_key: gl.tensor, buffers: Buffers, C: gl.constexpr
) -> Queries:
    sign, magnitude = sign_and_gain(scale)
    gain = gl.full((64,), 1.0, gl.float32, last_key.type.layout)
    if buffers.common_scale is not None:
        wide = staging[0].load(gl.DotOperandLayout(0, mma_layout(C.keys, 32), 4)).to(gl.float32)
        peak = row_peaks(wide)
        panels = [(wide * (sign * 127 / peak)[:, None] + INTEGER_OFFSET).to(gl.int32, bitcast=True).to(gl.int8)]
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
            last_key = gl.zeros_like(token) + (sizes.keys - 1)
            seen_by_all = sizes.keys - sizes.queries + first_query + 1 if CAUSAL else None
            if CAUSAL:
                last_key = gl.minimum(last_key, sizes.keys - sizes.queries + token)
            staging = matrices(buffers.q, q_count)
            wait_until_full(buffers.q, q_count)
            queries = take_queries(staging, scale, last_key, buffers, C)

            wait_for_turn(GROUP, C)
            score = start_scores(queries.panels, buffers, count, None)
            pass_turn(GROUP, C)
            if C.q_stages > 1 and q_count >= C.groups:
                # The tile before left through its queries' buffer.
                tma.store_wait(0)
                release_query_slot(buffers, q_count - C.groups)
            score, lowest = finish_scores(score, 0), gl.full((64,), LOWEST, gl.float32, BY_ROW)
            weight, row_max = weigh_with_new_max(score, (blocks - 1) * C.keys, lowest, queries, buffers, count)
            release(buffers.k, count, "k", C)
            acc = [gl.full(it.shape, 0.0, gl.float32, mma_layout(it.shape[1])) for it in staging]
            state = State(acc, pack(weight, buffers.v.panels[0].dtype), row_max, partial_sums(weight), count)
            if buffers.common_scale is None:
                state = attend_float_blocks(state, blocks - 1, seen_by_all, queries, buffers, GROUP, C)
            else:
                state = attend_int8_blocks(state, blocks - 1, seen_by_all, queries, buffers, GROUP, C)
            acc, pairs, row_max, row_sums, count = state

            operand = unpack(pairs, buffers.v)
            pending = start_values(operand, acc, buffers.v, count)
            row_sum = gl.convert_layout(gl.sum(row_sums, 1), BY_ROW, assert_trivial=True)
            acc = finish_values(pending, buffers.v, count, C)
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
                release_query_slot(buffers, q_count)
            count += 1
            q_count += C.groups
    tma.store_wait(0)
