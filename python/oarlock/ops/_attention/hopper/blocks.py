"""The loop over a tile's blocks of keys.

A group computes one block's weights while the tensor cores multiply the block before by its values. A softmax may take
any number off a row's scores, so only a tile's first block looks for a maximum. Later ones keep it, which spares a pass
over the scores and the rescaling of the accumulator. A block whose weights then come out too large is done again.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ..int8 import INTEGER_OFFSET
from ..softmax import gain_at
from .groups import any_above, as_uniform, pass_turn, wait_for_turn
from .products import finish_scores, finish_values, start_offsets, start_scores, start_values
from .ring import Buffers, release, slot
from .weights import by_row, pack, partial_sums, partial_sums_of_pairs, unpack, weigh, weigh_paced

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
def apply_per_key(score: gl.tensor, queries: Queries, buffers: Buffers, count: gl.tensor) -> gl.tensor:
    if buffers.per_key is not None:
        floats = buffers.per_key.index(slot(buffers.k, count)).load(gl.SliceLayout(0, score.type.layout))[None, :]
        score = score * queries.scale + floats if buffers.common_scale is None else (score - INTEGER_OFFSET) * floats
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
    return weigh(score, gain_at(row_max, queries.gain), row_max), row_max


@gluon.jit
def weigh_with_old_max(
    score: gl.tensor, common: gl.tensor, row_max: gl.tensor, queries: Queries, buffers: Buffers, count: gl.tensor
) -> gl.tensor:
    gain = gain_at(row_max, queries.gain)
    if buffers.common_scale is None:
        weight = weigh(apply_per_key(score, queries, buffers, count), gain, row_max)
    elif common > 0:
        # The shift is rounded, which large scores or gains would show. They overflow instead, and are done again.
        gain *= common
        shift = gl.where((gl.abs(row_max) < 1024) & (gain < 1 / 64), row_max + gain * INTEGER_OFFSET, float("-inf"))
        weight = weigh_paced(score, gain, shift)
    else:
        weight = weigh(apply_per_key(score, queries, buffers, count), gain, row_max)
    return weight


@gluon.jit
def weigh_next_block(
    state: State, queries: Queries, buffers: Buffers, GROUP: gl.constexpr, C: gl.constexpr
) -> gl.tuple:
    """Finds the next block's weights, and adds the values of the block before. If `C.overlaps`, that is under way."""
    IS_INT8: gl.constexpr = buffers.common_scale is not None
    acc, pairs, row_max, _, count = state
    old_weight = unpack(pairs, buffers.v)
    if C.overlaps:
        offsets = start_offsets(buffers) if IS_INT8 else None
        wait_for_turn(GROUP, C)
        score = start_scores(queries.panels, buffers, count + 1, offsets)
        common = common_scale(buffers, count + 1)
        new_acc = start_values(old_weight, acc, buffers.v, count)
        pass_turn(GROUP, C)
        score = finish_scores(score, len(acc))
    else:
        wait_for_turn(GROUP, C)
        new_acc = finish_values(start_values(old_weight, acc, buffers.v, count), buffers.v, count, C)
        score = start_scores(queries.panels, buffers, count + 1, start_offsets(buffers) if IS_INT8 else None)
        pass_turn(GROUP, C)
        common = common_scale(buffers, count + 1)
        score = finish_scores(score, 0)
    return weigh_with_old_max(score, common, row_max, queries, buffers, count + 1), new_acc


@gluon.jit
def weigh_again(state: State, first_key: gl.tensor, queries: Queries, buffers: Buffers) -> gl.tuple:
    """Weighs the last block with its mask and a new maximum, and rescales the accumulator and the sums to that."""
    acc, _, row_max, row_sums, count = state
    score = finish_scores(start_scores(queries.panels, buffers, count, None), 0)
    weight, new_max = weigh_with_new_max(score, first_key, row_max, queries, buffers, count)
    decay = gl.exp2(row_max - new_max)
    return [it * by_row(decay, it) for it in acc], weight, new_max, row_sums * by_row(decay, row_sums)


@gluon.jit
def attend_float_blocks(
    state: State,
    last_block: gl.tensor,
    seen_by_all: gl.tensor,
    queries: Queries,
    buffers: Buffers,
    GROUP: gl.constexpr,
    C: gl.constexpr,
) -> State:
    """Takes the blocks before `last_block`. `seen_by_all` is the number of keys that no query has masked, or `None`."""
    for block in range(last_block):
        first_key = (last_block - 1 - block) * C.keys
        _, pairs, row_max, row_sums, count = state
        weight, new_acc = weigh_next_block(state, queries, buffers, GROUP, C)
        sums = partial_sums(weight)
        is_wrong = any_above(sums, LARGEST_WEIGHT, GROUP, C) | is_edge(first_key, seen_by_all, C)
        acc = finish_values(new_acc, buffers.v, count, C) if C.overlaps else new_acc
        if is_wrong:
            before = State(acc, pairs, row_max, row_sums, count + 1)
            acc, weight, row_max, row_sums = weigh_again(before, first_key, queries, buffers)
            sums = partial_sums(weight)
        release(buffers.k, count + 1, "k", C)
        state = State(acc, pack(weight, buffers.v.panels[0].dtype), row_max, row_sums + sums, count + 1)
    return state


@gluon.jit
def attend_int8_blocks(
    state: State,
    last_block: gl.tensor,
    seen_by_all: gl.tensor,
    queries: Queries,
    buffers: Buffers,
    GROUP: gl.constexpr,
    C: gl.constexpr,
) -> State:
    """The same, but the weights are rounded before they are added up.

    A branch would then make ptxas copy them in each iteration, so a wrong block ends the inner loop.
    """
    DTYPE: gl.constexpr = buffers.v.panels[0].dtype
    first_key = last_block * C.keys
    while first_key > 0:
        is_wrong = gl.to_tensor(False)
        while (first_key > 0) & ~is_wrong:
            first_key -= C.keys
            _, _, row_max, row_sums, count = state
            weight, new_acc = weigh_next_block(state, queries, buffers, GROUP, C)
            acc = finish_values(new_acc, buffers.v, count, C) if C.overlaps else new_acc
            pairs = pack(weight, DTYPE)
            sums = gl.convert_layout(partial_sums_of_pairs(pairs, DTYPE), row_sums.type.layout, assert_trivial=True)
            is_wrong = as_uniform(any_above(sums, LARGEST_WEIGHT, GROUP, C)) | is_edge(first_key, seen_by_all, C)
            if not is_wrong:
                release(buffers.k, count + 1, "k", C)
            state = State(acc, pairs, row_max, gl.where(is_wrong, row_sums, row_sums + sums), count + 1)
        if is_wrong:
            acc, weight, row_max, row_sums = weigh_again(state, first_key, queries, buffers)
            release(buffers.k, state.count, "k", C)
            state = State(acc, pack(weight, DTYPE), row_max, row_sums + partial_sums(weight), state.count)
    return state


@gluon.jit
def is_edge(first_key: gl.tensor, seen_by_all: gl.tensor, C: gl.constexpr) -> gl.tensor:
    return gl.to_tensor(False) if seen_by_all is None else first_key + C.keys > seen_by_all
