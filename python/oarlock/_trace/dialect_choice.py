"""Chooses the dialect of an op's function.

It is first run in Oarlock's. Where that cannot answer it, it is run again in that of the framework which it names.
"""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from .. import TraceError
from .._frameworks import is_library, package_of

if TYPE_CHECKING:
    from .state import Trace

_FRAMEWORKS = {"torch": "PyTorch", "paddle": "Paddle"}


def key_of(body: Any) -> object:
    """What a choice is kept under. An inner op may be made anew in each run."""
    function = body and inspect.unwrap(body)
    return getattr(function, "__code__", type(function))


def choose(trace: "Trace", name: str) -> None:
    """The function has used something of that framework."""
    if trace.dialect.name == "own" and trace.speaker:
        trace.choices.dialects[key_of(trace.speaker)] = name
        trace.restart()
    if trace.dialect.name != name:
        raise TraceError(f"an op's tensors are of one framework, and here they are not {_FRAMEWORKS[name]}'s")


def reconsider(trace: "Trace") -> None:
    """Returns only if the function has a framework's dialect already, or nothing says which it was written for."""
    if trace.dialect.name == "own" and trace.speaker and (name := _guess(trace.speaker)):
        choose(trace, name)


def is_foreign(body: Callable[..., Any]) -> bool:
    """Whether neither it nor its module names anything of Oarlock's, so that it was not written for that dialect."""
    function = inspect.unwrap(body)
    if not hasattr(function, "__globals__") or is_library(function.__module__):
        return False
    return "oarlock" not in (*map(framework_of, list(function.__globals__.values())), *_names(function.__code__))


def framework_of(value: Any) -> str | None:
    """Whose module, class, function or object it is. Paddle's proxy for PyTorch counts as Paddle."""
    if issubclass(type(value), ModuleType):
        package = package_of(value.__name__) if type(value) is ModuleType else package_of(type(value).__module__)
    else:
        is_named = issubclass(type(value), type) or inspect.isroutine(value)
        package = package_of(getattr(value, "__module__", None) if is_named else type(value).__module__)
    return package if package in (*_FRAMEWORKS, "oarlock") else None


def _guess(body: Callable[..., Any]) -> str | None:
    """What the running code names comes before what its modules import."""
    scopes = []
    for frame, _ in traceback.walk_stack(sys._getframe()):
        # Above these lies the caller of the op.
        if frame.f_globals.get("__name__") in ("oarlock._trace.results", "oarlock._trace.run"):
            break
        if not is_library(frame.f_globals.get("__name__")):
            scopes.append((frame.f_code, frame.f_globals | frame.f_locals))
    function = inspect.unwrap(body)
    if hasattr(function, "__code__") and not is_library(function.__module__):
        scopes.append((function.__code__, function.__globals__))
    used = [_frameworks(scope.get(name) for name in _names(code)) for code, scope in scopes]
    hints = " ".join(map(str, getattr(function, "__annotations__", {}).values()))
    evidence = [*used, {name for name in _FRAMEWORKS if f"{name}." in hints}]
    if not any("oarlock" in it for it in used):
        evidence += [_frameworks(scope.values()) for _, scope in scopes]
    found = next((it for names in evidence if len(it := names - {"oarlock"}) == 1), {None})
    return found.pop()


def _frameworks(values: Iterable[Any]) -> set[Any]:
    """Only modules count for Oarlock, since its tensors are in every scope."""
    found = ((framework_of(it), issubclass(type(it), ModuleType)) for it in values)
    return {name for name, is_module in found if name in _FRAMEWORKS or (name and is_module)}


def _names(code: CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
