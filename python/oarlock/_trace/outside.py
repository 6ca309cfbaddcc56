"""Finds what an op's function reads besides its arguments: globals, closures, attributes, items and settings."""

import collections
import contextvars
import functools
import gc
import inspect
import io
import os
import re
import time
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from triton.runtime.autotuner import Autotuner

from .. import TraceError
from .._active_target import TargetDriver
from .._frameworks import FRAMEWORKS, is_library, package_of
from . import randomness
from .shadow import (
    MISSING,
    Listener,
    Unknown,
    getter_of,
    has_type,
    is_cached_call,
    is_followed,
    is_plain,
    is_report,
    module_of,
    name_of,
    receiver_of,
)
from .state import current
from .watches import Watches, contents, is_same, make_watch

_COLLECTIONS = (list, set, dict, collections.deque, bytearray)
# Given the same arguments, their functions give the same results.
_PURE = {"builtins", "math", "operator", "_operator", "functools", "_functools", "itertools", "typing", "collections"}
_PURE |= {"oarlock", "triton"}
# Methods and functions that learn nothing of what a collection or an array holds.
_ADDING = {"append", "appendleft", "extend", "add", "update", "clear"}
_MEASURING = {"len", "size", "dim", "numel", "stride", "element_size", "empty_like", "zeros_like"}
_SETTINGS = re.compile(r"(is|are|get|in)_(?!.*(device_|available|compiled|_state))\w+|initial_seed")


