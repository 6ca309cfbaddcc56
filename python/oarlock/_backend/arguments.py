"""Tells Triton the types of arguments that it would refuse or misread. The launcher gets the originals."""

import functools
import sys
from typing import Any

from triton._C.libtriton import native_specialize_impl
from triton._utils import canonicalize_dtype
from triton.runtime.jit import TensorWrapper

# Types that Triton reads rightly whatever their value. PyTorch's join on first sight.
_stock_types: set[type] = {int, float, bool, type(None)}


def specialize(backend: object, value: Any, is_const: bool, on_value: bool, on_alignment: bool) -> Any:
    if type(value) not in _stock_types:
        value = _stand_in(value)
    return native_specialize_impl(backend, value, is_const, on_value, on_alignment)


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` for a framework that may not be imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_paddle_count(value: Any) -> bool:
    """Paddle's `numel()`, and arithmetic on it, gives an int64 tensor with no axes."""
    return is_instance(value, "paddle", "Tensor") and value.ndim == 0 and value.dtype.name == "INT64"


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


def _stand_in(value: Any) -> Any:
    if is_instance(value, "numpy", "ndarray"):
        return _pointer_to(value.dtype)
    if is_paddle_count(value) or is_instance(value, "numpy", "generic"):
        number = value.item()
        # Triton would compile a 1 in, and take the constant from the original.
        return 3 if type(number) is int and number == 1 else number
    if isinstance(value, tuple):
        items = map(_stand_in, value)
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, TensorWrapper) and is_instance(value.base, "numpy", "ndarray"):
        return _Pointer(value.dtype)
    if is_instance(value, "torch", "Tensor"):
        _stock_types.add(type(value))
    return value
