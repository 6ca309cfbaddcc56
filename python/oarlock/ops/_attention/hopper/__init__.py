"""Attention for sm_90 in Gluon, after FlashAttention-3 (https://arxiv.org/abs/2407.08608).

Each program stays on its processor and works through tiles of queries. One warp, the producer, loads with TMA, and each
warp group, a consumer, takes 64 rows of the tile. Keys are taken last block first, so that the ragged block and the
diagonal come before the others.
"""

from dataclasses import dataclass
from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

import oarlock

from ..._checks import Tensor
from ..int8 import INTEGER_OFFSET, Int8Keys
from ..problem import Problem
from .consumer import consume
from .groups import declare_vote, instruction
from .producer import produce
from .ring import Buffers, new_barriers, new_ring
from .schedule import Sizes, deal


@dataclass(frozen=True)
class Config:
    # Of the panels that make up a head.
    widths: tuple[int, ...]
    groups: int = 2
    keys: int = 128
    q_stages: int = 2
    k_stages: int = 3
    v_stages: int = 3
    # In registers.
    holds_queries: bool = True
    # Whether a group's softmax runs during its own product with the values.
    overlaps: bool = True


# For heads of at most 64, the softmax takes longer than the products, and a third group helps.
_THREE_GROUPS = Config((64,), groups=3, v_stages=2, holds_queries=False, overlaps=False)


def _config_for(p: Problem, is_int8: bool) -> Config:
    if p.dim <= 64:
        return Config((64,))
    if p.dim <= 96 and not is_int8:
        return Config((64, 16 if p.dim <= 80 else 32))
    if p.dim <= 128:
        return Config((128,), k_stages=4 if is_int8 else 3, v_stages=2, holds_queries=False)
    if p.dim <= 192 and not is_int8:
        return Config((128, 64), keys=64, v_stages=2, holds_queries=False)
    return Config((256,), keys=64, q_stages=1, k_stages=2, v_stages=2, holds_queries=False, overlaps=not is_int8)


@gluon.jit
def new_floats(STAGES: gl.constexpr, COUNT: gl.constexpr) -> gl.shared_memory_descriptor:
    return gl.allocate_shared_memory(gl.float32, [STAGES, COUNT], gl.SwizzledSharedLayout(1, 1, 1, [0]))


@gluon.jit
def constant_matrix(ROWS: gl.constexpr, VALUE: gl.constexpr) -> gl.shared_memory_descriptor:
    value = gl.full((ROWS, 16), VALUE, gl.float16, gl.BlockedLayout([1, 8], [16, 2], [4, 1], [1, 0]))
    return gl.allocate_shared_memory(gl.float16, [ROWS, 16], gl.NVMMASharedLayout(32, 16, 2), value)


@gluon.jit
def panels(first: tma.tensor_descriptor, second: tma.tensor_descriptor) -> gl.tuple:
    if second is None:
        return (first,)
    else:
        return first, second


