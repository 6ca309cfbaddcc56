"""Checks of arguments. Each takes tensors as keywords, so that its error can name them, and passes over `None`."""

from collections.abc import Sequence
from typing import Any

import oarlock

# Any framework's tensor; inside an op, one with no data and symbolic sizes.
Tensor = Any


def _given(tensors: dict[str, Tensor]) -> list[tuple[str, Tensor]]:
    return [(name, tensor) for name, tensor in tensors.items() if tensor is not None]


def show(shape: Sequence[int]) -> str:
    return "[" + ", ".join(f"{size}" for size in shape) + "]"


def require_choice(name: str, value: object, choices: Sequence[object]) -> None:
    oarlock.require(value in choices, f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def require_float(**tensors: Tensor) -> None:
    for name, tensor in _given(tensors):
        is_float = tensor.dtype in ("float32", "float16", "bfloat16")
        oarlock.require(is_float, f"{name} must be float32, float16 or bfloat16, not {tensor.dtype}")


def require_dtype(dtype: object, **tensors: Tensor) -> None:
    for name, tensor in _given(tensors):
        oarlock.require(tensor.dtype == dtype, f"{name} must be {dtype}, not {tensor.dtype}")


def require_axes(axes: str, **tensors: Tensor) -> None:
    """`axes` names them, as in "batch, ..., width", where the dots stand for any number."""
    names = axes.split(", ")
    for name, tensor in _given(tensors):
        fits = tensor.ndim >= len(names) - 1 if "..." in names else tensor.ndim == len(names)
        oarlock.require(fits, f"{name} must have shape [{axes}], not {show(tensor.shape)}")


def require_shape(shape: Sequence[int], **tensors: Tensor) -> None:
    for name, tensor in _given(tensors):
        message = f"{name} must have shape {show(shape)}, not {show(tensor.shape)}"
        oarlock.require(tensor.ndim == len(shape), message)
        for size, wanted in zip(tensor.shape, shape, strict=True):
            oarlock.require(size == wanted, message)


def require_floats_of_shape(shape: Sequence[int], **tensors: Tensor) -> None:
    require_float(**tensors)
    require_shape(shape, **tensors)
