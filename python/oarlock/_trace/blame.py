"""Finds the user's line for what went wrong in a trace."""

import itertools
import re
import sys
import traceback
from collections.abc import Iterable
from types import FrameType

from .. import TraceError
from .._frameworks import is_library
from .numbers import plain_text
from .state import LayoutError, active

_FRAMEWORKS = ("numpy.", "paddle.", "torch.")
_LIBRARIES = ("oarlock._", "triton.", *_FRAMEWORKS)
# As native functions name what they were given.
_STAND_INS = re.compile(r"\b(TracedTensor|TracedDType|_Device|_Size)\b(?!\.)")
_NUMBER = re.compile(r"numbers\.Number|'Number'")


class _MissingAttribute(TraceError, AttributeError):
    pass


def _is_in(frame: FrameType, packages: tuple[str, ...]) -> bool:
    return f"{frame.f_globals.get('__name__')}.".startswith(packages)


def user_line(innermost_first: Iterable[tuple[FrameType, int]]) -> str:
    lines = (f"{frame.f_code.co_filename}:{line}" for frame, line in innermost_first if not _is_in(frame, _LIBRARIES))
    return next(lines, "unknown location")


def present_line() -> str:
    return user_line(traceback.walk_stack(sys._getframe()))


def missing_attribute(name: object, problem: str) -> TraceError:
    """For `__getattr__` to raise. `hasattr` would swallow it, and so answer wrongly for the real thing."""
    # Libraries probe for their protocols, some of them from native code.
    is_probe = str(name).startswith("__") or is_library(sys._getframe(2).f_globals.get("__name__"))
    if (trace := active.get()) and not is_probe:
        trace.refuse(TraceError(f"{present_line()}: {problem}"))
    return _MissingAttribute(problem)


def is_caused_by_tracing(error: Exception) -> bool:
    if isinstance(error, OverflowError):
        return "64 bits" in str(error)
    return isinstance(error, TraceError) or bool(_STAND_INS.search(str(error)) or _NUMBER.search(str(error)))


def explain(error: Exception) -> Exception:
    """The op's own exceptions pass through. One that comes of tracing it becomes a `TraceError`."""
    error.args = tuple(plain_text(item) if isinstance(item, str) else item for item in error.args)
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    # A framework's decorator may lie between two of the user's frames.
    inner = itertools.takewhile(lambda frame: is_library(frame.f_globals.get("__name__")), (it for it, _ in frames))
    raiser = next(
        (it for it in inner if _is_in(it, (*_FRAMEWORKS, "oarlock._trace.functions.", "oarlock._trace.tensor."))), None
    )
    if isinstance(error, TraceError):
        problem = str(error)
    elif (raiser and _is_in(raiser, _FRAMEWORKS)) or _STAND_INS.search(str(error)):
        problem = "a framework's function cannot be traced here; compute it in a kernel, or outside the op"
    elif _NUMBER.search(str(error)):
        problem = "this cannot take a symbolic number; int() or float() gives its value, and a variant for each"
    else:
        return error
    blamed = (LayoutError if isinstance(error, LayoutError) else TraceError)(f"{user_line(frames)}: {problem}")
    blamed.__cause__ = error
    return blamed
