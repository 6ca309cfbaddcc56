"""A digest of the user's code behind an op, which is the same in every process and every release."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .._op import Op

# Their text changes between releases, but not their meaning.
_LIBRARIES = {"oarlock", "triton", "torch", "paddle", "numpy", *sys.stdlib_module_names}


def digest(op: Op) -> str:
    """It covers the functions, kernels and constants that the op's function can reach by name."""
    return hashlib.sha256("\0".join(_parts(op, {})).encode(errors="replace")).hexdigest()[:8]


def _parts(value: Any, seen: dict[int, object]) -> Iterator[str]:
    if value is None or isinstance(value, int | float | str):
        yield repr(value)
    elif id(value) not in seen:
        seen[id(value)] = value
        if isinstance(value, Op) and value._bundle:
            yield hashlib.sha256(value._bundle).hexdigest()
        elif isinstance(value, FunctionType) and not _is_library(value.__module__):
            yield _source(value)
        for item in _reached(value):
            yield from _parts(item, seen)


def _reached(value: Any) -> list[Any]:
    """Lists and dicts are left out, since they tend to hold a process's state."""
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, Op):
        return [value._function, value._backward]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, FunctionType):
        return [] if _is_library(value.__module__) else _named_by(value)
    if isinstance(value, type):
        return [] if _is_library(value.__module__) else [*filter(callable, vars(value).values()), *value.__bases__]
    # Triton's kernels, tuners and constexprs, and `functools.cache`.
    fields = getattr(value, "__dict__", {}) if _is_library(type(value).__module__) else {}
    return [fields[name] for name in ("fn", "value", "__wrapped__") if name in fields]


def _named_by(function: FunctionType) -> list[Any]:
    names = sorted(set(_names(function.__code__)))
    scope = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            scope[name] = cell.cell_contents
        except ValueError:  # It has not been assigned yet.
            continue
    modules = [vars(it) for it in scope.values() if isinstance(it, ModuleType) and not _is_library(it.__name__)]
    members = [module[name] for module in modules for name in names if name in module]
    return [*scope.values(), *members, function.__defaults__, *(function.__kwdefaults__ or {}).values()]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _source(function: FunctionType) -> str:
    try:
        return inspect.getsource(function)
    except OSError:
        code = function.__code__
        return repr((code.co_code, [it for it in code.co_consts if isinstance(it, int | float | str)]))


def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES
