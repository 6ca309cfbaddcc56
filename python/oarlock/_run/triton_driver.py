"""Triton's driver for the emulated device: the program sees CUDA, and Triton compiles and launches for the CPU."""

import dataclasses
import types
from collections.abc import Callable
from typing import Any

from triton.backends.compiler import GPUTarget

from .._backend.driver import CpuDriver
from .._frameworks import pytorch
from . import device


class EmulatedDriver(CpuDriver):
    def __init__(self) -> None:
        super().__init__()
        self._make_launcher = self.launcher_cls
        self.launcher_cls = self._launcher

    def get_current_target(self) -> GPUTarget:
        if device.TARGET == "cpu" or device.calling_package() in ("triton", "oarlock"):
            return super().get_current_target()
        return GPUTarget("cuda", device.ARCH, 32)

    def get_current_device(self) -> Any:
        return 0

    def get_device_capability(self, index: object = None) -> tuple[int, int]:
        return divmod(device.ARCH, 10)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        return torch.cuda if (torch := pytorch()) else super().get_device_interface()

    def _launcher(self, source: Any, metadata: Any) -> Callable[..., None]:
        if metadata.target.backend != "cpu":
            raise device.cannot_emulate(f"{metadata.name}, which was compiled for {metadata.target.backend}")
        launcher = self._make_launcher(source, metadata)
        if not (torch := pytorch()):
            return launcher

        def launch(*args: object) -> None:
            # The launcher must see where the tensors really are.
            with torch._C.DisableTorchFunction():
                launcher(*args)

        return launch


class _CublasLt:
    """Triton's tutorials and tests take their reference from it. It is given `b` transposed."""

    def __init__(self, workspace: object) -> None:
        pass

    def matmul(self, a: Any, b: Any, out: Any) -> None:
        out.copy_(a.float() @ b.float().T)

    def gemm(self, a: Any, b: Any, c: Any, out: Any, alpha: float, beta: float) -> None:
        out.copy_(alpha * (a.float() @ b.float().T) + beta * c.float())

    def __getattr__(self, name: str) -> Any:
        raise device.cannot_emulate(f"cuBLAS's {name}")


def patch(triton: Any) -> None:
    backends = triton.backends.backends
    backends["cpu"] = dataclasses.replace(backends["cpu"], driver=EmulatedDriver)
    # The default too, since tests reset the active driver to it, and there may be a real GPU.
    triton.runtime.driver._default = EmulatedDriver()
    triton.runtime.driver.reset_active()
    triton._C.libtriton.nvidia.cublas = types.SimpleNamespace(CublasLt=_CublasLt)

    def do_bench_cudagraph(fn: Any, rep: int = 20, *args: Any, **kwargs: Any) -> Any:
        return triton.testing.do_bench(fn, 0, rep, *args, **kwargs)

    triton.testing.do_bench_cudagraph = do_bench_cudagraph
