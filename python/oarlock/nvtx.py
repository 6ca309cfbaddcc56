"""Ranges for profilers, with the calls of `torch.cuda.nvtx`. They need no GPU, and no profiler to be listening."""

from . import _native
from ._range import Range, is_being_compiled

__all__ = ["install", "mark", "range", "range_end", "range_pop", "range_push", "range_start"]


def range_push(msg: str) -> int:
    """Begins a range inside this thread's current one. Returns its depth, from 0."""
    return 0 if is_being_compiled() else _native.range_push(msg)


def range_pop() -> int:
    """Ends this thread's innermost range. Returns its depth, or -1 if there is none."""
    return 0 if is_being_compiled() else _native.range_pop()


def range_start(msg: str) -> int:
    """Begins a range that need not nest, and that any thread may end. Returns its id."""
    return 0 if is_being_compiled() else _native.range_start(msg)


def range_end(range_id: int) -> None:
    """Ends the range that `range_start` returned this id for."""
    if not is_being_compiled():
        _native.range_end(range_id)


def mark(msg: str) -> None:
    """Notes an instant."""
    if not is_being_compiled():
        _native.mark(msg)


def range(msg: str, *args: object, **kwargs: object) -> Range:
    """A range around a `with` block or a decorated function. Any further arguments go to `msg.format`.

    One that spans an `await` or a `yield` is made as by `range_start`, since other code runs on its thread meanwhile.
    """
    if not isinstance(msg, str):
        raise TypeError(f'a range needs a name, as in @nvtx.range("load"), not a {type(msg).__name__}')
    return Range(msg, args, kwargs)


def install() -> None:
    """Supplies the NVTX calls that this build of Paddle or PyTorch lacks, now or when it is imported."""
    from ._profile import frameworks

    frameworks.supply(lambda: _native)
