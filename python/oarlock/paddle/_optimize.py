"""Swaps a model's layers for ones that call `oarlock.ops`."""

from collections.abc import Callable

import paddle
from paddle import nn


def optimize(layer: nn.Layer, *, quantize: bool | Callable[[str], bool] = False) -> dict[str, nn.Layer]:
    """Replaces each `GroupNorm` inside `layer`, along with a SiLU that follows it in a `Sequential`.

    With `quantize`, each `Linear` gets int8 weights; a function chooses them by name. Returns the layers that were
    taken out, by name. State dicts keep their keys, shapes and dtypes.
    """
    from ._layers import FusedGroupNorm, Int8Linear

    if not isinstance(layer, nn.Layer):
        raise TypeError(f"optimize takes a paddle.nn.Layer, not {type(layer).__name__}")
    if type(layer) in (nn.GroupNorm, nn.Linear):
        raise ValueError("optimize replaces the layers inside a layer; put this one in a paddle.nn.Sequential")
    if not isinstance(quantize, bool) and not callable(quantize):
        raise TypeError(f"quantize must be True, False or a function of a layer's name, not {quantize!r}")
    chosen = quantize if callable(quantize) else lambda _: quantize
    swaps: dict[str, tuple[nn.Layer, str, nn.Layer]] = {}
    quantized: dict[nn.Layer, nn.Layer] = {}
    for path, parent in layer.named_sublayers(include_self=True):
        prefix, children = f"{path}." if path else "", list(parent._sub_layers.items())
        for (name, child), (next_name, following) in zip(children, [*children[1:], ("", None)], strict=False):
            if _is_stock(child, nn.GroupNorm):
                fuse = _runs_in_order(parent) and _is_bare_silu(following) and not child._forward_post_hooks
                swaps[prefix + name] = parent, name, FusedGroupNorm.of(child, "silu" if fuse else None)
                if fuse:
                    swaps[prefix + next_name] = parent, next_name, nn.Identity()
            elif _is_stock(child, nn.Linear) and _has_plain_weight(child) and chosen(prefix + name):
                if child not in quantized:
                    quantized[child] = Int8Linear(child)
                swaps[prefix + name] = parent, name, quantized[child]

    # Only now, so that an error leaves the model as it was.
    replaced = {}
    for path, (parent, name, new) in swaps.items():
        replaced[path], parent._sub_layers[name] = parent._sub_layers[name], new
    return replaced


def _is_stock(layer: nn.Layer | None, *kinds: type) -> bool:
    """A subclass, or a layer with a `forward` of its own, may compute something else."""
    return type(layer) in kinds and "forward" not in vars(layer)


def _runs_in_order(layer: nn.Layer) -> bool:
    return type(layer).forward is nn.Sequential.forward


def _is_bare_silu(layer: nn.Layer | None) -> bool:
    hooked = layer is not None and (layer._forward_pre_hooks or layer._forward_post_hooks)
    return _is_stock(layer, nn.Silu, nn.Swish) and not hooked


def _has_plain_weight(layer: nn.Linear) -> bool:
    """Weight norm and its like compute the weight at each call."""
    weight = layer._parameters.get("weight")
    return weight is not None and weight.dtype in (paddle.float32, paddle.float16, paddle.bfloat16)
