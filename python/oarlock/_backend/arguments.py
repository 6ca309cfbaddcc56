"""Tells Triton the types of arguments that it would refuse or misread. The launcher gets the originals."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from triton._C.libtriton import native_specialize_impl
from triton._utils import canonicalize_dtype
from triton.runtime.jit import TensorWrapper

# For each type seen, what makes a value that Triton reads rightly; `None` if the value itself will do.
_adapters: dict[type, Callable[[Any], object] | None] = {}


def specialize(backend: object, value: Any, is_const: bool, on_value: bool, on_alignment: bool) -> Any:
    """Runs for each argument of each launch."""
    if adapt := _adapters.get(type(value), _stand_in):
        value = adapt(value)
    try:
        return native_specialize_impl(backend, value, is_const, on_value, on_alignment)
    except TypeError:
        if not is_instance(value, "paddle", "Tensor"):
            raise
    # Its address is None, since it has no memory. The launcher will say so, and name the argument.
    return native_specialize_impl(backend, _Pointer(value.dtype), is_const, on_value, on_alignment)


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` for a framework that may not be imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class _Pointer:
    """A tensor of which only the element type is known."""

    def __init__(self, dtype: object) -> None:
        try:
            canonicalize_dtype(dtype)
        except KeyError:
            raise TypeError(f"Triton has no type for an array of {dtype}") from None
        self.dtype = dtype

    def data_ptr(self) -> int:
        return 1


_pointer_to = functools.cache(_Pointer)


def _number(scalar: Any) -> object:
    number = scalar.item()
    # Triton would compile a 1 in, and take the constant from the original.
    return 3 if type(number) is int and number == 1 else number


def _tuple(value: Any) -> object:
    items = map(_stand_in, value)
    return type(value)(*items) if hasattr(value, "_fields") else tuple(items)


def _adapter_for(value: object) -> Callable[[Any], object] | None:
    if is_instance(value, "numpy", "ndarray"):
        return lambda array: _pointer_to(array.dtype)
    if is_instance(value, "numpy", "generic"):
        return _number
    if is_instance(value, "paddle", "Tensor"):
        # `numel()` gives an int64 tensor with no axes.
        return lambda tensor: tensor if tensor.ndim or tensor.dtype.name != "INT64" else _number(tensor)
    if isinstance(value, TensorWrapper):
        return lambda wrapper: _Pointer(wrapper.dtype) if is_instance(wrapper.base, "numpy", "ndarray") else wrapper
    return _tuple if isinstance(value, tuple) else None


def _stand_in(value: Any) -> object:
    if type(value) not in _adapters:
        _adapters[type(value)] = _adapter_for(value)
    adapt = _adapters[type(value)]
    return adapt(value) if adapt else value
