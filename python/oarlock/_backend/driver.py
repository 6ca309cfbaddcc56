"""The driver class that Triton loads and launches kernels through."""

import os
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

from .._frameworks import pytorch

_CPP_TYPES = {"i1": "int8_t", "u1": "uint8_t", "fp16": "double", "bf16": "double", "fp32": "double", "fp64": "double"}


class CpuDriver(DriverBase):
    def __init__(self) -> None:
        from . import loading, tuning

        super().__init__()
        self.utils = loading
        self.launcher_cls = loading.make_launcher
        self._oarlock_tuned_run = tuning.run

    @classmethod
    def is_active(cls) -> bool:
        """Triton refuses two active drivers, so this one yields to any other unless it was chosen."""
        from triton.backends import backends

        from .version import TRITON

        if TRITON >= (3, 7) and os.environ.get("TRITON_DEFAULT_BACKEND") == "cpu":
            return True
        return not any(backend.driver.is_active() for backend in backends.values() if backend.driver is not cls)

    def get_current_target(self) -> GPUTarget:
        from .. import _native

        # Host code sizes its blocks by the warp, and expects a GPU's.
        return GPUTarget("cpu", _native.selected_level(), 32)

    def get_current_device(self) -> str:
        # Triton keeps each kernel's binaries by device, so 0 would share them with the first GPU.
        return "cpu"

    def set_current_device(self, device: object) -> None:
        pass

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return torch.device("cpu") if (torch := pytorch()) else "cpu"

    def map_python_to_cpp_type(self, ty: str) -> str:
        if ty.startswith("*"):
            return "void*"
        return _CPP_TYPES.get(ty) or f"{'uint' if ty.startswith('u') else 'int'}{ty[1:]}_t"

    def get_benchmarker(self) -> Any:
        from .timing import measure

        return measure

    def get_device_interface(self) -> Any:
        from . import timing

        return timing

    def get_empty_cache_for_benchmark(self) -> Any:
        from .timing import eviction_buffer

        return eviction_buffer()

    def clear_cache(self, cache: Any) -> None:
        from .timing import evict

        evict(cache)
