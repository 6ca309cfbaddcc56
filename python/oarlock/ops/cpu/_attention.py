"""Attention whose scores pass through a formula, so that any scale, mask or bias means exactly what it did unfused."""

from typing import Any

import triton
import triton.language as tl

import oarlock

from .._attention.problem import LARGEST_DIM
from .._attention.softmax import LOWEST
from .._checks import Tensor, require_axes, require_dtype, show
from .._rows import program_rows
from ._formula import OPERANDS, bind, broadcast, broadcast_strides, column_step, require_cpu

# No score outweighs a mask below this, such as -inf or the lowest float.
HIDDEN = tl.constexpr(-1e30)


@triton.jit
def find_ends(mask: tl.tensor, ends: tl.tensor, rows: tl.int64, keys: tl.int64, ROWS: tl.constexpr) -> None:
    """Where the keys end that each row of an added mask leaves any weight. A row that hides all weighs all alike."""
    row = program_rows(ROWS)
    end, peak = tl.zeros((ROWS, 1), tl.int32), tl.full((ROWS, 1), LOWEST, tl.float32)
    for start in range(0, keys, 1024):
        key = tl.cast(start, tl.int32) + tl.arange(0, 1024)[None, :]
        value = tl.load(mask + row * keys + key, (row < rows) & (key < keys), other=LOWEST)
        end = tl.maximum(end, tl.max(tl.where(value <= HIDDEN, 0, key + 1), 1, keep_dims=True))
        peak = tl.maximum(peak, tl.max(value, 1, keep_dims=True))
    tl.store(ends + row, tl.where(peak > HIDDEN / 2, end, keys), row < rows)


@triton.jit(do_not_specialize=["q_strides", "k_strides", "v_strides", "end_strides", "operands"])
def attend(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    ends: tl.tensor,
    operands: tl.tuple,
    out: tl.tensor,
    q_strides: tl.tuple,
    k_strides: tl.tuple,
    v_strides: tl.tuple,
    end_strides: tl.tuple,
    key_heads: tl.int64,
    sharing: tl.int64,
    queries: tl.int64,
    keys: tl.int64,
    dim: tl.int64,
    value_dim: tl.int64,
    FORMULA: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    """A program's rows are the queries of all the heads that share a head of keys, token by token."""
    program, rows = tl.program_id(0).to(tl.int64), queries * sharing
    tiles = tl.cdiv(rows, ROWS)
    sample, key_head = program // tiles // key_heads, program // tiles % key_heads
    row, column = program % tiles * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, DIM)[None, :]
    head, token = key_head * sharing + row % sharing, row // sharing
    q += sample * q_strides[0] + head * q_strides[1] + token * q_strides[2] + column * q_strides[3]
    k += sample * k_strides[0] + key_head * k_strides[1] + column * k_strides[3]
    v += sample * v_strides[0] + key_head * v_strides[1] + column * v_strides[3]
    query = tl.load(q, (row < rows) & (column < dim), other=0.0)
    if ends is not None:
        ends += sample * end_strides[0] + head * end_strides[1] + token * end_strides[2]
        keys = tl.max(tl.load(ends, row < rows, other=0)).to(tl.int64)

    row_max = tl.full((ROWS, 1), LOWEST, tl.float32)
    row_sum = tl.zeros((ROWS, 1), tl.float32)
    acc = tl.zeros((ROWS, DIM), tl.float32)
    for start in range(0, keys, KEYS):
        key = start + tl.arange(0, KEYS)
        key_tile = tl.load(k + key[:, None] * k_strides[2], (key[:, None] < keys) & (column < dim), other=0.0)
        score = tl.dot(query, tl.trans(key_tile), input_precision="ieee")
        score = FORMULA(score, None, operands, (sample, head, token), key[None, :], (row < rows) & (key < keys))
        score = tl.where(key[None, :] < keys, score, float("-inf"))
        new_max = tl.maximum(row_max, tl.max(score, 1, keep_dims=True))
        weight, decay = tl.exp(score - new_max), tl.exp(row_max - new_max)
        row_sum = row_sum * decay + tl.sum(weight, 1, keep_dims=True)
        value = tl.load(v + key[:, None] * v_strides[2], (key[:, None] < keys) & (column < value_dim), other=0.0)
        acc = tl.dot(weight, value, acc * decay, input_precision="ieee")
        row_max = new_max
    out += ((sample * queries + token) * key_heads * sharing + head) * value_dim + column
    tl.store(out, acc / row_sum, (row < rows) & (column < value_dim))


