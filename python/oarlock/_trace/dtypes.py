"""The dtype of a traced tensor, which equals every library's of its name from either side of `==`."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

import triton.language as tl

from .. import TraceError
from .._dtypes import DType
from .blame import missing_attribute


class TracedDType(DType):
    def __hash__(self) -> NoReturn:
        raise TraceError(
            "a dtype equals every library's of its name, so no dict or set could find it; "
            "compare it with == or `in (...)`, or look up str(dtype)"
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise missing_attribute(
            name, f"a dtype in an op has no `{name}`; it has itemsize, is_floating_point and str(dtype)"
        )


_interned = functools.cache(TracedDType)


def traced_dtype(dtype: DType) -> DType:
    """One object for each name, so that `x.dtype is y.dtype` holds as it does outside."""
    return _interned(str(dtype))


_lock = threading.Lock()
_open_blocks = 0
_stock: dict[tuple[type, str], Any] = {}


@contextlib.contextmanager
def reflected_comparisons() -> Iterator[None]:
    """Triton's and Paddle's dtypes call a stranger unequal without asking it. Within the block, they ask ours."""
    global _open_blocks
    kinds = [tl.dtype]
    if core := sys.modules.get("paddle.base.core"):
        kinds += [core.DataType, core.VarDesc.VarType]
    with _lock:
        _open_blocks += 1
        for kind, name in ((kind, name) for kind in kinds for name in ("__eq__", "__ne__") if name in vars(kind)):
            if (kind, name) not in _stock:
                _stock[kind, name] = vars(kind)[name]
                setattr(kind, name, _yielding(getattr(kind, name)))
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            while _stock and not _open_blocks:
                (kind, name), method = _stock.popitem()
                setattr(kind, name, method)


def _yielding(compare: Any) -> Any:
    return lambda self, other: NotImplemented if type(other) is TracedDType else compare(self, other)
