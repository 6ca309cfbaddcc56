"""Swaps a model's layers for ones that call `oarlock.ops`."""

import functools
import gc
import logging
import os
import types
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

import paddle
from paddle import nn

from . import _layout

if TYPE_CHECKING:
    from ._optimizer import Report

_CONTAINERS = list, tuple, dict, set, frozenset, types.SimpleNamespace, types.MethodType, types.CellType


class Replaced(dict[str, nn.Layer]):
    """The layers that were replaced or fused, by name. `skipped` says why each other norm or linear layer was not."""

    skipped: dict[str, str]


@overload
def optimize(layer: str | os.PathLike[str], output: str | os.PathLike[str], **options: Any) -> "Report": ...
@overload
def optimize(layer: Any, *, quantize: bool | Callable[[str], bool] = False) -> Replaced: ...
def optimize(layer: Any, output: Any = None, **options: Any) -> Any:
    """Makes a model faster.

    Given the path of a saved model and an `output` path, it does what `oarlock optimize` does, and returns the report.
    Its options are `targets`, `quantize`, `inputs`, `check` and `tolerance`.

    Given a layer, it swaps the layers inside in place, and returns those that it replaced. Its option is `quantize`.
    """
    if not isinstance(layer, str | os.PathLike):
        if output is not None:
            raise TypeError("to write a layer as an optimised model, call oarlock.paddle.save(..., optimize=True)")
        return _swap_layers(layer, **options)
    if output is None:
        raise TypeError("optimize takes a paddle.nn.Layer, or the path of a saved model and an output path")
    from ._optimizer import optimize_saved

    return optimize_saved(layer, output, **options)


def _swap_layers(layer: nn.Layer, *, quantize: bool | Callable[[str], bool] = False) -> Replaced:
    """Replaces each `GroupNorm` inside `layer`, and fuses it with a SiLU that follows it in a `Sequential`.

    With `quantize`, each `Linear` gets int8 weights; a function chooses them by name. A float16 model's graph stays
    channels-last between its `Conv2D`s and norms. Returns the layers that were replaced or fused, by name.
    State dicts keep their keys, shapes and dtypes.
    """
    from ._layers import ChannelsLastConv2D, FusedGroupNorm, FusingSequential, Int8Linear, can_fuse, copy_as, is_stock

    if not isinstance(layer, nn.Layer):
        raise TypeError(f"optimize takes a paddle.nn.Layer, not {type(layer).__name__}")
    if type(layer) in (nn.GroupNorm, nn.Linear):
        raise ValueError("optimize replaces the layers inside a layer; put this one in a paddle.nn.Sequential")
    if not isinstance(quantize, bool) and not callable(quantize):
        raise TypeError(f"quantize must be True, False or a function of a layer's name, not {quantize!r}")
    chosen = quantize if callable(quantize) else lambda _: quantize
    parents = list(layer.named_sublayers(include_self=True))
    places = [
        (f"{path}.{name}".removeprefix("."), parent, name, child)
        for path, parent in parents
        for name, child in parent._sub_layers.items()
    ]
    pinned = _reached_otherwise([parent for _, parent in parents]) if quantize else set()
    new: dict[nn.Layer, nn.Layer] = {}
    # A layer that has several names stays one layer, so each name must be chosen.
    linears = [(path, child) for path, _, _, child in places if is_stock(child, nn.Linear)]
    declined = {child for path, child in linears if not _can_quantize(child, pinned) or not chosen(path)}
    has_norms = any(is_stock(child, nn.GroupNorm, FusedGroupNorm) for *_, child in places)
    for child in dict.fromkeys(child for *_, child in places):
        if is_stock(child, nn.GroupNorm):
            new[child] = copy_as(FusedGroupNorm, child)
        elif is_stock(child, nn.Conv2D) and has_norms and _prefers_channels_last(child):
            new[child] = copy_as(ChannelsLastConv2D, child)
        elif is_stock(child, nn.Linear) and child not in declined:
            new[child] = Int8Linear.of(child)

    # Only now, so that an error leaves the model as it was.
    replaced = Replaced()
    owner = before = None
    for path, parent, name, child in places:
        follows_new = owner is parent and before in new and is_stock(parent, nn.Sequential, FusingSequential)
        if child in new:
            replaced[path], parent._sub_layers[name] = child, new[child]
        elif follows_new and can_fuse(new[before], child):
            replaced[path] = child
            object.__setattr__(parent, "__class__", FusingSequential)
        owner, before = parent, child
    reasons = {
        path: _why_skipped(child, bool(quantize), pinned) for path, _, _, child in places if path not in replaced
    }
    replaced.skipped = {path: reason for path, reason in reasons.items() if reason}
    _tell(layer, replaced)
    return replaced