class Outside(Listener):
    """An object is known to be from outside the op if a global, a closure or a default leads to it.

    Any other may have been made by this run. Only a second run tells, by meeting it again.
    """

    def __init__(self, body: Callable[..., Any], refuse: Callable[[TraceError], None]) -> None:
        self.watches: Watches = {}
        # Whether it called something that may answer differently another time.
        self.has_called_out = False
        self._refuse = refuse
        # By their ids: the objects that are from outside, and those that were read from any other.
        self._known: dict[int, Any] = {}
        self._possible: dict[int, Any] = {}
        self._cells: dict[str, list[CellType]] = collections.defaultdict(list)
        # The code whose cells are in `_cells`, or are made by this run.
        self._placed_code: set[CodeType] = set()
        # Attributes that were read of objects that the shadow did not know.
        self._loose_names: set[str] = set()
        self._storing_lines: set[str] = set()
        # By their owner's id and their name, the places that this run has set. A cell's owner is `None`.
        self._stored: dict[tuple[int, Any], Any] = {}
        # The keys of the watches that only serve to notice a draw.
        self._generators: set[tuple[Any, ...]] = set()
        self._body = body
        self._mark(body)

    def finish(self) -> None:
        for owner in list(self._known.values()) if self._loose_names else ():
            for name in self._loose_names & {*_fields(owner), *_fields(type(owner))} if _is_users(owner) else ():
                self.attribute(owner, name)
        self._watch_code(self._body)

    def needs_second_run(self) -> bool:
        return self.has_called_out or not all(self.is_known(it.owner) and it.holds() for it in self.watches.values())

    def lasting_watches(self, earlier: "Outside | None") -> Watches:
        """Those to check at each call. Raises if the function changes one of them every time that it runs."""
        lasting = {}
        for key, watch in self.watches.items():
            before = earlier.watches.get(key) if earlier else None
            if earlier is None or watch.holds():
                if (before or self.is_known(watch.owner)) and key not in self._generators:
                    lasting[key] = watch
            elif before is None or is_same(watch.value, before.value):
                continue  # It is this run's own, or a `with` block set it for a while.
            elif key in self._generators:
                raise TraceError(f"{watch.lines[0]}: {randomness.ADVICE}")
            # A count that only feeds itself reaches no plan.
            elif lines := [it for it in watch.lines if it not in self._storing_lines]:
                raise TraceError(
                    f"{lines[0]}: the op reads {watch.name} and changes it each time, but its function runs only when "
                    "it is traced; keep that outside the op, and pass the value as a parameter"
                )
        return lasting

    def cached_result(self, callee: Any, arguments: list[Any]) -> None:
        if callee not in current().spoilt_caches:
            self.watch(callee, "a cache", callee, *arguments)

    def enter(self) -> None:
        code = self.frame.f_code
        if code.co_freevars and code not in self._placed_code:
            # A frame does not tell its function. This is slow, but only a library's callback can get here.
            for function in gc.get_referrers(code):
                if type(function) is FunctionType:
                    self._mark(function)
        self._placed_code.update([code], (it for it in code.co_consts if type(it) is CodeType))

    def load_global(self, name: str) -> None:
        scope = self.frame.f_globals
        self._mark(scope)
        if not _is_library_module(scope[name]):
            self.watch(scope, f"`{name}`", dict.get, scope, name, MISSING)

    def load_free(self, name: str, value: Any) -> None:
        for cell in self._cells[name] if not _is_library_module(value) else ():
            if _cell_value(cell) is value:
                self.watch(cell, f"`{name}`", getattr, cell, "cell_contents")

    def attribute(self, owner: Any, name: str) -> None:
        if type(owner) is Unknown:
            self._loose_names.add(name)
        if name == "best_config" and has_type(owner, Autotuner):
            return
        if _is_inert(owner) or ((getter := getter_of(owner, name)) and is_followed(getter)):
            return
        if has_type(owner, (ModuleType, type)):
            self._mark(owner)
        value = getattr(owner, name, MISSING)
        is_librarys = _is_library_module(owner) or (has_type(owner, type) and is_library(owner.__module__))
        if (is_librarys and not is_plain(value)) or type(value) is TargetDriver:
            self._mark(value)
            return
        is_librarys_method = receiver_of(value) is owner and not is_followed(value)
        if not is_librarys_method and not self.watch(owner, f"`.{name}`", getattr, owner, name, MISSING):
            self._watch_whole(owner)

    def item(self, container: Any, key: Any) -> None:
        self._watch_whole(key)
        if _is_inert(container) or package_of(type(container).__module__) == "triton":
            return
        if not (self._is_seen(container) and is_plain(key) and self._watch_item(container, key)):
            self._watch_whole(container)

    def membership(self, key: Any, container: Any) -> None:
        if has_type(container, Mapping):
            self.item(container, key)
        else:
            self.comparison(key, container)

    def comparison(self, left: Any, right: Any) -> None:
        self._watch_whole((left, right))

    def truth(self, value: Any) -> None:
        if _is_array(value):
            self._watch_whole(value)
        elif has_type(value, _COLLECTIONS) and self._is_seen(value):
            self.watch(value, "a collection", bool, value)

    def use(self, instruction: str, operands: list[Any]) -> None:
        for operand in operands if instruction not in ("LOAD_SUPER_ATTR", "LIST_APPEND") else ():
            self._watch_whole(operand)

    def store(self, owner: Any, key: Any, value: Any) -> None:
        self._storing_lines.add(self.line)
        if is_plain(key):
            self._stored[id(owner), key] = owner

    def call(self, callee: Any, arguments: list[Any]) -> None:
        if is_followed(callee):
            return self._watch_code(callee)
        if is_report(callee) or any(callee is it for it in (isinstance, type, id, callable)):
            return
        name, receiver, package = name_of(callee), receiver_of(callee), package_of(module_of(callee))
        if is_cached_call(callee, arguments):
            return
        self.has_called_out |= package not in _PURE or callee is next or type(callee) is Unknown
        if callee is globals or callee is vars:
            for owner in [self.frame.f_globals] if callee is globals else arguments:
                self._note(owner if callee is globals else _fields(owner), callee is globals or self.is_known(owner))
        elif name in ("getattr", "hasattr") and has_type(arguments[0], (ModuleType, type)):
            # The shadow does not know which.
            if not is_library(arguments[0].__module__ if has_type(arguments[0], type) else arguments[0].__name__):
                self.watch_known(arguments[0], "an attribute", _members, arguments[0])
        elif name == "get" and has_type(receiver, Mapping):
            self.item(receiver, arguments[0])
        elif name in _MEASURING and (array := next(filter(_is_array, (receiver, *arguments)), None)) is not None:
            self.watch(array, "an array", _measures, array)
        elif not self._watch_setting(callee, name, package, arguments):
            self._watch_draw(callee, name, package, arguments)
            is_adding = name in _ADDING and has_type(receiver, _COLLECTIONS)
            self._watch_whole((None if is_adding else receiver, *arguments))

    def watch(self, owner: Any, name: str, read: Callable[..., Any], *arguments: Any) -> bool:
        """Watches `read(*arguments)`, if it can."""
        key = (id(owner), read, *(it if is_plain(it) else id(it) for it in arguments))
        if key not in self.watches:
            place = (id(None), name.strip("`")) if type(owner) is CellType else (id(owner), *key[3:4])
            if read is not _call and place in self._stored:
                return True
            if not (watch := make_watch(owner, name, read, *arguments)):
                return False
            self.watches[key] = watch
            self._note(watch.value, self.is_known(owner))
        self.watches[key].lines.append(self.line if hasattr(self, "frame") else "")
        return True

    def watch_known(self, owner: Any, name: str, read: Callable[..., Any], *arguments: Any) -> bool:
        self._mark(owner)
        return self.watch(owner, name, read, *arguments)

    def is_known(self, value: Any) -> bool:
        return id(value) in self._known

    def _is_seen(self, value: Any) -> bool:
        """Collections are so often a function's own that one which nothing led to is taken to be."""
        return self.is_known(value) or id(value) in self._possible or not has_type(value, _COLLECTIONS)

    def _mark(self, value: Any) -> None:
        self._note(value, True)

    def _note(self, value: Any, is_known: bool) -> None:
        """Also notes what the value holds that cannot be replaced."""
        noted = self._known if is_known else self._possible
        if id(value) in noted or is_plain(value):
            return
        noted[id(value)] = value
        if type(value) is FunctionType and is_known:
            self._placed_code.add(value.__code__)
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                self._cells[name].append(cell)
                self._mark(cell)
        for part in _fixed_parts(value):
            self._note(part, is_known)

    def _watch_code(self, function: Any) -> None:
        """Reloading a module in a notebook replaces its functions' code."""
        if type(function) is FunctionType and self.is_known(function):
            self.watch(function, "a function", getattr, function, "__code__")

    def _watch_item(self, container: Any, key: Any) -> bool:
        if has_type(container, dict):
            return self.watch(container, f"the item {key!r}", dict.get, container, key, MISSING)
        if is_followed(getattr(type(container), "__getitem__", len)):
            return True
        return not _is_array(container) and self.watch(container, f"the item {key!r}", _item, container, key)

    def _watch_setting(self, callee: Any, name: str, package: str, arguments: list[Any]) -> bool:
        """The calls by which libraries tell of their own state."""
        is_frameworks = package in ("torch", "paddle") or (package, name) == ("oarlock", "get_num_threads")
        if is_frameworks and name in ("is_grad_enabled", "is_inference_mode_enabled"):
            if name == "is_grad_enabled" and current().open_functions:
                return True
            self._refuse(
                TraceError(f"{self.line}: {name}() is not the caller's inside an op; pass it as a bool parameter")
            )
        if (
            callee is time.time
            or callee is time.time_ns
            or (name in ("now", "today") and has_type(receiver_of(callee), type))
        ):
            return self.watch_known(time, "the time", _second)
        paths = [receiver_of(callee)] if package == "pathlib" else arguments[:1]
        if name in ("exists", "isfile", "is_file", "read_text", "read_bytes", "load", "loadtxt") and paths:
            return has_type(paths[0], (str, Path)) and self.watch_known(os, "a file", _stamp, str(paths[0]))
        is_variable = callee is os.getenv or (has_type(receiver_of(callee), contextvars.ContextVar) and name == "get")
        is_setting = is_variable or (is_frameworks and _SETTINGS.fullmatch(name) and not _is_array(receiver_of(callee)))
        is_setting = bool(is_setting) and all(map(is_plain, arguments))
        return is_setting and self.watch_known(callee, name, _call, callee, *arguments)

    def _watch_draw(self, callee: Any, name: str, package: str, arguments: list[Any]) -> None:
        if randomness.is_unseeded(callee, name, package, arguments):
            self._refuse(TraceError(f"{self.line}: {randomness.ADVICE}"))
        for generator in randomness.generators_of(name, [receiver_of(callee), *arguments]):
            before = set(self.watches)
            self.watch(generator, "a generator", randomness.state_of, generator)
            self._generators |= self.watches.keys() - before

    def _watch_whole(self, value: Any, seen: set[int] | None = None) -> None:
        """For a value that something unfollowed may read any part of."""
        seen = set() if seen is None else seen
        if id(value) in seen or is_plain(value):
            return
        seen.add(id(value))
        parts: Any = ()
        if has_type(value, (tuple, frozenset)):
            parts = value
        elif has_type(value, _COLLECTIONS):
            parts = contents(value)
            if self._is_seen(value):
                self.watch(value, f"a {type(value).__name__}", contents, value)
        elif _is_array(value):
            self.watch(value, "an array", _elements, value)
        elif has_type(value, io.IOBase):
            if type(getattr(value, "name", None)) is str and getattr(value, "mode", "") in ("r", "rb"):
                self.watch_known(os, "a file", _stamp, value.name)
        elif hasattr(type(value), "__next__"):
            self.has_called_out |= self.is_known(value)
        elif not _is_inert(value) and _is_users(value) and not has_type(value, (ModuleType, type)):
            parts = [_fields(value)]
            self._note(parts[0], self.is_known(value))
        for part in parts:
            self._watch_whole(part, seen)


