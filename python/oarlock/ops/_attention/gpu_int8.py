"""Rounds the keys to int8 on any GPU."""

import triton
import triton.language as tl

import oarlock

from .._overlap import await_inputs, overlapped
from .gpu import advance, element_offsets
from .int8 import SAMPLED_KEYS, Int8Keys, finite_or_zero, round_rows, row_peaks, shared_peaks
from .problem import Problem, strides_in

_ARGUMENTS = ["k", "means", "levels", "scales", "k_batch", "k_head", "k_token", "k_column", "key_heads", "keys", "dim"]
# The columns that are rounded at a time.
_PART = tl.constexpr(32)


@triton.jit(do_not_specialize=_ARGUMENTS)
def average_keys(
    k: tl.tensor,
    means: tl.tensor,
    k_batch: tl.int64,
    k_head: tl.int64,
    k_token: tl.int64,
    k_column: tl.int64,
    key_heads: tl.int32,
    keys: tl.int32,
    dim: tl.int32,
    DIM: tl.constexpr,
    VECTOR: tl.constexpr,
    KEYS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Takes some columns of one head's sample. Pads `means` with zeros to `DIM` columns."""
    pair, column = tl.program_id(0), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    step = tl.cdiv(keys, KEYS)
    key = tl.arange(0, KEYS)[:, None] * step
    k = advance(k, pair // key_heads * k_batch + pair % key_heads * k_head, VECTOR)
    k += element_offsets(key * k_token, column, k_column, VECTOR)
    await_inputs()
    value = finite_or_zero(tl.load(k, (key < keys) & (column < dim * VECTOR), 0.0).to(tl.float32))
    tl.store(means + pair.to(tl.int64) * DIM + column, tl.sum(value, 0, keep_dims=True) / tl.cdiv(keys, step))


@triton.jit(do_not_specialize=_ARGUMENTS)
def quantize_keys(
    k: tl.tensor,
    means: tl.tensor,
    levels: tl.tensor,
    scales: tl.tensor,
    k_batch: tl.int64,
    k_head: tl.int64,
    k_token: tl.int64,
    k_column: tl.int64,
    key_heads: tl.int32,
    keys: tl.int32,
    dim: tl.int32,
    DIM: tl.constexpr,
    VECTOR: tl.constexpr,
    KEYS: tl.constexpr,
    SHARES: tl.constexpr,
) -> None:
    """Rounds one block. Pads `levels` with zeros to `DIM` columns."""
    # Backwards, so that the first heads are still in the cache when they are needed.
    program, blocks = tl.num_programs(0) - 1 - tl.program_id(0), tl.cdiv(keys, KEYS)
    pair, key = program // blocks, program % blocks * KEYS + tl.arange(0, KEYS)
    k = advance(k, pair // key_heads * k_batch + pair % key_heads * k_head, VECTOR)
    exists, pair = key < keys, pair.to(tl.int64)
    # `average_keys` lets this kernel start only when all earlier work is done.
    if means is None:
        await_inputs()
    # In narrow parts, a thread has much of a few rows, and little to tell other threads.
    parts, column = (), tl.arange(0, _PART)[None, :]  # type: tl.tuple, tl.tensor
    for first in tl.static_range(0, DIM, _PART):
        at = element_offsets(key[:, None] * k_token, first + column, k_column, VECTOR)
        parts += (tl.load(k + at, exists[:, None] & (first + column < dim * VECTOR), 0.0),)
    if means is not None:
        await_inputs()
    values, largest = (), tl.zeros((KEYS, _PART), tl.float32)  # type: tl.tuple, tl.tensor
    for part in tl.static_range(len(parts)):
        value = parts[part].to(tl.float32)
        if means is not None:
            value -= tl.load(advance(means, pair, DIM) + part * _PART + column)
        values += (value,)
        largest = tl.maximum(largest, tl.abs(value), propagate_nan=tl.PropagateNan.ALL)
    peak = row_peaks(largest)
    if SHARES:
        peak = shared_peaks(peak, exists)
    # Vectors as long as the loads' spare a pass through shared memory.
    levels = advance(levels, pair * keys, DIM) + tl.max_contiguous(key[:, None].to(tl.int64) * DIM + column, (1, 8))
    for part in tl.static_range(len(parts)):
        level, scale = round_rows(values[part], peak)
        tl.store(levels + part * _PART, level, exists[:, None])
    tl.store(scales + pair * keys + key[:, None], scale, exists[:, None])


def quantize(p: Problem, smooth: bool, shares: bool) -> Int8Keys:
    pairs, padded, vector, block = p.batch * p.key_heads, p.padded_dim(), p.vector_width(), p.key_block()
    levels = oarlock.empty((p.batch, p.key_heads, p.keys, padded), "int8")
    scales = oarlock.empty((p.batch, p.key_heads, p.keys), "float32")
    means = oarlock.empty((pairs, padded), "float32") if smooth else None
    sizes = *strides_in(vector, p.k), p.key_heads, p.keys, p.dim // vector, padded, vector
    if smooth:
        average_keys[(pairs, padded // 16)](p.k, means, *sizes, SAMPLED_KEYS, 16, num_warps=8, **overlapped())
    grid = (pairs * triton.cdiv(p.keys, block),)
    quantize_keys[grid](p.k, means, levels, scales, *sizes, block, shares, num_warps=8, **overlapped())
    return Int8Keys(levels, scales, means)
