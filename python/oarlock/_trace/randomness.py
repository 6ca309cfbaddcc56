"""Notices a random draw in a trace, whose plan would repeat it at every call."""

import contextlib
import ctypes
import pickle
import random
import sys
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def warning_of_draws(op_name: str) -> Iterator[None]:
    """It is no error, since the draw may have been another thread's."""
    before = _states()
    yield
    if drawn := [name for name, state in _states().items() if state != before.get(name, state)]:
        warnings.warn(
            f"{op_name} drew from the generator of {drawn[0]} while it was traced, and every call will reuse that "
            "draw; pass a seed as an int parameter instead",
            stacklevel=2,
        )


def _states() -> dict[str, object]:
    states: dict[str, object] = {"random": random.getstate()}
    if get_state := getattr(sys.modules.get("numpy.random"), "get_state", None):
        states["numpy"] = pickle.dumps(get_state(legacy=False))
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        # An operator on the tensor would be seen by whatever PyTorch is tracing.
        state = generator.get_state()
        states["torch"] = ctypes.string_at(state.data_ptr(), state.numel())
    if get_generator := getattr(sys.modules.get("paddle.base.core"), "default_cpu_generator", None):
        states["paddle"] = pickle.dumps(get_generator().get_state())
    return states
