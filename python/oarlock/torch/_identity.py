"""A digest of the user's code behind an op, which is the same in every process and every release."""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from .._frameworks import is_library
from .._op import Op


def digest(op: Op) -> str:
    """It covers the functions, kernels and constants that the op's function can reach by name, and the settings
    that tell it from other ops of the same code. A library's text changes between releases, but not its meaning.
    """
    return hashlib.sha256("\0".join(_parts(op, {})).encode(errors="replace")).hexdigest()[:8]


def _parts(value: Any, seen: dict[int, object]) -> Iterator[str]:
    if value is None or isinstance(value, int | float | str):
        yield repr(value)
    elif id(value) not in seen:
        seen[id(value)] = value
        if isinstance(value, Op) and value._bundle:
            yield value._checksum
        elif isinstance(value, FunctionType) and not is_library(value.__module__):
            yield _source(value)
        for item in _reached(value):
            yield from _parts(item, seen)


def _reached(value: Any) -> list[Any]:
    """Global lists, dicts and objects are left out: they hold a process's state, and all ops share them."""
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, Op):
        return [value._function, value._backward, *_settings([value._function], set())]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, FunctionType):
        return [] if is_library(value.__module__) else _named_by(value)
    if isinstance(value, type):
        return [] if is_library(value.__module__) else [*filter(callable, vars(value).values()), *value.__bases__]
    # Triton's kernels, tuners and constexprs, and `functools.cache`.
    fields = getattr(value, "__dict__", {}) if is_library(type(value).__module__) else {}
    return [fields[name] for name in ("fn", "value", "__wrapped__") if name in fields]


def _settings(values: Iterable[Any], seen: set[int], is_held: bool = False) -> Iterator[Any]:
    """What is in the collections and objects that a function is bound to, or closes over."""
    for value in values:
        if value is None or isinstance(value, int | float | str):
            yield from [value] * is_held
        elif id(value) not in seen:
            seen.add(id(value))
            yield from [value] * (is_held and callable(value))
            if isinstance(value, FunctionType):
                bound = [*_closure(value).values(), value.__defaults__] * (not is_library(value.__module__))
                yield from _settings(bound, seen)
            elif isinstance(value, functools.partial):
                yield from _settings([value.func, *value.args, *value.keywords.values()], seen, is_held)
            elif isinstance(value, MethodType):
                yield from _settings([value.__func__, value.__self__], seen, True)
            elif isinstance(value, tuple | list | dict):
                items = [*value, *value.values()] if isinstance(value, dict) else value
                yield from _settings(items, seen, is_held or not isinstance(value, tuple))
            elif isinstance(value, SimpleNamespace) or not is_library(type(value).__module__):
                yield type(value)
                yield from _settings([getattr(value, "__dict__", None)], seen)


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has not been assigned yet.
            values[name] = cell.cell_contents
    return values


def _named_by(function: FunctionType) -> list[Any]:
    names = sorted(set(_names(function.__code__)))
    scope = {name: function.__globals__[name] for name in names if name in function.__globals__}
    scope |= _closure(function)
    modules = [vars(it) for it in scope.values() if isinstance(it, ModuleType) and not is_library(it.__name__)]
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
