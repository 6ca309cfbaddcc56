"""The globals and closure variables that a kernel's code is compiled from. Triton would keep their first values."""

import dis
import functools
from types import CodeType, ModuleType
from typing import Any

import triton.language as tl
from triton.runtime.jit import JITCallable

from .._dtypes import is_dtype
from .._frameworks import is_library
from .outside import Outside
from .shadow import MISSING, is_plain


def watch_globals(kernel: Any, outside: Outside, seen: set[int] | None = None) -> list[str]:
    """Watches those of a kernel and of all that it calls. Returns the text of their values."""
    seen = set() if seen is None else seen
    if id(kernel) in seen or is_library(kernel.fn.__module__):
        return []
    seen.add(id(kernel))
    function, texts = kernel.fn, []
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for first, *attributes in _dotted_names(function.__code__):
        owner, name = (cells[first], "cell_contents") if first in cells else (function.__globals__, first)
        value = _watched(outside, owner, name)
        for name in attributes:
            if value is not MISSING and not _is_librarys(value):
                value = _watched(outside, value, name)
        if isinstance(value, tl.constexpr):
            texts.append(f"{first} {_watched(outside, value, 'value')!r}")
            value = value.value
        elif is_plain(value) or is_dtype(value):
            texts.append(f"{first} {value!r}")
        if isinstance(value, JITCallable) and not is_library(value.fn.__module__):
            texts += [value.src, *watch_globals(value, outside, seen)]
    return texts


def _watched(outside: Outside, owner: Any, name: str) -> Any:
    read = dict.get if type(owner) is dict else getattr
    value = read(owner, name, MISSING)
    if value is not MISSING and not (isinstance(value, ModuleType) and _is_librarys(value)):
        outside.watch_known(owner, f"`{name}`", read, owner, name, MISSING)
    return value


def _is_librarys(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return is_library(value.__name__)
    return isinstance(value, tl.constexpr | tl.dtype | JITCallable)


@functools.lru_cache(256)
def _dotted_names(code: CodeType) -> list[tuple[str, ...]]:
    path: list[str] = []
    names = set()
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and path:
            path.append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            names.add(tuple(path))
            path = [instruction.argval] * (instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names.update(_dotted_names(constant))
    return sorted(names - {()})
