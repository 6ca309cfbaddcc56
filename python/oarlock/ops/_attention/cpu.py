"""Attention for the CPU by an online softmax, in floats or with int8 queries and keys."""

from typing import Any

import triton
import triton.language as tl

import oarlock

from .._checks import Tensor
from .._rows import load_float
from .int8 import SAMPLED_KEYS, Int8Keys, finite_or_zero, quantize_rows, round_rows, row_peaks, shared_peaks
from .problem import FEW_ROWS, Problem
from .softmax import LOG2_E, LOWEST

# With few rows there are few programs, so each takes only this many keys.
SPLIT = tl.constexpr(512)


@triton.jit
def apply_mask(score: tl.tensor, mask: tl.tensor) -> tl.tensor:
    if mask.dtype == tl.int1:
        return tl.where(mask, score, float("-inf"))
    else:
        return score + mask.to(tl.float32)


@triton.jit
def attend(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    mask: tl.tensor,
    key_scales: tl.tensor,
    key_means: tl.tensor,
    out: tl.tensor,
    lse: tl.tensor,
    stats: tl.tensor,
    q_batch: tl.int64,
    q_head: tl.int64,
    q_token: tl.int64,
    q_column: tl.tensor,
    k_batch: tl.int64,
    k_head: tl.int64,
    k_token: tl.int64,
    k_column: tl.tensor,
    v_batch: tl.int64,
    v_head: tl.int64,
    v_token: tl.int64,
    v_column: tl.tensor,
    mask_batch: tl.int64,
    mask_head: tl.int64,
    mask_query: tl.int64,
    mask_key: tl.tensor,
    out_head: tl.int64,
    out_token: tl.int64,
    key_heads: tl.int64,
    sharing: tl.int64,
    queries: tl.int64,
    keys: tl.int64,
    dim: tl.int64,
    splits: tl.int64,
    scale: tl.float32,
    CAUSAL: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    """Attends from a tile of rows to one split of the keys. With `key_scales`, the keys are int8.

    `out` is [batch, splits, ...]. `lse` gets the log of each softmax's sum, as [batch, heads, queries], and `stats` its
    maximum and sum, as [batch, splits, heads, queries, 2].
    """
    program, rows = tl.program_id(0).to(tl.int64), queries * sharing
    tiles, heads = tl.cdiv(rows, ROWS), key_heads * sharing
    first_row, split, pair = program % tiles * ROWS, program // tiles % splits, program // tiles // splits
    sample, key_head = pair // key_heads, pair % key_heads
    row, column = first_row + tl.arange(0, ROWS)[:, None], tl.arange(0, DIM)[None, :]
    head, token, inside = key_head * sharing + row % sharing, row // sharing, (row < rows) & (column < dim)
    query = tl.load(q + sample * q_batch + head * q_head + token * q_token + column * q_column, inside, other=0.0)
    k += sample * k_batch + key_head * k_head
    v += sample * v_batch + key_head * v_head

    # Taking their mean off the keys lowered all of a row's scores by this much.
    lowered = 0.0
    if key_means is not None and lse is not None:
        lowered = tl.sum(query * load_float(key_means + pair * dim + column, column < dim), 1, keep_dims=True) * scale
    # A mask may hold the lowest float, which would overflow if it were turned to base 2.
    gain = scale * LOG2_E if mask is None else scale
    to_base_2: tl.constexpr = 1.0 if mask is None else LOG2_E
    if key_scales is not None:
        query, query_scale = quantize_rows(query.to(tl.float32))
        gain *= query_scale

    # The first split is the odd one.
    end = keys - (splits - 1 - split) * SPLIT
    begin = tl.where(split == 0, 0, end - SPLIT)
    if CAUSAL:
        end = tl.minimum(end, keys - queries + (first_row + ROWS - 1) // sharing + 1)
    row_max = tl.full((ROWS, 1), LOWEST, tl.float32)
    row_sum = tl.zeros((ROWS, 1), tl.float32)
    acc = tl.zeros((ROWS, DIM), tl.float32)
    for start in range(begin, end, KEYS):
        key = start + tl.arange(0, KEYS)
        present = (key[:, None] < end) & (column < dim)
        key_tile = tl.trans(tl.load(k + key[:, None] * k_token + column * k_column, present, other=0))
        if key_scales is None:
            score = tl.dot(query, key_tile, input_precision="ieee") * gain
        else:
            score = tl.dot(query, key_tile) * gain * load_float(key_scales + pair * keys + key, key < end)[None, :]
        visible = key[None, :] < end
        if mask is not None:
            at = sample * mask_batch + head * mask_head + token * mask_query + key[None, :] * mask_key
            score = apply_mask(score, tl.load(mask + at, (row < rows) & visible, other=0))
        if CAUSAL:
            visible &= (key[None, :] - (keys - queries)) * sharing <= row
        score = tl.where(visible, score, float("-inf"))
        new_max = tl.maximum(row_max, tl.max(score, 1, keep_dims=True))
        weight, decay = tl.exp2((score - new_max) * to_base_2), tl.exp2((row_max - new_max) * to_base_2)
        row_sum = row_sum * decay + tl.sum(weight, 1, keep_dims=True)
        value = tl.load(v + key[:, None] * v_token + column * v_column, present, other=0.0)
        acc = tl.dot(weight.to(value.dtype), value, acc * decay, input_precision="ieee")
        row_max = new_max

    first = (sample * splits + split) * heads * queries
    result = acc / tl.where(row_sum == 0, 1.0, row_sum)
    tl.store(out + first * dim + head * out_head + token * out_token + column, result, inside)
    position = first + head * queries + token
    if stats is not None:
        tl.store(stats + 2 * position, row_max, row < rows)
        tl.store(stats + 2 * position + 1, row_sum, row < rows)
    if lse is not None:
        tl.store(lse + position, (row_max + tl.log2(row_sum)) / LOG2_E + lowered, row < rows)


@triton.jit
def merge_splits(
    parts: tl.tensor,
    stats: tl.tensor,
    out: tl.tensor,
    out_head: tl.int64,
    out_token: tl.int64,
    heads: tl.int64,
    queries: tl.int64,
    dim: tl.int64,
    splits: tl.int64,
    TO_BASE_2: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    """Averages one query's results over the splits, each weighted by its softmax's sum.

    The maxima and the sums come apart, since a large maximum would swallow the log of a sum.
    """
    program, rows = tl.program_id(0).to(tl.int64), heads * queries
    sample, row, column = program // rows, program % rows, tl.arange(0, DIM)
    at = row // queries * out_head + row % queries * out_token + column
    row_max, row_sum, acc = tl.full((), LOWEST, tl.float32), 0.0, tl.zeros((DIM,), tl.float32)
    for part in range(sample * splits, (sample + 1) * splits):
        part_max, part_sum = tl.load(stats + 2 * (part * rows + row)), tl.load(stats + 2 * (part * rows + row) + 1)
        new_max = tl.maximum(row_max, part_max)
        weight, decay = part_sum * tl.exp2((part_max - new_max) * TO_BASE_2), tl.exp2((row_max - new_max) * TO_BASE_2)
        row_sum = row_sum * decay + weight
        acc = acc * decay + weight * tl.load(parts + part * rows * dim + at, column < dim)
        row_max = new_max
    tl.store(out + sample * rows * dim + at, acc / tl.where(row_sum == 0, 1.0, row_sum), column < dim)


@triton.jit
def average_keys(
    k: tl.tensor,
    means: tl.tensor,
    k_batch: tl.int64,
    k_head: tl.int64,
    k_token: tl.int64,
    k_column: tl.tensor,
    key_heads: tl.int64,
    keys: tl.int64,
    dim: tl.int64,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    pair, column = tl.program_id(0).to(tl.int64), tl.arange(0, DIM)[None, :]
    k += pair // key_heads * k_batch + pair % key_heads * k_head
    total = tl.zeros((1, DIM), tl.float32)
    for start in range(0, keys, KEYS):
        key = start + tl.arange(0, KEYS)[:, None]
        value = load_float(k + key * k_token + column * k_column, (key < keys) & (column < dim))
        total += tl.sum(finite_or_zero(value), 0, keep_dims=True)
    tl.store(means + pair * dim + column, total / keys, column < dim)


@triton.jit
def quantize_keys(
    k: tl.tensor,
    means: tl.tensor,
    levels: tl.tensor,
    scales: tl.tensor,
    k_batch: tl.int64,
    k_head: tl.int64,
    k_token: tl.int64,
    k_column: tl.tensor,
    key_heads: tl.int64,
    keys: tl.int64,
    dim: tl.int64,
    SHARES: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    program, blocks, column = tl.program_id(0).to(tl.int64), tl.cdiv(keys, KEYS), tl.arange(0, DIM)[None, :]
    pair, key = program // blocks, program % blocks * KEYS + tl.arange(0, KEYS)
    row, exists = pair * keys + key[:, None], key[:, None] < keys
    first = pair // key_heads * k_batch + pair % key_heads * k_head + key[:, None] * k_token
    value = load_float(k + first + column * k_column, exists & (column < dim))
    if means is not None:
        value -= load_float(means + pair * dim + column, column < dim)
    peak = row_peaks(value)
    level, scale = round_rows(value, shared_peaks(peak, key < keys) if SHARES else peak)
    tl.store(levels + row * dim + column, level, exists & (column < dim))
    tl.store(scales + row, scale, exists)


def _tile(problem: Problem) -> dict[str, Any]:
    padded = problem.padded_dim()
    rows, keys = {64: (128, 64), 128: (128, 64), 256: (64, 32), 512: (32, 16)}[padded]
    # An FMA would take the rounded maximum off an unrounded score, and a large one would not come to 0.
    return {"ROWS": rows, "KEYS": keys, "DIM": padded, "enable_fp_fusion": False}


def _launch(
    p: Problem,
    tile: dict[str, Any],
    out: Tensor,
    *,
    lse: Tensor = None,
    stats: Tensor = None,
    splits: int = 1,
    int8_keys: Int8Keys | None = None,
) -> None:
    k, key_scales, key_means = int8_keys or (p.k, None, None)
    tensors = p.q, k, p.v, p.mask, key_scales, key_means, out, lse, stats
    strides = *p.q.stride(), *k.stride(), *p.v.stride(), *p.mask_strides, *p.out_strides
    sizes = p.key_heads, p.sharing, p.queries, p.keys, p.dim, splits
    grid = (p.batch * p.key_heads * splits * triton.cdiv(p.rows, tile["ROWS"]),)
    attend[grid](*tensors, *strides, *sizes, p.scale, p.is_causal, **tile)


def attention(p: Problem, out: Tensor) -> None:
    tile = _tile(p)
    if p.rows > FEW_ROWS:
        _launch(p, tile, out)
        return
    splits = triton.cdiv(p.keys, SPLIT.value)
    parts = oarlock.empty((p.batch, splits, p.heads * p.queries * p.dim), "float32")
    stats = oarlock.empty((p.batch, splits, p.heads, p.queries, 2), "float32")
    _launch(p, tile | {"ROWS": FEW_ROWS}, parts, stats=stats, splits=splits)
    sizes, to_base_2 = (p.heads, p.queries, p.dim, splits), 1.0 if p.mask is None else LOG2_E.value
    grid = (p.batch * p.heads * p.queries,)
    merge_splits[grid](parts, stats, out, *p.out_strides, *sizes, to_base_2, tile["DIM"])


def int8_attention(p: Problem, smooth: bool, shares: bool, out: Tensor, lse: Tensor) -> None:
    levels, scales = oarlock.empty(p.k.shape, "int8"), oarlock.empty(p.k.shape[:3], "float32")
    means = oarlock.empty((p.batch, p.key_heads, p.dim), "float32") if smooth else None
    tile = _tile(p)
    pairs, sizes, block = p.batch * p.key_heads, (*p.k.stride(), p.key_heads, p.keys, p.dim), p.key_block()
    if smooth:
        step = triton.cdiv(p.keys, SAMPLED_KEYS)
        strides = *p.k.stride()[:2], step * p.k.stride(2), p.k.stride(3)
        sample = *strides, p.key_heads, triton.cdiv(p.keys, step), p.dim
        average_keys[(pairs,)](p.k, means, *sample, tile["KEYS"], tile["DIM"])
    quantize_keys[(pairs * triton.cdiv(p.keys, block),)](p.k, means, levels, scales, *sizes, shares, block, tile["DIM"])
    _launch(p, tile, out, lse=lse, int8_keys=Int8Keys(levels, scales, means))
