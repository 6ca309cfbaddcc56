"""Lets `einops` work on traced tensors. It would choose its backend by their class, and remember the choice."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from ..dialect_choice import reconsider
from ..functions import reductions, views
from ..tensor import TracedTensor
from .patches import Patch


class _Backend:
    reshape, transpose = staticmethod(views.reshape), staticmethod(views.permute)
    stack_on_zeroth_dimension = staticmethod(reductions.stack)

    def shape(self, x: TracedTensor) -> list[Any]:
        """`einops` takes a shape that has no hash to be symbolic."""
        return list(x.sizes)

    def is_float_type(self, x: TracedTensor) -> bool:
        return x.element.is_floating_point

    def reduce(self, x: TracedTensor, name: str, axes: Sequence[int]) -> Any:
        return getattr(x, {"max": "amax", "min": "amin"}.get(name, name))(axes)

    def add_axes(self, x: TracedTensor, n_axes: int, pos2len: dict[int, Any]) -> TracedTensor:
        x = views.unsqueeze(x, sorted(pos2len))
        return views.expand(x, [pos2len.get(axis, size) for axis, size in enumerate(x.sizes)])


def _get_backend(stock: Callable[[Any], Any], x: Any) -> Any:
    if type(x) is not TracedTensor:
        return stock(x)
    reconsider(x.trace)
    return _Backend()


def patches() -> list[Patch]:
    return [(module, "get_backend", _get_backend)] if (module := sys.modules.get("einops.einops")) else []
