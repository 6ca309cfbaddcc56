"""The Inductor pass for graphs that hold a layer of an optimized model. It leaves all other graphs as they are.

It sees Dynamo's graph, in which later operators may rely on a tensor's strides, so each rewrite keeps them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from .. import ops

FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def mark() -> None:
    """Dynamo calls it as it traces, so the pass is in place whichever thread or process compiles."""
    if not isinstance(config.pre_grad_custom_pass, _Pass):
        config.pre_grad_custom_pass = _Pass(config.pre_grad_custom_pass)


def group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, groups: int, activation: str | None = None
) -> Tensor:
    return ops.group_norm(x, weight, bias, eps, groups, activation=activation)  # type: ignore[no-any-return]


torch.compiler.allow_in_graph([mark, group_norm])  # type: ignore[no-untyped-call]


class _Pass(CustomGraphPass):
    """Inductor has one place for such a pass, so this one also runs those that it found there."""

    def __init__(self, found: Any) -> None:
        self.others = [] if found is None else list(found) if isinstance(found, list | tuple) else [found]

    def __call__(self, graph: fx.Graph) -> None:
        for other in self.others:
            other(graph)
        if graph.find_nodes(op="call_function", target=mark):
            for target, rewrite in _REWRITES.items():
                for node in graph.find_nodes(op="call_function", target=target):
                    rewrite(node)

    def uuid(self) -> Any:
        others = [it.uuid() if isinstance(it, CustomGraphPass) else None for it in self.others]
        return None if None in others else (get_hash_for_files((__file__,)), *others)


def _fuse_silu(norm: fx.Node) -> None:
    if len(norm.users) == 1 and (silu := next(iter(norm.users))).target is functional.silu:
        norm.update_kwarg("activation", "silu")
        silu.replace_all_uses_with(norm)
        norm.graph.erase_node(silu)


def _attention_pays(q: Tensor) -> bool:
    """Only the kernels for sm_90 have been timed as faster than cuDNN's and FlashAttention's."""
    if not q.is_cuda or torch.version.hip or torch.cuda.get_device_capability(q.device) != (9, 0):
        return False
    return (
        q.element_size() == 2
        and statically_known_true(q.shape[3] % 8 == 0)
        and statically_known_true(q.shape[3] <= 128)
    )


def _attention(q: Tensor, k: Tensor, v: Tensor, is_causal: bool, scale: float | None, heads_first: bool) -> Tensor:
    if heads_first:
        return ops.attention(q, k, v, "HND", is_causal, scale)  # type: ignore[no-any-return]
    out: Tensor = ops.attention(*(it.transpose(1, 2) for it in (q, k, v)), "NHD", is_causal, scale)
    return out.transpose(1, 2)


def _attention_arguments(
    query: fx.Node,
    key: fx.Node,
    value: fx.Node,
    attn_mask: object = None,
    dropout_p: object = 0.0,
    is_causal: object = False,
    *,
    scale: object = None,
    enable_gqa: object = False,
) -> tuple[Any, ...] | None:
    """Takes the arguments of `scaled_dot_product_attention`, and returns ours if they mean the same."""
    if attn_mask is not None or dropout_p != 0 or isinstance(is_causal, fx.Node) or isinstance(scale, fx.Node):
        return None
    # A node that an earlier pass has made has no example.
    tensors: list[Any] = [it.meta.get("example_value") for it in (query, key, value)]
    q, k, v = tensors
    if any(type(it) is not torch._subclasses.FakeTensor or it.dim() != 4 or it.dtype not in FLOATS for it in tensors):
        return None
    # PyTorch broadcasts batches, lets `v` have another width, and aligns a causal mask with the first key.
    equal = [*zip(k.shape, v.shape, strict=True), (q.shape[0], k.shape[0]), (q.shape[3], k.shape[3])]
    equal += [(q.shape[2], k.shape[2])] * bool(is_causal) + [(q.shape[1] % k.shape[1], 0)]
    if not all(statically_known_true(a == b) for a, b in equal) or not statically_known_true(k.numel() > 0):
        return None
    return (query, key, value, is_causal, scale) if q.dtype == k.dtype == v.dtype and _attention_pays(q) else None


def _replace_attention(node: fx.Node) -> None:
    if (out := node.meta.get("example_value")) is None or out.requires_grad:
        return
    if not (arguments := _attention_arguments(*node.args, **node.kwargs)):  # type: ignore[arg-type]
        return
    # Another dtype is the work of autocast.
    if out.dtype == arguments[0].meta["example_value"].dtype:
        for heads_first, in_memory in (True, out), (False, out.transpose(1, 2)):
            if in_memory.is_contiguous():
                node.target, node.args, node.kwargs = _attention, (*arguments, heads_first), {}
                return


_REWRITES: dict[Any, Callable[[fx.Node], None]] = {
    group_norm: _fuse_silu,
    functional.scaled_dot_product_attention: _replace_attention,
}
