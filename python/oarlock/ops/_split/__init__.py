"""Splits and concatenations, of any dtype."""

from collections.abc import Sequence
from types import ModuleType

import oarlock

from .._checks import Tensor, require_axes, require_dtype, require_shape, show
from . import cpu, gpu


def _kernels() -> ModuleType:
    return cpu if oarlock.device().kind == "cpu" else gpu


@oarlock.op
def split_concat(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Joins `x` and `y`, each [..., tokens, 3 * width], along their tokens, and splits the last axis in three."""
    require_axes("..., tokens, 3 * width", x=x, y=y)
    require_dtype(x.dtype, y=y)
    *batch, tokens, channels = x.shape
    require_shape([*batch, y.shape[-2], channels], y=y)
    oarlock.require(channels % 3 == 0, f"the last axis of x must be a multiple of 3, not {channels}")
    all_tokens, width = tokens + y.shape[-2], channels // 3
    q, k, v = (oarlock.empty((*batch, all_tokens, width), x.dtype) for _ in range(3))
    _kernels().deal(x, y, q, k, v)
    return q, k, v


@oarlock.op
def triton_split(x: Tensor, num_or_sections: tuple[int, ...] = (-1, -1), axis: int = 1) -> tuple[Tensor, Tensor]:
    """Splits `x` in two along `axis`. One size of -1 is the rest, and two are halves."""
    oarlock.require((axis >= -x.ndim) & (axis < x.ndim), f"axis {axis} is not among the {x.ndim} axes of x")
    axis = range(x.ndim)[axis]
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    sections = _sections(num_or_sections, size)
    first, second = (oarlock.empty((*before, section, *after), x.dtype) for section in sections)
    _kernels().split(x, first, second, axis)
    return first, second


def _sections(given: Sequence[int], size: int) -> tuple[int, int]:
    message = f"num_or_sections must be two sizes that add up to {size}, not {show(given)}"
    oarlock.require(len(given) == 2, message)
    first, second = given
    if (first == -1) & (second == -1):
        first = second = size // 2
    elif first == -1:
        first = size - second
    elif second == -1:
        second = size - first
    oarlock.require((first >= 0) & (second >= 0) & (first + second == size), message)
    return first, second
