"""The outside values that an op's plans were made from, and the check at each call that they are as they were."""

import collections
import dataclasses
import functools
import itertools
import operator
import struct
import threading
from collections.abc import Callable
from types import BuiltinMethodType, MethodType
from typing import Any

from .. import _native

# Plans for this many sets of values are found again when the values come back, as `training` does.
_REMEMBERED_STATES = 64


@dataclasses.dataclass(eq=False)
class Watch:
    """`read()` gave `value`. It looks into `owner`, which is kept so that no other object takes its id."""

    owner: Any
    read: functools.partial[Any]
    value: Any
    # What it is, and the lines that read it, for errors.
    name: str
    lines: list[str] = dataclasses.field(default_factory=list)

    def holds(self) -> bool:
        try:
            return is_same(self.read(), self.value)
        except Exception:
            return False


# By their owner's id and what they read of it.
Watches = dict[tuple[Any, ...], Watch]


def is_same(new: Any, old: Any) -> bool:
    """Whether no code could tell them apart. A mutable object is only ever the same as itself."""
    if new is old or (kind := type(new)) is not type(old):
        return new is old
    if kind is float:
        return struct.pack("d", new) == struct.pack("d", old)
    if issubclass(kind, tuple):
        return len(new) == len(old) and (all(map(operator.is_, new, old)) or all(map(is_same, new, old)))
    is_value = kind in (int, str, bytes, MethodType, BuiltinMethodType) or kind.__name__ in ("device", "dtype")
    return (is_value or (kind.__module__ == "numpy" and not kind.__name__.endswith("array"))) and bool(new == old)


def contents(collection: Any) -> tuple[Any, ...]:
    return (*collection, *dict.values(collection)) if isinstance(collection, dict) else tuple(collection)


def never_holding() -> Watches:
    """For a plan that must serve one call only."""
    return {(): Watch(None, functools.partial(object), None, "")}


class _State:
    def __init__(self, number: int) -> None:
        self.number = number
        self.watches: Watches = {}
        self.checks = _native.Checks(number, [], is_same, contents)


class States:
    """Numbers the sets of values that one op has been traced with. The runtime asks for `current` at each call."""

    def __init__(self) -> None:
        self._numbers = map(_State, itertools.count())
        self._current = next(self._numbers)
        # The current state's, which native code reads.
        self.checks = self._current.checks
        # The latest first.
        self._former: collections.deque[_State] = collections.deque(maxlen=_REMEMBERED_STATES)
        self._lock = threading.RLock()

    def current(self) -> int:
        checks = self.checks
        return checks.state if checks.hold() else self._find().number

    def add(self, watches: Watches) -> int:
        """Returns the state of a plan that was made from these values."""
        with self._lock:
            state = self._find()
            shared = watches.keys() & state.watches.keys()
            # Another thread may have changed one since it was read.
            if not all(is_same(watches[key].value, state.watches[key].value) for key in shared):
                state = self._enter(next(self._numbers))
            state.watches |= watches
            reads = [(it.read.func, it.read.args, it.value) for it in state.watches.values()]
            self.checks = state.checks = _native.Checks(state.number, reads, is_same, contents)
            return state.number

    def _find(self) -> _State:
        with self._lock:
            known = (self._current, *self._former)
            state = next((it for it in known if all(map(Watch.holds, it.watches.values()))), None)
            return self._enter(state or next(self._numbers))

    def _enter(self, state: _State) -> _State:
        if state in self._former:
            self._former.remove(state)
        if state is not self._current:
            self._former.appendleft(self._current)
        self._current, self.checks = state, state.checks
        return state


def make_watch(owner: Any, name: str, read: Callable[..., Any], *arguments: Any) -> Watch | None:
    """`None` if reading it fails, or gives a new object each time."""
    reader = functools.partial(read, *arguments)
    try:
        watch = Watch(owner, reader, reader(), name)
    except Exception:
        return None
    return watch if watch.holds() else None
