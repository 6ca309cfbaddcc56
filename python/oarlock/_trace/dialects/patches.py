"""Replaces a framework's functions where it has no extension point, for as long as any thread is tracing."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..state import intercepting_trace

# An owner, the name of its function, and what to call instead: with the stock one first, and then the arguments.
Patch = tuple[Any, str, Callable[..., Any]]

_lock = threading.Lock()
# By owner and name: what was there, and how many blocks need it replaced.
_stock: dict[tuple[Any, str], tuple[Any, int]] = {}
_INHERITED = object()


@contextlib.contextmanager
def patched(patches: Iterable[Patch]) -> Iterator[None]:
    present = list(patches)
    with _lock:
        for owner, name, replacement in present:
            stock, users = _stock.get((owner, name), (vars(owner).get(name, _INHERITED), 0))
            if not users:
                setattr(owner, name, _diverted(owner, name, stock, replacement))
            _stock[owner, name] = stock, users + 1
    try:
        yield
    finally:
        with _lock:
            for owner, name, _ in present:
                stock, users = _stock.pop((owner, name))
                if users > 1:
                    _stock[owner, name] = stock, users - 1
                elif stock is _INHERITED:
                    delattr(owner, name)
                else:
                    setattr(owner, name, stock)


@functools.lru_cache(1024)
def _diverted(owner: Any, name: str, stock: Any, replacement: Callable[..., Any]) -> Any:
    """Other threads, and whatever keeps it after the trace, get the stock behaviour."""
    stock = inspect.getattr_static(owner, name) if stock is _INHERITED else stock

    def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return replacement(function, *args, **kwargs) if intercepting_trace() else function(*args, **kwargs)

    if isinstance(owner, type) and not inspect.isfunction(stock):
        return classmethod(lambda kind, /, *args, **kwargs: call(stock.__get__(None, kind), *args, **kwargs))
    return functools.wraps(stock)(lambda *args, **kwargs: call(stock, *args, **kwargs))
