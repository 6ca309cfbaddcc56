"""Attention, in floats or with int8 queries and keys."""

import triton

import oarlock

from .._checks import Tensor, require_choice
from .._devices import runs_hopper_kernels
from . import cpu, gpu, gpu_int8
from .int8 import Int8Keys
from .problem import FEW_ROWS, Problem


def _attend_on_gpu(p: Problem, out: Tensor, lse: Tensor = None, int8_keys: Int8Keys | None = None) -> None:
    """Chooses between the portable kernel and the one for sm_90."""
    suits_hopper = (
        runs_hopper_kernels()
        and p.q.element_size() == 2
        and p.dim <= 256
        and p.rows > FEW_ROWS
        and (p.mask is None or p.mask_strides[2] == 0)
        and p.vector_width() > 1
    )
    if not suits_hopper:
        gpu.attend(p, gpu.tile_for(p), out, lse, int8_keys)
        return
    from . import hopper

    # The portable kernel packs the heads that share keys into one tile, and splits the keys to fill the card. Both
    # launches are planned and one is left empty, so that a variant serves every length.
    fills_no_tile = (p.queries <= 64) & (p.sharing > 1)
    fills_no_card = 3 * p.batch * p.heads * triton.cdiv(p.queries, 128) <= oarlock.device().processors
    is_portable = ((fills_no_tile | fills_no_card) & (p.keys >= 1024)) | p.is_expanded()
    gpu.attend(p, gpu.tile_for(p), out, lse, int8_keys, runs=is_portable)
    hopper.attend(p, out, lse, int8_keys, runs=1 - is_portable)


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
    if oarlock.device().kind == "cpu":
        cpu.attention(problem, out)
    else:
        _attend_on_gpu(problem, out)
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
    shares = quant_gran == "per_block"
    if oarlock.device().kind == "cpu":
        cpu.int8_attention(problem, smooth_k, shares, out, lse)
    else:
        _attend_on_gpu(problem, out, lse, gpu_int8.quantize(problem, smooth_k, shares))
    return (out, lse) if return_lse else out
