"""Extension modules with CUDA code. They may be imported, as many libraries do at once, but cannot be given work."""

import functools
import struct
import sys
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from types import BuiltinFunctionType, ModuleType
from typing import Any

from .._frameworks import is_library, pytorch
from . import device


def _has_cuda_code(path: str) -> bool:
    """Looks for nvcc's section among the names of a 64-bit ELF file's sections."""
    with open(path, "rb") as file:
        table, entry_size, names_index = struct.unpack("<40xQ10xH2xH", file.read(64))
        file.seek(table + names_index * entry_size)
        start, size = struct.unpack("<24xQQ", file.read(40))
        file.seek(start)
        return b".nv_fatbin\0" in file.read(min(size, 1 << 20))


def _guarded(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if pytorch() and sys.modules[f"{__package__}.torch_placement"].any_on_device(args, kwargs):
            raise device.cannot_emulate(f"{name}, which belongs to a CUDA extension")
        return function(*args, **kwargs)

    return call


def guard() -> None:
    stock = ExtensionFileLoader.exec_module

    def exec_module(self: ExtensionFileLoader, module: ModuleType) -> None:
        stock(self, module)
        if not is_library(self.name) and _has_cuda_code(self.path):
            for name, value in list(vars(module).items()):
                if isinstance(value, BuiltinFunctionType):
                    setattr(module, name, _guarded(value, f"{self.name}.{name}"))

    ExtensionFileLoader.exec_module = exec_module  # type: ignore[method-assign]
