"""Attention, in floats or with int8 queries and keys."""

import oarlock

from .._checks import Tensor, require_choice
from . import cpu
from .problem import Problem


@oarlock.op(strided=["q", "k", "v", "attn_mask"])
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    is_causal: bool = False,
    sm_scale: float | None = None,
    attn_mask: Tensor = None,
) -> Tensor:
    """`softmax(q @ k.T * sm_scale + attn_mask) @ v`. `k` and `v` may have fewer heads.

    A causal mask ends at the last key. `attn_mask` broadcasts to [batch, heads, queries, keys], and if it is boolean,
    is true for the keys that count. A query that sees no key gives zeros.
    """
    problem = Problem(q, k, v, tensor_layout, is_causal, sm_scale, attn_mask)
    out = oarlock.empty(q.shape, q.dtype)
    cpu.attention(problem, out)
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
    problem = Problem(q, k, v, tensor_layout, is_causal, sm_scale)
    out = oarlock.empty(q.shape, q.dtype)
    lse = oarlock.empty(problem.q.shape[:3], "float32") if return_lse else None
    cpu.int8_attention(problem, smooth_k, out, lse)
    return (out, lse) if return_lse else out