def _why_skipped(layer: nn.Layer, quantize: bool, pinned: set[int]) -> str | None:
    from ._layers import is_stock

    if is_stock(layer, nn.Linear):
        if not quantize:
            return "a float Linear is fused only in a saved model"
        return "it was not chosen" if _can_quantize(layer, pinned) else "its weight is tied, computed or not a float"
    if type(layer).__module__.startswith("oarlock."):
        return None
    if isinstance(layer, nn.GroupNorm | nn.Linear):
        return "it is a subclass, or has a forward of its own"
    is_norm = isinstance(layer, nn.LayerNorm) or type(layer).__name__.lower().endswith("rmsnorm")
    return "this norm is fused only in a saved model" if is_norm else None


def _tell(layer: nn.Layer, replaced: Replaced) -> None:
    log = logging.getLogger("oarlock")
    if isinstance(layer, paddle.jit.TranslatedLayer):
        log.warning("oarlock: a loaded model has no layers to swap; call oarlock.paddle.optimize(path, output)")
    elif replaced.skipped:
        counts = "; ".join(f"{count}, as {reason}" for reason, count in Counter(replaced.skipped.values()).items())
        log.warning(
            "oarlock: optimize replaced %d layers, and skipped %s. oarlock.paddle.save(..., optimize=True) does more.",
            len(replaced),
            counts,
        )


def _prefers_channels_last(layer: nn.Conv2D) -> bool:
    if layer._data_format != "NCHW" or layer._padding_mode != "zeros" or "weight" not in layer._parameters:
        return False
    # Padding that is given for all four axes has the layout in it.
    if isinstance(layer._padding, list | tuple) and not all(isinstance(it, int) for it in layer._padding):
        return False
    return layer.weight.dtype in _layout.DTYPES


def _can_quantize(layer: nn.Linear, pinned: set[int]) -> bool:
    """Weight norm and its like compute the weight at each call."""
    weight = layer._parameters.get("weight")
    if weight is None or id(layer) in pinned or id(weight) in pinned:
        return False
    return weight.dtype in (paddle.float32, paddle.float16, paddle.bfloat16)


def _reached_otherwise(layers: list[nn.Layer]) -> set[int]:
    """The ids of tied parameters, and of whatever the layers hold in plain lists, closures and the like.

    The model would go on using such a weight as it was, whatever was loaded into its quantised twin.
    """
    owners = Counter(id(parameter) for layer in layers for parameter in layer._parameters.values())
    pending: list[Any] = [
        value for layer in layers for name, value in vars(layer).items() if name not in ("_parameters", "_sub_layers")
    ]
    reached: dict[int, Any] = {}
    while pending:
        if id(value := pending.pop()) in reached:
            continue
        reached[id(value)] = value
        if isinstance(value, types.FunctionType):
            pending += [value.__closure__, value.__defaults__, value.__kwdefaults__]
        elif isinstance(value, (*_CONTAINERS, functools.partial)):
            pending += gc.get_referents(value)
    return reached.keys() | {key for key, count in owners.items() if count > 1}
