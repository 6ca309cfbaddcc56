"""`oarlock run`: one CUDA device, emulated on the CPU, for programs that were written for a GPU."""

import importlib
from collections.abc import Callable
from types import ModuleType

from .._profile import frameworks
from . import extensions

# For each module, those of ours that patch it once it is imported. So a program loads only what it would have.
_PATCHES = {
    "paddle": ("paddle_device",),
    "torch": ("torch_tensors", "torch_cuda", "torch_library"),
    "torch.utils.cpp_extension": ("builders",),
    "triton": ("triton_driver",),
}


def _patcher(names: tuple[str, ...]) -> Callable[[ModuleType], None]:
    def patch(module: ModuleType) -> None:
        # Paddle's compat mode puts a proxy for itself under PyTorch's name.
        for name in names if type(module) is ModuleType else ():
            importlib.import_module(f".{name}", __name__).patch(module)

    return patch


def emulate() -> None:
    """Runs as a process starts, before any framework is imported."""
    frameworks.after_import({module: _patcher(names) for module, names in _PATCHES.items()})
    frameworks.supply(lambda: importlib.import_module("oarlock.nvtx"))
    extensions.guard()
