"""Rotary position embeddings, which turn each pair of neighbours along a head."""

import oarlock

from .._checks import Tensor, require_axes, require_float, require_floats_of_shape, show
from .._held_rows import fits_in_registers
from . import gpu, looped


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
    kernels = gpu if fits_in_registers(heads * dim, gpu.WIDEST_TOKEN) else looped
    kernels.split_and_rotate(x, list(norms.values()), freqs_cis, (q, k, v), epsilon)
    return q, k, v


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
    q: Tensor, k: Tensor, text: int, cos: Tensor, sin: Tensor, norms: tuple[Tensor, ...], epsilon: float
) -> tuple[Tensor, Tensor]:
    q_out, k_out = oarlock.empty_like(q), oarlock.empty_like(k)
    kernels = gpu if fits_in_registers(q.shape[-1], gpu.WIDEST_HEAD) else looped
    kernels.rotate((q, *norms[:2], q_out), (k, *norms[2:], k_out), cos, sin, text, epsilon)
    return q_out, k_out


@oarlock.op
def partial_rotary_emb(
    q: Tensor, k: Tensor, text_seq_length_tensor: Tensor, cos: Tensor, sin: Tensor
) -> tuple[Tensor, Tensor]:
    """Rotates `q` and `k`, each [..., tokens, dim], but for their first `text_seq_length_tensor.shape[0]` tokens."""
    _require_rotation(q, k, text_seq_length_tensor, cos, sin)
    return _rotated(q, k, text_seq_length_tensor.shape[0], cos, sin, (None,) * 4, 0.0)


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
    norms = q_norm_weight, q_norm_bias, k_norm_weight, k_norm_bias
    return _rotated(q, k, text_seq_length_tensor.shape[0], cos, sin, norms, norm_eps)
