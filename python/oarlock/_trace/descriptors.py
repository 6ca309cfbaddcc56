"""Host-side `TensorDescriptor`s, Triton's and Gluon's, as arguments of a traced launch."""

import copy
from typing import Any, NamedTuple

from .. import TraceError
from .._dtypes import dtype_of
from .._kernel import like
from .expr import Expr
from .numbers import expr_of


class Descriptor(NamedTuple):
    shape: list[Expr]
    strides: list[Expr]
    pads_with_nan: bool
    rounds_to_tf32: bool


def is_descriptor(value: object) -> bool:
    return any(it.__name__.startswith("TensorDescriptor") and "triton" in it.__module__ for it in type(value).__mro__)


def snapshot(value: Any) -> Any:
    """Keeps a descriptor as it is now, since the next config's `pre_hook` sets another block shape on it."""
    if isinstance(value, tuple) and any(is_descriptor(it) or isinstance(it, tuple) for it in value):
        return like(value, list(map(snapshot, value)))
    if not is_descriptor(value):
        return value
    kept = copy.copy(value)
    kept.shape, kept.strides, kept.block_shape = list(value.shape), list(value.strides), list(value.block_shape)
    return kept


def read_descriptor(value: Any, block: list[int]) -> tuple[str, Descriptor]:
    """Its type as Triton writes it, and what the plan computes at each call."""
    if hasattr(value, "pixel_box_lower_corner"):
        raise TraceError("an op cannot pass an im2col descriptor; tiled ones work")
    if not len(block) == len(value.shape) == len(value.strides):
        raise ValueError(f"a descriptor of shape {value.shape} cannot have the block shape {block}")
    layout = f",{value.layout!r}" if hasattr(value, "layout") else ""
    descriptor = Descriptor(
        list(map(expr_of, value.shape)),
        list(map(expr_of, value.strides)),
        getattr(value, "padding", "zero") == "nan",
        bool(getattr(value, "round_f32_to_tf32", False)),
    )
    return f"tensordesc<{dtype_of(value.base.dtype).triton_name}{block}{layout}>", descriptor
