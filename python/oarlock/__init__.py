"""Runs unmodified Triton kernels on the CPU, and makes operators of them. Triton finds the backend by itself."""

# `import triton` imports this module, so all else is loaded only on use.

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._allocation import empty, empty_like, require, zeros, zeros_like
    from ._export import export
    from ._load import load
    from ._op import op
    from ._profile.block import profile
    from ._trace.device import device
    from ._trace.numbers import maximum, minimum

__all__ = [
    "BundleError",
    "CompileError",
    "EmulationError",
    "KernelError",
    "TraceError",
    "device",
    "empty",
    "empty_like",
    "export",
    "get_num_threads",
    "load",
    "maximum",
    "minimum",
    "op",
    "profile",
    "require",
    "set_num_threads",
    "zeros",
    "zeros_like",
]

_HOMES = {"export": "_export", "load": "_load", "op": "_op", "profile": "_profile.block"}
_HOMES |= dict.fromkeys(["empty", "empty_like", "require", "zeros", "zeros_like"], "_allocation")
_HOMES |= {"device": "_trace.device", "maximum": "_trace.numbers", "minimum": "_trace.numbers"}
_SUBMODULES = ("nvtx", "ops", "paddle", "torch")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f".{name}", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module 'oarlock' has no attribute {name!r}")
        return globals().setdefault(name, getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


class BundleError(RuntimeError):
    """A file is damaged, of a newer format, or no bundle."""


class TraceError(RuntimeError):
    """An op's function does something that cannot be traced."""


class CompileError(RuntimeError):
    """A kernel uses something that cannot be compiled for the CPU."""


class EmulationError(RuntimeError):
    """A program under `oarlock run` uses something that needs a real GPU."""


class KernelError(RuntimeError):
    """A running kernel failed, and its launch was stopped."""


def get_num_threads() -> int:
    """Returns how many threads a launch may use."""
    from . import _native

    return _native.num_threads()


def set_num_threads(threads: int) -> None:
    """Sets how many threads later launches may use, overriding `OARLOCK_NUM_THREADS`."""
    from . import _native

    _native.set_num_threads(threads)
