"""Attention by an online softmax, in floats or with int8 queries and keys.

The query heads that share a head of keys are laid out as one run of *rows*, token by token. So a program reads the
keys once for all of them, which is what a decode step spends its time on.
"""

import math
from typing import Any

import triton
import triton.language as tl

import oarlock

from ._checks import Tensor, require_axes, require_choice, require_dtype, require_float, require_shape
from ._rows import load_float, program_rows

LOG2_E = tl.constexpr(math.log2(math.e))
LARGEST_DIM = 512
# With no more rows than this there are few programs, so each takes only a span of the keys.
FEW_ROWS, SPAN = 16, tl.constexpr(512)


@triton.jit
def quantize_rows(value: tl.tensor) -> tl.tensor:
    """Each row as int8, and its scale."""
    peak = tl.max(tl.where(value == value, tl.abs(value), float("inf")), 1, keep_dims=True)
    level = tl.clamp(value * (127 / tl.maximum(peak, 1e-30)), -127.0, 127.0)
    # An f32 this large has no bits left for a fraction. Taking its low byte would save the conversion, but ptxas
    # miscompiles a store of that byte: it converts the float's value instead.
    return ((level + 12582912.0) - 12582912.0).to(tl.int8), peak / 127


@triton.jit
def attend(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    key_scales: tl.tensor,
    key_means: tl.tensor,
    out: tl.tensor,
    lse: tl.tensor,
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
    out_head: tl.int64,
    out_token: tl.int64,
    key_heads: tl.int64,
    sharing: tl.int64,
    queries: tl.int64,
    keys: tl.int64,
    dim: tl.int64,
    spans: tl.int64,
    scale: tl.float32,
    CAUSAL: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    """Attends from a tile of rows to one span of the keys. With `key_scales`, the keys are int8.

    `out` is [batch, spans, ...] and `lse`, the log of each softmax's sum, [batch, spans, heads, queries].
    """
    program, rows = tl.program_id(0).to(tl.int64), queries * sharing
    tiles, heads = tl.cdiv(rows, ROWS), key_heads * sharing
    first_row, span, pair = program % tiles * ROWS, program // tiles % spans, program // tiles // spans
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
    gain = scale * LOG2_E
    if key_scales is not None:
        query, query_scale = quantize_rows(query.to(tl.float32))
        gain *= query_scale

    # The first span is the odd one, so that every row sees the first key of every span.
    end = keys - (spans - 1 - span) * SPAN
    begin = tl.where(span == 0, 0, end - SPAN)
    if CAUSAL:
        end = tl.minimum(end, keys - queries + (first_row + ROWS - 1) // sharing + 1)
    peak = tl.full((ROWS, 1), float("-inf"), tl.float32)
    total = tl.zeros((ROWS, 1), tl.float32)
    mixed = tl.zeros((ROWS, DIM), tl.float32)
    for start in range(begin, end, KEYS):
        key = start + tl.arange(0, KEYS)
        present = (key[:, None] < end) & (column < dim)
        key_tile = tl.trans(tl.load(k + key[:, None] * k_token + column * k_column, present, other=0))
        if key_scales is None:
            score = tl.dot(query, key_tile, input_precision="ieee") * gain
        else:
            score = tl.dot(query, key_tile) * gain * load_float(key_scales + pair * keys + key, key < end)[None, :]
        visible = key[None, :] < end
        if CAUSAL:
            visible &= (key[None, :] - (keys - queries)) * sharing <= row
        score = tl.where(visible, score, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(score, 1, keep_dims=True))
        weight, decay = tl.exp2(score - new_peak), tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weight, 1, keep_dims=True)
        value = tl.load(v + key[:, None] * v_token + column * v_column, present, other=0.0)
        mixed = tl.dot(weight.to(value.dtype), value, mixed * decay, input_precision="ieee")
        peak = new_peak

    first = (sample * spans + span) * heads * queries
    tl.store(out + first * dim + head * out_head + token * out_token + column, mixed / total, inside)
    if lse is not None:
        tl.store(lse + first + head * queries + token, (peak + tl.log2(total)) / LOG2_E + lowered, row < rows)


@triton.jit
def merge_spans(
    parts: tl.tensor,
    lse: tl.tensor,
    out: tl.tensor,
    out_head: tl.int64,
    out_token: tl.int64,
    heads: tl.int64,
    queries: tl.int64,
    dim: tl.int64,
    spans: tl.int64,
    DIM: tl.constexpr,
) -> None:
    """Averages one query's results over the spans, each weighted by its softmax's sum."""
    program, rows = tl.program_id(0).to(tl.int64), heads * queries
    sample, row, column = program // rows, program % rows, tl.arange(0, DIM)
    at = row // queries * out_head + row % queries * out_token + column
    peak, total, mixed = float("-inf"), 0.0, tl.zeros((DIM,), tl.float32)
    for part in range(sample * spans, (sample + 1) * spans):
        level = tl.load(lse + part * rows + row)
        new_peak = tl.maximum(peak, level)
        weight, decay = tl.exp(level - new_peak), tl.exp(peak - new_peak)
        total = total * decay + weight
        mixed = mixed * decay + weight * tl.load(parts + part * rows * dim + at, column < dim)
        peak = new_peak
    tl.store(out + sample * rows * dim + at, mixed / total, column < dim)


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
        total += tl.sum(value, 0, keep_dims=True)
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
    rows: tl.int64,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    row, column = program_rows(KEYS), tl.arange(0, DIM)[None, :]
    pair, inside = row // keys, (row < rows) & (column < dim)
    first = pair // key_heads * k_batch + pair % key_heads * k_head + row % keys * k_token
    value = load_float(k + first + column * k_column, inside)
    if means is not None:
        value -= load_float(means + pair * dim + column, inside)
    level, scale = quantize_rows(value)
    tl.store(levels + row * dim + column, level, inside)
    tl.store(scales + row, scale, row < rows)


class _Problem:
    """Checked arguments, with `q`, `k` and `v` seen as [batch, heads, tokens, dim]."""

    def __init__(
        self, q: Tensor, k: Tensor, v: Tensor, tensor_layout: str, is_causal: bool, sm_scale: float | None
    ) -> None:
        require_choice("tensor_layout", tensor_layout, ("HND", "NHD"))
        heads_first = tensor_layout == "HND"
        require_float(q=q)
        require_dtype(q.dtype, k=k, v=v)
        require_axes("batch, heads, tokens, dim" if heads_first else "batch, tokens, heads, dim", q=q, k=k)
        require_shape([q.shape[0], *k.shape[1:3], q.shape[3]], k=k, v=v)
        self.q, self.k, self.v = (x if heads_first else x.permute(0, 2, 1, 3) for x in (q, k, v))
        self.batch, heads, queries, dim = self.q.shape
        key_heads, keys = self.k.shape[1:3]
        oarlock.require((dim > 0) & (dim <= LARGEST_DIM), f"the last axis of q must be 1 to {LARGEST_DIM}, not {dim}")
        oarlock.require(
            (key_heads > 0) & (keys > 0), f"k must not be empty, but has {key_heads} heads of {keys} tokens"
        )
        oarlock.require(heads % key_heads == 0, f"the {key_heads} heads of k must divide the {heads} of q")
        if is_causal:
            oarlock.require(queries <= keys, f"with is_causal, q must not have more tokens ({queries}) than k ({keys})")
        self.heads, self.key_heads, self.queries, self.keys, self.dim = heads, key_heads, queries, keys, dim
        self.rows = heads // key_heads * queries
        self.is_causal, self.scale = is_causal, dim**-0.5 if sm_scale is None else sm_scale
        self.out_strides = (queries * dim, dim) if heads_first else (dim, heads * dim)

    def tile(self) -> dict[str, Any]:
        """Tiles that fit the 64 KiB of shared memory that an AMD GPU has."""
        padded = next(size for size in (64, 128, 256, LARGEST_DIM) if self.dim <= size)
        rows, keys = {64: (128, 64), 128: (128, 64), 256: (64, 32), 512: (32, 16)}[padded]
        stages = 1 if self.q.element_size() == 4 else 2
        return {"ROWS": rows, "KEYS": keys, "DIM": padded, "num_warps": 8, "num_stages": stages}

    def attend(
        self, tile: dict[str, Any], out: Tensor, lse: Tensor = None, spans: int = 1, int8_keys: Tensor = None
    ) -> None:
        k, key_scales, key_means = int8_keys or (self.k, None, None)
        tensors = self.q, k, self.v, key_scales, key_means, out, lse
        strides = *self.q.stride(), *k.stride(), *self.v.stride(), *self.out_strides
        sizes = self.key_heads, self.heads // self.key_heads, self.queries, self.keys, self.dim, spans
        grid = (self.batch * self.key_heads * spans * triton.cdiv(self.rows, tile["ROWS"]),)
        attend[grid](*tensors, *strides, *sizes, self.scale, self.is_causal, **tile)


@oarlock.op(strided=["q", "k", "v"])
def attention(
    q: Tensor, k: Tensor, v: Tensor, tensor_layout: str = "HND", is_causal: bool = False, sm_scale: float | None = None
) -> Tensor:
    """`softmax(q @ k.T * sm_scale) @ v`. `k` and `v` may have fewer heads; a causal mask ends at the last key."""
    problem = _Problem(q, k, v, tensor_layout, is_causal, sm_scale)
    out = oarlock.empty(q.shape, q.dtype)
    tile = problem.tile()
    if problem.rows > FEW_ROWS:
        problem.attend(tile, out)
        return out
    tile |= {"ROWS": FEW_ROWS, "num_warps": 4}
    batch, heads, queries, dim = problem.q.shape
    spans = triton.cdiv(problem.keys, SPAN.value)
    parts = oarlock.empty((batch, spans, heads * queries * dim), "float32")
    lse = oarlock.empty((batch, spans, heads, queries), "float32")
    problem.attend(tile, parts, lse, spans)
    sizes = heads, queries, dim, spans
    merge_spans[(batch * heads * queries,)](parts, lse, out, *problem.out_strides, *sizes, tile["DIM"], num_warps=1)
    return out


@oarlock.op(strided=["q", "k", "v"])
def sageattn_qk_int8_pv_fp16_triton(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    quant_gran: str = "per_block",
    tensor_layout: str = "HND",
    is_causal: bool = False,
    sm_scale: float | None = None,
    smooth_k: bool = True,
    return_lse: bool = False,
) -> Tensor:
    """`attention` with each query and key rounded to int8, the keys after taking off their mean if `smooth_k`.

    With `return_lse` it also returns the log of each softmax's sum, as [batch, heads, tokens].
    """
    require_choice("quant_gran", quant_gran, ("per_block", "per_thread"))
    problem = _Problem(q, k, v, tensor_layout, is_causal, sm_scale)
    batch, key_heads, keys, dim = problem.k.shape
    out = oarlock.empty(q.shape, q.dtype)
    lse = oarlock.empty(problem.q.shape[:3], "float32") if return_lse else None
    levels, scales = oarlock.empty(problem.k.shape, "int8"), oarlock.empty((batch, key_heads, keys), "float32")
    means = oarlock.empty((batch, key_heads, dim), "float32") if smooth_k else None
    tile = problem.tile()
    sizes, key_tile = (*problem.k.stride(), key_heads, keys, dim), (tile["KEYS"], tile["DIM"])
    if smooth_k:
        average_keys[(batch * key_heads,)](problem.k, means, *sizes, *key_tile)
    rows = batch * key_heads * keys
    quantize_keys[(triton.cdiv(rows, tile["KEYS"]),)](problem.k, means, levels, scales, *sizes, rows, *key_tile)
    problem.attend(tile, out, lse, int8_keys=(levels, scales, means))
    return (out, lse) if return_lse else out
