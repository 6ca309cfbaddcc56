"""Attention for any GPU: FlashAttention-2 (https://arxiv.org/abs/2307.08691).

Where there are too few tiles of rows to fill the card, the keys are split too, and a second kernel joins the parts.
"""

from typing import Any, NamedTuple, cast

import triton
import triton.language as tl

import oarlock

from .._checks import Tensor
from .._overlap import await_inputs, overlapped
from .int8 import Int8Keys, quantize_rows
from .problem import FEW_ROWS, Problem, strides_in
from .softmax import LOG2_E, LOWEST, as_bias, gain_at, reciprocal_of, sign_and_gain

# A part holds an accumulator, and then its maximum and sum in this many floats, which keeps the next one aligned.
TRAILER = tl.constexpr(16)
_POINTERS = ["q", "k", "v", "key_scales", "key_means", "out", "lse", "parts"]
_STRIDES = [f"{x}_{axis}" for x in "qkv" for axis in ("batch", "head", "token", "column")]
_SIZES = ["out_head", "out_token", "key_heads", "sharing", "queries", "keys", "dim", "splits", "split_keys"]


@triton.jit
def advance(pointer: tl.tensor, vectors: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    """Says that the result is aligned, so that a kernel needs no build for addresses that it never gets."""
    pointer += vectors * VECTOR
    return pointer if VECTOR == 1 else tl.multiple_of(pointer, 16)


@triton.jit
def element_offsets(row_offset: tl.tensor, column: tl.tensor, stride: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    return row_offset * VECTOR + (column * stride if VECTOR == 1 else column)


@triton.jit
def attend_block(
    state: tl.tuple,
    query: tl.tensor,
    pointers: tl.tuple,
    strides: tl.tuple,
    start: tl.tensor,
    end: tl.tensor,
    last_key: tl.tensor,
    in_dim: tl.tensor,
    scale: tl.tensor,
    gain: tl.tensor,
    KEYS: tl.constexpr,
    EDGE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tuple:
    """One step of the online softmax. Only a block at the `EDGE` holds keys that are past the end, or not yet seen."""
    acc, row_max, row_sum = state
    k, v, mask, key_scales = pointers
    k_token, v_token, mask_key = strides
    key = start + tl.arange(0, KEYS)
    exists = key < end if EDGE else tl.full((KEYS,), True, tl.int1)
    present = exists[:, None] & in_dim
    if key_scales is None:
        keys = tl.load(k + start * k_token, present, 0.0)
        score = tl.dot(query, tl.trans(keys), input_precision=PRECISION)
    else:
        score = tl.dot(query, tl.trans(tl.load(k + start * k_token, exists[:, None], 0)))
        score = score.to(tl.float32) * tl.load(key_scales + key, exists, 0.0)[None, :]
    if mask is not None:
        score = score * (scale * LOG2_E) + as_bias(
            tl.load(mask + key[None, :].to(tl.int64) * mask_key, exists[None, :], 0)
        )
    if EDGE:
        score = tl.where(key[None, :] <= last_key, score, float("-inf"))
    peak = tl.max(score, 1)
    new_max = tl.maximum(row_max, peak * gain_at(peak * gain, gain))
    weight, decay = tl.exp2(score * gain_at(new_max, gain)[:, None] - new_max[:, None]), tl.exp2(row_max - new_max)
    value = tl.load(v + start * v_token, present, 0.0)
    acc = tl.dot(weight.to(value.dtype), value, acc * decay[:, None], input_precision=PRECISION)
    return acc, new_max, row_sum * decay + tl.sum(weight, 1)


@triton.jit(do_not_specialize=_POINTERS + _STRIDES + _SIZES)
def flash_attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    mask: tl.tensor,
    key_scales: tl.tensor,
    key_means: tl.tensor,
    out: tl.tensor,
    lse: tl.tensor,
    parts: tl.tensor,
    q_batch: tl.int64,
    q_head: tl.int64,
    q_token: tl.int64,
    q_column: tl.int64,
    k_batch: tl.int64,
    k_head: tl.int64,
    k_token: tl.int64,
    k_column: tl.int64,
    v_batch: tl.int64,
    v_head: tl.int64,
    v_token: tl.int64,
    v_column: tl.int64,
    mask_batch: tl.tensor,
    mask_head: tl.tensor,
    mask_query: tl.tensor,
    mask_key: tl.tensor,
    out_head: tl.int64,
    out_token: tl.int64,
    key_heads: tl.int32,
    sharing: tl.int32,
    queries: tl.int32,
    keys: tl.int32,
    dim: tl.int32,
    splits: tl.int32,
    split_keys: tl.int32,
    scale: tl.float32,
    CAUSAL: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
    VECTOR: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Attends from a tile of rows to one split of the keys. With `key_scales`, `k` is what `quantize_keys` made."""
    rows, dim = queries * sharing, dim * VECTOR
    tiles, program = tl.cdiv(rows, ROWS), tl.program_id(0)
    # The last tiles have the most keys to see, so they start first.
    first_row, split, pair = (tiles - 1 - program % tiles) * ROWS, program // tiles % splits, program // tiles // splits
    sample, key_head = pair // key_heads, pair % key_heads
    begin = split * split_keys
    end = begin + tl.minimum(split_keys, keys - begin)
    row, column = first_row + tl.arange(0, ROWS)[:, None], tl.arange(0, DIM)[None, :]
    head, token = key_head * sharing + tl.minimum(row, rows - 1) % sharing, tl.minimum(row, rows - 1) // sharing
    in_dim, key = column < dim, tl.arange(0, KEYS)[:, None]
    q = advance(q, sample * q_batch, VECTOR) + element_offsets(
        head * q_head + token * q_token, column, q_column, VECTOR
    )
    v = advance(v, sample * v_batch + key_head * v_head, VECTOR) + element_offsets(
        key * v_token, column, v_column, VECTOR
    )
    if key_scales is None:
        k = advance(k, sample * k_batch + key_head * k_head, VECTOR)
        k += element_offsets(key * k_token, column, k_column, VECTOR)
        k_token *= VECTOR
    else:
        k = advance(k, pair.to(tl.int64) * keys, DIM) + (key * DIM + column)
        k_token = tl.full((), DIM, tl.int64)
        key_scales += pair.to(tl.int64) * keys
    if mask is not None:
        mask += sample.to(tl.int64) * mask_batch
        mask += (
            tl.zeros((1, 1), tl.int64)
            if mask_query is None
            else head.to(tl.int64) * mask_head + token.to(tl.int64) * mask_query
        )
    await_inputs()

    query = tl.load(q, in_dim, 0.0)
    lowered = 0.0
    if key_means is not None and lse is not None:
        # Taking their mean off the keys lowered all of a row's scores by this much.
        lowered = tl.sum(query * tl.load(key_means + pair.to(tl.int64) * DIM + column), 1) * scale
    gain = tl.full((ROWS,), 1.0, tl.float32)
    if mask is None:
        sign, magnitude = sign_and_gain(scale)
        query, gain = (query * sign).to(query.dtype), gain * magnitude
    if key_scales is not None:
        query, query_scale = quantize_rows(query.to(tl.float32))
        gain *= tl.reshape(query_scale, (ROWS,))

    seen_by_all, last_key = end, end - 1
    if CAUSAL:
        seen_by_all = tl.minimum(end, keys - queries + first_row // sharing + 1)
        end = tl.minimum(end, keys - queries + (first_row + ROWS - 1) // sharing + 1)
        last_key = tl.minimum(last_key, keys - queries + token)
    state = tl.zeros((ROWS, DIM), tl.float32), tl.full((ROWS,), LOWEST, tl.float32), tl.zeros((ROWS,), tl.float32)
    pointers, strides = (k, v, mask, key_scales), (k_token, v_token * VECTOR, mask_key)
    # With few rows or no vectors, the loads take all the time, and one loop keeps them coming.
    SPARES_MASKS: tl.constexpr = ROWS > 16 and VECTOR > 1
    edge = begin
    if SPARES_MASKS:
        edge = tl.maximum(begin, seen_by_all // KEYS * KEYS)
        for start in range(begin, edge, KEYS):
            state = attend_block(
                state, query, pointers, strides, start, end, last_key, in_dim, scale, gain, KEYS, False, PRECISION
            )
    for start in tl.range(edge, end, KEYS, num_stages=1 if SPARES_MASKS else None):
        state = attend_block(
            state, query, pointers, strides, start, end, last_key, in_dim, scale, gain, KEYS, True, PRECISION
        )
    acc, row_max, row_sum = state

    heads = key_heads * sharing
    position = (sample.to(tl.int64) * heads + head) * queries + token
    if splits == 1:
        at = advance(out, sample.to(tl.int64) * heads * queries * (dim // VECTOR), VECTOR)
        tl.store(
            at + ((head * out_head + token * out_token) * VECTOR + column),
            acc * reciprocal_of(row_sum)[:, None],
            (row < rows) & in_dim,
        )
    else:
        part = advance(parts, split.to(tl.int64), DIM + TRAILER) + position * splits * (DIM + TRAILER)
        tl.store(part + column, acc, row < rows)
        tl.store(part + DIM, row_max[:, None], row < rows)
        tl.store(part + DIM + 1, row_sum[:, None], row < rows)
    if lse is not None:
        tl.store(lse + position, ((row_max + tl.log2(row_sum)) / LOG2_E + lowered)[:, None], row < rows)


@triton.jit(do_not_specialize=["parts", "out", "out_head", "out_token", "heads", "queries", "dim", "splits"])
def merge_splits(
    parts: tl.tensor,
    out: tl.tensor,
    out_head: tl.int64,
    out_token: tl.int64,
    heads: tl.int32,
    queries: tl.int32,
    dim: tl.int32,
    splits: tl.int32,
    SPLITS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    """Joins some columns of one row's parts."""
    position, column = tl.program_id(0), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    sample, head, token = position // (heads * queries), position // queries % heads, position % queries
    out += sample.to(tl.int64) * heads * queries * dim + head * out_head + token * out_token
    parts = advance(parts, position.to(tl.int64) * splits, DIM + TRAILER)
    acc, row_max, row_sum = tl.zeros((1, COLUMNS), tl.float32), tl.full((), LOWEST, tl.float32), 0.0
    await_inputs()
    for start in range(0, splits, SPLITS):
        split = start + tl.arange(0, SPLITS)[:, None]
        part, exists = parts + split * (DIM + TRAILER), split < splits
        part_max, part_sum = tl.load(part + DIM, exists, LOWEST), tl.load(part + DIM + 1, exists, 0.0)
        part_acc = tl.load(part + column[None, :], exists, 0.0)
        new_max = tl.maximum(row_max, tl.max(part_max))
        weight, decay = tl.exp2(part_max - new_max), tl.exp2(row_max - new_max)
        acc = acc * decay + tl.sum(weight * part_acc, 0, keep_dims=True)
        row_max, row_sum = new_max, row_sum * decay + tl.sum(weight * part_sum)
    tl.store(out + column[None, :], acc * reciprocal_of(row_sum), column[None, :] < dim)


class Tile(NamedTuple):
    rows: int
    keys: int
    warps: int
    stages: int
    # How many programs to aim at for each processor, by splitting the keys.
    occupancy: int = 1


# By the bytes of an element and the padded head size, for 16 rows and for many. sm_90 and sm_100 have 227 KiB of shared
# memory, other NVIDIA GPUs 99 or more, and AMD's 64.
_LARGE = {
    (2, 64): (Tile(16, 64, 4, 4, 2), Tile(64, 64, 4, 3, 2)),
    (2, 128): (Tile(16, 64, 4, 4), Tile(64, 64, 4, 3, 2)),
    (2, 256): (Tile(16, 32, 4, 4), Tile(128, 32, 8, 3)),
}
_MEDIUM = {
    (2, 64): (Tile(16, 128, 4, 3), Tile(64, 64, 4, 3, 2)),
    (2, 128): (Tile(16, 64, 4, 3), Tile(128, 32, 8, 3)),
    (2, 256): (Tile(16, 32, 4, 3), Tile(64, 16, 4, 3)),
    (2, 512): (Tile(16, 32, 4, 2), Tile(32, 16, 8, 2)),
    (4, 64): (Tile(16, 64, 4, 2, 2), Tile(64, 32, 4, 2, 2)),
    (4, 128): (Tile(16, 32, 4, 2, 2), Tile(32, 32, 4, 2, 2)),
}
_SMALL = {
    (2, 64): (Tile(16, 64, 4, 2, 2), Tile(128, 64, 4, 2, 2)),
    (2, 128): (Tile(16, 64, 4, 2, 2), Tile(128, 32, 4, 2, 2)),
    (2, 256): (Tile(16, 32, 4, 1, 2), Tile(64, 32, 4, 1)),
    (2, 512): (Tile(16, 16, 4, 1, 2), Tile(32, 16, 4, 1)),
    (4, 64): (Tile(16, 64, 4, 1, 2), Tile(64, 32, 4, 1, 2)),
    (4, 128): (Tile(16, 32, 4, 1, 2), Tile(64, 32, 4, 1)),
    (4, 256): (Tile(16, 16, 4, 1, 2), Tile(32, 16, 4, 1)),
    (4, 512): (Tile(16, 16, 8, 1), Tile(16, 16, 8, 1)),
}


def tile_for(p: Problem) -> Tile:
    device, tiles = oarlock.device(), _SMALL
    if device.kind == "cuda" and device.arch >= 80:
        tiles = _SMALL | _MEDIUM | (_LARGE if 90 <= device.arch < 120 else {})
    for_few, for_many = tiles[p.q.element_size(), p.padded_dim()]
    tile = for_many if p.rows > FEW_ROWS else for_few
    if p.vector_width() == 1:
        # Each element then has an instruction and an address of its own.
        keys = max(2048 // p.padded_dim(), 16)
        return Tile(min(tile.rows, 2 * keys), keys, max(p.padded_dim() // 32, 4) if device.kind == "cuda" else 4, 1, 4)
    return tile


def _keys_to_a_split(p: Problem, tile: Tile, programs: int) -> int:
    """As many as fill the card. With few rows a part costs little, so there may be several fuller rounds."""
    places, programs = oarlock.device().processors * tile.occupancy, oarlock.maximum(programs, 1)
    splits = 0
    for rounds in (4, 3, 2, 1) if tile.rows == FEW_ROWS else (1,):
        fewer = oarlock.maximum(rounds * places // programs, 1)
        is_full = 5 * programs * fewer >= 4 * places * triton.cdiv(programs * fewer, places)
        splits += (fewer - splits) * (is_full | (splits == 0))
    # Writing a part and reading it again costs about as much as reading a key for each of its rows.
    blocks = oarlock.maximum(triton.cdiv(p.keys, splits * tile.keys), triton.cdiv(4 * tile.rows, tile.keys))
    return cast("int", blocks * tile.keys)


def attend(
    p: Problem, tile: Tile, out: Tensor, lse: Tensor = None, int8_keys: Int8Keys | None = None, *, runs: Any = True
) -> None:
    """Unless `runs`, which may be symbolic, the grids are empty."""
    padded, vector = p.padded_dim(), p.vector_width()
    programs = p.batch * p.key_heads * triton.cdiv(p.rows, tile.rows)
    # Only one split can give the log of a sum.
    split_keys = _keys_to_a_split(p, tile, programs) if lse is None else triton.cdiv(p.keys, tile.keys) * tile.keys
    splits = triton.cdiv(p.keys, split_keys)
    # One split writes the result itself.
    merged = p.batch * p.heads * p.queries * (splits > 1) * runs
    parts = oarlock.empty((merged, splits, padded + TRAILER.value), "float32")
    k, key_scales, key_means = int8_keys or (p.k, None, None)
    mask_strides: list[int | None] = [None] * 4 if p.mask is None else list(p.mask_strides)
    if p.mask is not None and (p.mask_strides[1] == 0) & (p.mask_strides[2] == 0):
        # One row of the mask serves the whole tile.
        mask_strides[1:3] = None, None
    # Three products in tf32 are as exact as one in f32, and faster while their operands fit in registers.
    uses_tf32 = p.q.element_size() == 4 and padded <= 128 and tl.target_info.cuda_capability_geq(8)
    flash_attention[(programs * splits * runs,)](
        *(p.q, k, p.v, p.mask, key_scales, key_means, out, lse, parts),
        *(*strides_in(vector, p.q), *strides_in(vector, p.k), *strides_in(vector, p.v)),
        *mask_strides,
        *(stride // vector for stride in p.out_strides),
        *(p.key_heads, p.sharing, p.queries, p.keys, p.dim // vector, splits, split_keys, p.scale),
        CAUSAL=p.is_causal,
        ROWS=tile.rows,
        KEYS=tile.keys,
        DIM=padded,
        VECTOR=vector,
        PRECISION="tf32x3" if uses_tf32 else "ieee",
        num_warps=tile.warps,
        num_stages=tile.stages,
        enable_fp_fusion=True,
        **overlapped(),
    )
    if lse is None:
        sizes = p.heads, p.queries, p.dim, splits
        merge_splits[(merged, triton.cdiv(p.dim, 64))](
            parts, out, *p.out_strides, *sizes, 32, 64, padded, **overlapped()
        )
