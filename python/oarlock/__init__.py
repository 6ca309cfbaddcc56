"""Runs unmodified Triton kernels on the CPU. Triton finds the backend by itself; import this only for settings."""

# `import triton` imports this module, so the native one is loaded only on use.

__all__ = ["CompileError", "KernelError", "get_num_threads", "set_num_threads"]


class CompileError(RuntimeError):
    """A kernel uses something that cannot be compiled for the CPU."""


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