def _is_inert(value: Any) -> bool:
    """Whether it cannot change, or is ours."""
    kind = type(value)
    return is_plain(value) or issubclass(kind, (tuple, frozenset)) or package_of(kind.__module__) == "oarlock"


def _is_users(value: Any) -> bool:
    """Whether its fields may be the user's to set."""
    if has_type(value, ModuleType):
        return not _is_library_module(value)
    is_code = inspect.isroutine(value) or package_of(type(value).__module__) in ("triton", "oarlock", "logging")
    return not is_code and not randomness.is_generator(value) and bool(_fields(value))


def _is_library_module(value: Any) -> bool:
    return has_type(value, ModuleType) and is_library(value.__name__)


def _is_array(value: Any) -> bool:
    classes = type(value).__mro__
    return any(it.__name__ in ("ndarray", "Tensor") and package_of(it.__module__) in FRAMEWORKS for it in classes)


def _fields(value: Any) -> Any:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


def _fixed_parts(value: Any) -> list[Any]:
    if has_type(value, (tuple, frozenset)):
        return list(value)
    if type(value) is FunctionType:
        return [value.__defaults__, *(value.__kwdefaults__ or {}).values(), vars(value).get("__wrapped__")]
    if type(value) is MethodType:
        return [value.__self__, value.__func__]
    if has_type(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if has_type(value, weakref.ref):
        return [value()]
    if package_of(type(value).__module__) in ("oarlock", "triton", "functools") and not has_type(value, type):
        # An op's function, a cache's, and the callbacks of a tuner and its configs.
        fields, names = _fields(value), ("_function", "__wrapped__", "fn", "early_config_prune", "pre_hook")
        heuristics = fields["values"].values() if type(fields.get("values")) is dict else ()
        return [
            *map(fields.get, names),
            *heuristics,
            *(fields.get("constants") or {}).values(),
            *(fields.get("configs") or ()),
        ]
    return []


def _cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _item(container: Any, key: Any) -> Any:
    try:
        return container[key]
    except LookupError:
        return MISSING


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    result = function(*arguments)
    return contents(result) if type(result) in (dict, list) else result


def _members(owner: Any) -> tuple[Any, ...]:
    return tuple(value for scope in getattr(owner, "__mro__", [owner]) for value in vars(scope).values())


def _measures(array: Any) -> tuple[Any, ...]:
    return *array.shape, array.dtype


def _elements(array: Any) -> tuple[Any, ...]:
    return *_measures(array), array.tobytes() if hasattr(array, "tobytes") else repr(array.tolist())


def _second() -> int:
    return int(time.time())


def _stamp(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns
