"""Element types, by the names that the frameworks share."""

import contextlib
import sys
from typing import Any

from ._frameworks import is_library

# With Triton's name for each, and its size in bytes.
_TYPES = {
    "bool": ("u1", 1),
    "int8": ("i8", 1),
    "int16": ("i16", 2),
    "int32": ("i32", 4),
    "int64": ("i64", 8),
    "uint8": ("u8", 1),
    "uint16": ("u16", 2),
    "uint32": ("u32", 4),
    "uint64": ("u64", 8),
    "float8_e4m3fn": ("fp8e4nv", 1),
    "float8_e4m3fnuz": ("fp8e4b8", 1),
    "float8_e5m2": ("fp8e5", 1),
    "float8_e5m2fnuz": ("fp8e5b16", 1),
    "float16": ("fp16", 2),
    "bfloat16": ("bf16", 2),
    "float32": ("fp32", 4),
    "float64": ("fp64", 8),
}
_ALIASES = {short: name for name, (short, _) in _TYPES.items()} | {"int1": "bool", "bool_": "bool"}

_CLASSES = {"dtype", "DType", "generic", "DataType", "VarType"}


class DType(str):
    """A name that also equals any library's dtype of that name."""

    def __eq__(self, other: object) -> bool:
        return str(self) == _name(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    @property
    def itemsize(self) -> int:
        return _TYPES[str(self)][1]

    @property
    def is_floating_point(self) -> bool:
        return "float" in self

    @property
    def triton_name(self) -> str:
        return _TYPES[str(self)][0]


def _name(dtype: Any) -> str:
    # The text of NumPy's dtypes shows their byte order.
    text = dtype.__name__ if isinstance(dtype, type) else dtype.name if hasattr(dtype, "byteorder") else str(dtype)
    name = text.rpartition(".")[2].lower()
    if name in ("i8", "u8", "u1"):
        raise TypeError(f"{dtype!r} means one dtype to NumPy and another to Triton; write a name such as 'int8'")
    name = _ALIASES.get(name, name)
    if name not in _TYPES and isinstance(dtype, str | type) and (numpy := sys.modules.get("numpy")):
        with contextlib.suppress(Exception):
            return str(numpy.dtype(dtype).name)
    return name


def is_dtype(value: Any) -> bool:
    """Whether it is a library's, or ours."""
    kinds = value.__mro__ if issubclass(type(value), type) else type(value).__mro__
    return any(it.__name__ in _CLASSES and is_library(it.__module__) for it in kinds)


def dtype_of(dtype: object) -> DType:
    if (name := _name(dtype)) not in _TYPES:
        raise TypeError(f"ops have no dtype {dtype}; they have {', '.join(_TYPES)}")
    return DType(name)
