"""Finds the user's line for what went wrong in a trace."""

import re
import traceback
from collections.abc import Iterable
from types import FrameType

from .. import TraceError
from .numbers import plain_text

_FRAMEWORKS = ("numpy.", "paddle.", "torch.")
_LIBRARIES = ("oarlock._", "triton.", *_FRAMEWORKS)
# As native functions name what they were given.
_STAND_INS = re.compile(r"\b(TracedTensor|_DType|_Device)\b(?!\.)")


def _is_in(frame: FrameType, packages: tuple[str, ...]) -> bool:
    return f"{frame.f_globals.get('__name__')}.".startswith(packages)


def user_line(innermost_first: Iterable[tuple[FrameType, int]]) -> str:
    lines = (f"{frame.f_code.co_filename}:{line}" for frame, line in innermost_first if not _is_in(frame, _LIBRARIES))
    return next(lines, "unknown location")


def explain(error: Exception) -> Exception:
    """The op's own exceptions pass through. One that comes of tracing it becomes a `TraceError`."""
    error.args = tuple(plain_text(item) if isinstance(item, str) else item for item in error.args)
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    if any(_is_in(frame, _FRAMEWORKS) for frame, _ in frames) or _STAND_INS.search(str(error)):
        problem = (
            "a framework's function cannot be traced; allocate with oarlock.empty, zeros, empty_like or zeros_like, "
            "and compute in a kernel"
        )
    elif isinstance(error, TraceError):
        problem = str(error)
    elif "numbers.Number" in str(error) or "'Number'" in str(error):
        problem = "this cannot take a symbolic number; int() or float() gives its value, and a variant for each"
    else:
        return error
    blamed = TraceError(f"{user_line(frames)}: {problem}")
    blamed.__cause__ = error
    return blamed
