"""What a traced tensor pretends to be: PyTorch's, Paddle's, or Oarlock's own, which is of no framework."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..._frameworks import is_built_in, pytorch
from ..dialect_choice import key_of
from ..state import Trace
from . import einops_backend
from .own import Dialect
from .patches import patched


@functools.cache
def named(name: str) -> Dialect:
    dialect: Dialect = importlib.import_module(f".{name}", __name__).DIALECT
    return dialect


def imported() -> list[Dialect]:
    return [named(name) for name, module in (("torch", pytorch()), ("paddle", sys.modules.get("paddle"))) if module]


@contextlib.contextmanager
def intercepting() -> Iterator[None]:
    """Within the block, other libraries' functions are traced."""
    with patched(einops_backend.patches()), contextlib.ExitStack() as stack:
        for dialect in imported():
            stack.enter_context(dialect.intercepting())
        yield


@contextlib.contextmanager
def speaking(trace: Trace, body: Callable[..., Any] | None) -> Iterator[None]:
    """While an op's function runs. Oarlock's own ops never change their dialect."""
    body = None if is_built_in(body) else body
    former = trace.speaker, trace.dialect
    trace.speaker, trace.dialect = body, named(trace.choices.dialects.get(key_of(body), "own"))
    try:
        yield
    finally:
        trace.speaker, trace.dialect = former
