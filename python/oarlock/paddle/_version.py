"""Refuses a Paddle that is too old, before anything else is asked of it, and hides a habit of older ones."""

import contextlib
import ctypes
from collections.abc import Iterator

import paddle

# A build from source may call itself 0.0.0.
if paddle.__version__.startswith(("1.", "2.")):
    raise ImportError(f"Oarlock's ops need Paddle 3.0 or later, and this is {paddle.__version__}; upgrade Paddle")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Whenever an operator is registered, Paddle before 3.3 logs warnings for each earlier one."""
    if not paddle.__version__.startswith(("3.0.", "3.1.", "3.2.")):
        yield
        return
    level = ctypes.c_int.in_dll(ctypes.CDLL(paddle.base.libpaddle.__file__), "_ZN3fLI17FLAGS_minloglevelE")
    before, level.value = level.value, max(level.value, 2)  # glog's level of errors.
    try:
        yield
    finally:
        level.value = before
