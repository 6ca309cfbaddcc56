"""The checked arguments of an attention call, and what its kernels share on every device."""

import math
from typing import NamedTuple

import triton
import triton.language as tl

import oarlock

from .._checks import Tensor, require_axes, require_choice, require_dtype, require_float, require_shape, show

LOG2_E = tl.constexpr(math.log2(math.e))
# A running maximum starts here and not at -inf, so that scores of -inf get a weight of 0 and not of NaN.
LOWEST = tl.constexpr(-3.4028234663852886e38)
LARGEST_DIM = 512


class Int8Keys(NamedTuple):
    levels: Tensor
    scales: Tensor
    # What was taken off each head's keys first, or `None`.
    means: Tensor


class Problem:
    """`q`, `k` and `v` are seen as [batch, heads, tokens, dim]."""

    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        tensor_layout: str,
        is_causal: bool,
        sm_scale: float | None,
        attn_mask: Tensor = None,
    ) -> None:
        require_choice("tensor_layout", tensor_layout, ("HND", "NHD"))
        self.heads_first = tensor_layout == "HND"
        require_float(q=q)
        require_dtype(q.dtype, k=k, v=v)
        require_axes("batch, heads, tokens, dim" if self.heads_first else "batch, tokens, heads, dim", q=q, k=k)
        require_shape([q.shape[0], *k.shape[1:3], q.shape[3]], k=k, v=v)
        self.q, self.k, self.v = (self.by_head(x) for x in (q, k, v))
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
        self.sharing = heads // key_heads
        # The query heads that share a head of keys, laid out token by token. One program serves them with one read.
        self.rows = self.sharing * queries
        self.is_causal, self.scale = is_causal, dim**-0.5 if sm_scale is None else sm_scale
        self.out_strides = (queries * dim, dim) if self.heads_first else (dim, heads * dim)
        self.mask = attn_mask
        self.mask_strides = (0, 0, 0, 0) if attn_mask is None else self._broadcast_strides(attn_mask)

    def by_head(self, x: Tensor) -> Tensor:
        return x if self.heads_first else x.permute(0, 2, 1, 3)

    def padded_dim(self) -> int:
        return next(size for size in (64, 128, 256, LARGEST_DIM) if self.dim <= size)

    def _broadcast_strides(self, mask: Tensor) -> tuple[int, ...]:
        is_known = mask.dtype in ("bool", "float32", "float16", "bfloat16")
        oarlock.require(is_known, f"attn_mask must be bool, float32, float16 or bfloat16, not {mask.dtype}")
        scores = self.batch, self.heads, self.queries, self.keys
        message = f"attn_mask must broadcast to [batch, heads, queries, keys], {show(scores)}, not {show(mask.shape)}"
        oarlock.require(mask.ndim <= len(scores), message)
        strides = [0] * (len(scores) - mask.ndim)
        for size, stride, wanted in zip(mask.shape, mask.stride(), scores[len(strides) :], strict=True):
            oarlock.require((size == 1) | (size == wanted), message)
            strides.append(stride * (size > 1))
        return tuple(strides)


@triton.jit
def apply_mask(score: tl.tensor, mask: tl.tensor) -> tl.tensor:
    if mask.dtype == tl.int1:
        return tl.where(mask, score, float("-inf"))
    else:
        return score + mask.to(tl.float32)


@triton.jit
def finite_or_zero(value: tl.tensor) -> tl.tensor:
    return tl.where(tl.abs(value) < float("inf"), value, 0.0)


@triton.jit
def magnitude_bits(value: tl.tensor) -> tl.tensor:
    """Integers that are ordered as the magnitudes are, with NaN above infinity."""
    return value.to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def quantize_rows(value: tl.tensor) -> tl.tensor:
    """Each row as int8, and its scale, which is positive. An infinity keeps its sign, and a NaN goes to the scale."""
    peak = tl.max(magnitude_bits(value), 1, keep_dims=True).to(tl.float32, bitcast=True)
    peak = tl.where(peak < 1e-30, 1e-30, peak)
    level = tl.clamp(value * tl.where(peak < float("inf"), 127 / peak, 1e-30), -127.0, 127.0)
    # An f32 this large has no bits left for a fraction. Taking its low byte would save the conversion, but ptxas
    # miscompiles a store of that byte: it converts the float's value instead.
    return ((level + 12582912.0) - 12582912.0).to(tl.int8), peak / 127
