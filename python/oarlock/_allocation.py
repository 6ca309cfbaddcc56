"""`oarlock.empty` and its kin. Outside an op they make real tensors, so that its function can be run as it is."""

import importlib
import sys
import traceback
from typing import Any

from ._dtypes import dtype_of
from ._frameworks import FRAMEWORKS, package_of
from ._trace.state import active


def require(condition: Any, message: str) -> None:
    """Makes each call of the op raise `ValueError` with `message` unless `condition` holds."""
    if active.get():
        from ._trace import tensor

        tensor.require(condition, message)
    elif not condition:
        raise ValueError(message)


def empty(shape: Any, dtype: object) -> Any:
    """A new row-major tensor that holds anything."""
    return _new("empty", shape, dtype, None)


def zeros(shape: Any, dtype: object) -> Any:
    """A new row-major tensor of zeros."""
    return _new("zeros", shape, dtype, None)


def empty_like(x: Any, dtype: object = None) -> Any:
    """`empty` with the shape and format of `x`, and its dtype unless another is given."""
    return _new("empty", None, dtype, x)


def zeros_like(x: Any, dtype: object = None) -> Any:
    """`zeros` with the shape and format of `x`, and its dtype unless another is given."""
    return _new("zeros", None, dtype, x)


def _new(name: str, shape: Any, dtype: object, model: Any) -> Any:
    if active.get():
        from ._trace.functions.allocation import fill, own_like
        from ._trace.tensor import allocate

        return fill(allocate(shape, dtype) if model is None else own_like(model, dtype), 0 if name == "zeros" else None)
    sizes = list(model.shape) if model is not None else list(shape) if isinstance(shape, tuple | list) else [shape]
    element = str(dtype_of(model.dtype if dtype is None else dtype))
    model = _nearest_tensor() if model is None else model
    package = _framework_of(model) or package_of(type(dtype).__module__)
    if package == "torch":
        torch = sys.modules["torch"]
        return getattr(torch, name)(sizes, dtype=getattr(torch, element), device=getattr(model, "device", None))
    if package == "paddle":
        made = getattr(sys.modules["paddle"], name)(sizes, element)
        return made if model is None else made.to(model.place)
    numpy = importlib.import_module("numpy")
    known = numpy if element in numpy.sctypeDict else importlib.import_module("ml_dtypes")
    return getattr(numpy, name)(sizes, element if known is numpy else getattr(known, element))


def _framework_of(value: Any) -> str | None:
    """If it is a tensor."""
    kinds = (it for it in type(value).__mro__ if it.__name__ in ("Tensor", "ndarray"))
    return next((name for it in kinds if (name := package_of(it.__module__)) in FRAMEWORKS), None)


def _nearest_tensor() -> Any:
    """As an op's first tensor does, the caller's says which framework and device to use."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_locals is not frame.f_globals and frame.f_globals is not globals():
            for value in frame.f_locals.values():
                if _framework_of(value):
                    return value
    return None