def _ends(mask: Tensor, shape: list[Any]) -> tuple[Tensor, Any]:
    keys = shape[3]
    oarlock.require((mask.ndim > 0) and mask.shape[-1] == keys, f"with skips_hidden, a must have {keys} columns")
    ends = oarlock.empty(mask.shape[:-1], "int32")
    find_ends[(triton.cdiv(ends.numel(), 16),)](mask.contiguous(), ends, ends.numel(), keys, 16)
    return ends, (0, 0, 0, *broadcast_strides("a", ends, shape[:3]))[-3:]


@oarlock.op(strided=["q", "k", "v", *OPERANDS[:4]])
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor = None,
    b: Tensor = None,
    c: Tensor = None,
    d: Tensor = None,
    *,
    formula: str = "y",
    skips_hidden: bool = False,
) -> Tensor:
    """`softmax(formula) @ v` with `y = q @ k.T`. Takes [batch, heads, tokens, dim]; gives [batch, tokens, heads, dim].

    `k` and `v` may have fewer heads. Set `skips_hidden` if the formula ends by adding `a`: keys at the end of a row
    that it lowers by 1e30 or more are then not read.
    """
    require_cpu()
    require_dtype("float32", q=q, k=k, v=v)
    require_axes("batch, heads, tokens, dim", q=q, k=k, v=v)
    (_, heads, queries, dim), (_, key_heads, keys, value_dim) = q.shape, v.shape
    fits = (k.shape[1] == key_heads) & (k.shape[2] == keys) & (k.shape[3] == dim) & (key_heads > 0) & (keys > 0)
    oarlock.require(fits, f"q, k and v do not fit: {show(q.shape)}, {show(k.shape)} and {show(v.shape)}")
    oarlock.require(heads % key_heads == 0, f"the {key_heads} heads of k must divide the {heads} of q")
    widest = oarlock.maximum(dim, value_dim)
    oarlock.require(widest <= LARGEST_DIM, f"a head has at most {LARGEST_DIM} elements, not {widest}")
    [batch] = broadcast(*(it.shape[:1] for it in (q, k, v, a, b, c, d) if it is not None and it.ndim == 4))
    shape = [batch, heads, queries, keys]
    function, operands = bind(formula, "y", (a, b, c, d), shape)
    oarlock.require(a is not None or not skips_hidden, "skips_hidden needs a mask as a")
    ends, end_strides = _ends(a, shape) if skips_hidden else (None, ())
    strides = [
        (*broadcast_strides(name, it, [batch, *it.shape[1:]])[:3], column_step(it))
        for name, it in {"q": q, "k": k, "v": v}.items()
    ]
    out, sharing = oarlock.empty((batch, queries, heads, value_dim), q.dtype), heads // key_heads
    padded = next(size for size in (32, 64, 128, 256, LARGEST_DIM) if widest <= size)
    rows, block = 128, 64
    grid = (batch * key_heads * triton.cdiv(queries * sharing, rows),)
    sizes = key_heads, sharing, queries, keys, dim, value_dim
    # An FMA would take the rounded maximum off an unrounded score, and a large one would not come to 0.
    attend[grid](
        q,
        k,
        v,
        ends,
        operands,
        out,
        *strides,
        end_strides,
        *sizes,
        function,
        rows,
        block,
        padded,
        enable_fp_fusion=False,
    )
    return out
