"""Rotary position embeddings, which turn each pair of neighbours along a head."""

import math

import triton
import triton.language as tl

import oarlock

from ._checks import Tensor, require_axes, require_float, require_floats_of_shape, show
from ._rows import affine, load_float, program_rows, row_moments


@triton.jit
def pairs(value: tl.tensor) -> tl.tensor:
    """The even and the odd columns."""
    return tl.split(tl.reshape(value, (value.shape[0], value.shape[1] // 2, 2)))


@triton.jit
def normalise_and_rotate(
    x: tl.tensor,
    q_weight: tl.tensor,
    q_bias: tl.tensor,
    k_weight: tl.tensor,
    k_bias: tl.tensor,
    matrices: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    batch: tl.int64,
    tokens: tl.int64,
    width: tl.int64,
    table_width: tl.int64,
    epsilon: tl.float32,
    BLOCK: tl.constexpr,
) -> None:
    """One program for each token. Neighbouring programs share a position, and so its matrices."""
    token = tl.program_id(0) // batch
    row = tl.program_id(0) % batch * tokens + token
    matrices += token * table_width * 2
    weights, biases, outs = (q_weight, k_weight), (q_bias, k_bias), (q, k)
    for which in tl.static_range(2):
        source = x + (3 * row + which) * width
        mean, gain = row_moments(source + tl.zeros((1, 1), tl.int32), True, width, epsilon, BLOCK)
        for start in range(0, width, BLOCK):
            at = start + tl.arange(0, BLOCK)[None, :]
            value = (load_float(source + at, at < width) - mean) * gain
            even, odd = pairs(affine(value, weights[which], biases[which], at, at < width))
            # Heads that share a table wrap around it.
            pair = start // 2 + tl.arange(0, BLOCK // 2)[:, None]
            entries = tl.load(matrices + pair % (table_width // 2) * 4 + tl.arange(0, 4)[None, :])
            of_even, of_odd = pairs(tl.reshape(entries.to(tl.float32), (1, 2 * BLOCK)))
            value = tl.interleave(even, even) * of_even + tl.interleave(odd, odd) * of_odd
            tl.store(outs[which] + row * width + at, value, at < width)
    for start in range(0, width, BLOCK):
        along = start + tl.arange(0, BLOCK)
        tl.store(v + row * width + along, tl.load(x + (3 * row + 2) * width + along, along < width), along < width)


@oarlock.op
def fused_rotary_emb(
    x: Tensor,
    q_norm_weight: Tensor,
    q_norm_bias: Tensor,
    k_norm_weight: Tensor,
    k_norm_bias: Tensor,
    freqs_cis: Tensor,
    epsilon: float = 1e-5,
) -> tuple[Tensor, Tensor, Tensor]:
    """Splits `x` into q, k and v of [..., tokens, heads, dim], and layer-normalises and rotates q and k.

    `freqs_cis` is [tokens or more, heads or 1, dim, 2]: for each element, what the two of its pair are multiplied by.
    """
    require_float(x=x, freqs_cis=freqs_cis)
    require_axes("..., tokens, 3 * heads * dim", x=x)
    require_axes("tokens, heads, dim, 2", freqs_cis=freqs_cis)
    *batch, tokens, channels = x.shape
    positions, table_heads, dim, two = freqs_cis.shape
    given = show(freqs_cis.shape)
    oarlock.require((dim > 0) & (dim % 2 == 0) & (two == 2), f"freqs_cis must end in an even dim and 2, not {given}")
    message = f"the last axis of x must be a multiple of 3 times the dim of freqs_cis, {dim}, but is {channels}"
    oarlock.require(channels % (3 * dim) == 0, message)
    heads = channels // (3 * dim)
    fits = (positions >= tokens) & ((table_heads == heads) | (table_heads == 1))
    oarlock.require(fits, f"freqs_cis must have shape [{tokens} or more, {heads} or 1, {dim}, 2], not {given}")
    norms = dict(
        q_norm_weight=q_norm_weight, q_norm_bias=q_norm_bias, k_norm_weight=k_norm_weight, k_norm_bias=k_norm_bias
    )
    require_floats_of_shape([channels // 3], **norms)
    q, k, v = (oarlock.empty((*batch, tokens, heads, dim), x.dtype) for _ in range(3))
    sizes = math.prod(batch), tokens, heads * dim, table_heads * dim
    grid = (math.prod(batch) * tokens,)
    normalise_and_rotate[grid](x, *norms.values(), freqs_cis, q, k, v, *sizes, epsilon, BLOCK=2048)
    return q, k, v


@triton.jit
def rotate_after_text(
    x: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    rows: tl.int64,
    tokens: tl.int64,
    text: tl.int64,
    dim: tl.int64,
    epsilon: tl.float32,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Layer-normalises each row if there is a `weight`, and rotates those that come after the text."""
    row = program_rows(ROWS)
    position = row % tokens - text
    if weight is not None:
        mean, gain = row_moments(x + row * dim, row < rows, dim, epsilon, BLOCK)
    for start in range(0, dim, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        inside = (row < rows) & (column < dim)
        value = load_float(x + row * dim + column, inside)
        if weight is not None:
            value = affine((value - mean) * gain, weight, bias, column, column < dim)
        even, odd = pairs(value)
        angle, turns = position * dim + column, inside & (position >= 0)
        turned = value * load_float(cos + angle, turns) + tl.interleave(-odd, even) * load_float(sin + angle, turns)
        tl.store(out + row * dim + column, tl.where(position >= 0, turned, value), inside)


def _require_rotation(q: Tensor, k: Tensor, text_seq_length_tensor: Tensor, cos: Tensor, sin: Tensor) -> None:
    require_float(q=q, k=k, cos=cos)
    require_axes("..., tokens, dim", q=q, k=k)
    require_axes("text, ...", text_seq_length_tensor=text_seq_length_tensor)
    require_axes("positions, dim", cos=cos)
    (tokens, dim), text = q.shape[-2:], text_seq_length_tensor.shape[0]
    oarlock.require(dim % 2 == 0, f"the last axis of q must be even, not {dim}")
    require_floats_of_shape([*k.shape[:-2], tokens, dim], k=k)
    oarlock.require(text <= tokens, f"text_seq_length_tensor has {text} rows, but q has only {tokens} tokens")
    message = f"cos must have shape [{tokens - text} or more, {dim}], not {show(cos.shape)}"
    oarlock.require(cos.shape[1] == dim, message)
    oarlock.require(cos.shape[0] >= tokens - text, message)
    require_floats_of_shape(cos.shape, sin=sin)


def _rotated(
    x: Tensor, text: int, cos: Tensor, sin: Tensor, weight: Tensor = None, bias: Tensor = None, epsilon: float = 0.0
) -> Tensor:
    out, rows, (tokens, dim) = oarlock.empty_like(x), math.prod(x.shape[:-1]), x.shape[-2:]
    grid = (triton.cdiv(rows, 32),)
    rotate_after_text[grid](x, cos, sin, weight, bias, out, rows, tokens, text, dim, epsilon, ROWS=32, BLOCK=64)
    return out


@oarlock.op
def partial_rotary_emb(
    q: Tensor, k: Tensor, text_seq_length_tensor: Tensor, cos: Tensor, sin: Tensor
) -> tuple[Tensor, Tensor]:
    """Rotates `q` and `k`, each [..., tokens, dim], but for their first `text_seq_length_tensor.shape[0]` tokens."""
    _require_rotation(q, k, text_seq_length_tensor, cos, sin)
    text = text_seq_length_tensor.shape[0]
    return _rotated(q, text, cos, sin), _rotated(k, text, cos, sin)


@oarlock.op
def ln_partial_rotary_emb(
    q: Tensor,
    k: Tensor,
    text_seq_length_tensor: Tensor,
    cos: Tensor,
    sin: Tensor,
    q_norm_weight: Tensor,
    q_norm_bias: Tensor,
    k_norm_weight: Tensor,
    k_norm_bias: Tensor,
    norm_eps: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    """`partial_rotary_emb` after a layer norm over the last axis."""
    _require_rotation(q, k, text_seq_length_tensor, cos, sin)
    require_floats_of_shape([q.shape[-1]], q_norm_weight=q_norm_weight, q_norm_bias=q_norm_bias)
    require_floats_of_shape([q.shape[-1]], k_norm_weight=k_norm_weight, k_norm_bias=k_norm_bias)
    text = text_seq_length_tensor.shape[0]
    return (
        _rotated(q, text, cos, sin, q_norm_weight, q_norm_bias, norm_eps),
        _rotated(k, text, cos, sin, k_norm_weight, k_norm_bias, norm_eps),
    )