@gluon.jit(
    do_not_specialize=[*Sizes._fields, "lse", "key_means", "per_key", "per_key_batch", "per_key_head", "per_key_token"]
)
def warp_specialized_attention(
    q: tma.tensor_descriptor,
    q_rest: tma.tensor_descriptor,
    k: tma.tensor_descriptor,
    k_rest: tma.tensor_descriptor,
    v: tma.tensor_descriptor,
    v_rest: tma.tensor_descriptor,
    out: tma.tensor_descriptor,
    out_rest: tma.tensor_descriptor,
    lse: gl.tensor,
    key_means: gl.tensor,
    per_key: gl.tensor,
    per_key_batch: gl.int64,
    per_key_head: gl.int64,
    per_key_token: gl.int64,
    all_heads: gl.int32,
    heads: gl.int32,
    sharing: gl.int32,
    queries: gl.int32,
    keys: gl.int32,
    steps: gl.int32,
    paired_heads: gl.int32,
    paired_steps: gl.int32,
    scale: gl.float32,
    C: gl.constexpr,
    CAUSAL: gl.constexpr,
) -> None:
    qs, ks, vs, outs = panels(q, q_rest), panels(k, k_rest), panels(v, v_rest), panels(out, out_rest)
    buffers = Buffers(
        new_ring(qs, C.q_stages * C.groups),
        new_barriers(C.q_stages * C.groups),
        new_ring(ks, C.k_stages),
        new_ring(vs, C.v_stages),
        new_floats(C.k_stages, C.keys) if per_key is not None else None,
        new_floats(C.k_stages, 1) if k.dtype == gl.int8 else None,
        constant_matrix(64, 1024.0) if k.dtype == gl.int8 else None,
        constant_matrix(C.keys, INTEGER_OFFSET / 1024 / 16) if k.dtype == gl.int8 else None,
    )
    declare_vote()
    fence_async_shared()
    sizes = Sizes(all_heads, heads, sharing, queries, keys, steps, paired_heads, paired_steps)
    strides = per_key_batch, per_key_head, per_key_token
    instruction("griddepcontrol.wait;", 0)
    instruction("griddepcontrol.launch_dependents;", 0)
    if C.groups == 2:
        gl.warp_specialize(
            [
                (consume, (outs, lse, key_means, scale, buffers, sizes, 0, C, CAUSAL)),
                (consume, (outs, lse, key_means, scale, buffers, sizes, 1, C, CAUSAL)),
                (produce, (qs, ks, vs, per_key, strides, buffers, sizes, C, CAUSAL)),
            ],
            [4, 1],
            [232, 40],
        )
    else:
        gl.warp_specialize(
            [
                (consume, (outs, lse, key_means, scale, buffers, sizes, 0, C, CAUSAL)),
                (consume, (outs, lse, key_means, scale, buffers, sizes, 1, C, CAUSAL)),
                (consume, (outs, lse, key_means, scale, buffers, sizes, 2, C, CAUSAL)),
                (produce, (qs, ks, vs, per_key, strides, buffers, sizes, C, CAUSAL)),
            ],
            [4, 4, 1],
            [160, 160, 32],
        )


class _Descriptor(TensorDescriptor):
    def __post_init__(self) -> None:
        """`vector_width` has checked the alignment, and each check here would be one more guard."""


def _descriptors(x: Tensor, rows: int, widths: tuple[int, ...]) -> tuple[Any, Any]:
    # An axis of one may have any stride, and an empty tensor's kernel is not started.
    shape = [oarlock.maximum(size, 1) for size in x.shape]
    strides = [stride * (size > 1) + 16 * (size <= 1) for size, stride in zip(x.shape[:3], x.stride(), strict=False)]

    def describe(width: int) -> Any:
        layout = gl.NVMMASharedLayout(min(width * x.element_size(), 128), 8 * x.element_size(), 4)
        return _Descriptor(x, shape, [*strides, 1], [1, 1, rows, width], layout)

    return describe(widths[0]), describe(widths[1]) if len(widths) > 1 else None


def _launch(p: Problem, config: Config, out: Tensor, lse: Tensor, int8_keys: Int8Keys | None, runs: Any) -> None:
    programs, sizes = deal(p, 64 * config.groups)
    k, per_key, key_means = int8_keys or (p.k, p.mask, None)
    per_key_strides = per_key.stride() if int8_keys else (*p.mask_strides[:2], p.mask_strides[3])
    warp_specialized_attention[(programs * runs,)](
        *_descriptors(p.q, 64, config.widths),
        *_descriptors(k, config.keys, config.widths),
        *_descriptors(p.v, config.keys, config.widths),
        *_descriptors(p.by_head(out), 64, config.widths),
        *(lse, key_means, per_key, *per_key_strides),
        *sizes,
        p.scale,
        C=config,
        CAUSAL=p.is_causal,
        num_warps=4,
        maxnreg={2: 168, 3: 128}[config.groups],
        launch_pdl=True,
        enable_fp_fusion=True,
    )


def attend(p: Problem, out: Tensor, lse: Tensor, int8_keys: Int8Keys | None, *, runs: Any) -> None:
    """Unless `runs`, which may be symbolic, the grids are empty."""
    if p.dim <= 64 and not p.is_causal:
        # A row takes an eighth less time in the larger tiles, but they may leave more of the card idle at the end.
        is_faster = 7 * 192 * deal(p, 192)[1].steps < 8 * 128 * deal(p, 128)[1].steps
        _launch(p, _THREE_GROUPS, out, lse, int8_keys, runs * is_faster)
        runs *= 1 - is_faster
    _launch(p, _config_for(p, int8_keys is not None), out, lse, int8_keys, runs)
