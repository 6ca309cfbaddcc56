"""Makes Triton report a target that need not be this machine's, on one thread."""

import contextlib
import contextvars
import dataclasses
import importlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from . import TraceError, _targets
from ._backend import hooks
from ._run.device import IS_EMULATED


def triton_target(target: str) -> GPUTarget:
    return GPUTarget(_targets.kind_of(target), _targets.arch_of(target), _targets.warp_size(target))


@dataclasses.dataclass
class TargetDriver:
    """Stands in for Triton's active driver. It answers questions, and runs nothing."""

    target: str
    # Gives the processor count and the shared memory. A kernel's code cannot depend on them.
    figures: Callable[[], tuple[Any, Any]] | None = None
    # Called whenever an answer may differ for another target.
    on_question: Callable[[], None] = lambda: None
    was_asked: bool = False

    def get_current_target(self) -> GPUTarget:
        self.was_asked = True
        self.on_question()
        return triton_target(self.target)

    def get_current_device(self) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        self.on_question()
        torch = importlib.import_module("torch")
        return torch.device("cuda", 0) if IS_EMULATED or _targets.kind_of(self.target) != "cpu" else torch.device("cpu")

    @property
    def utils(self) -> "TargetDriver":
        return self

    def get_device_properties(self, device: object = None) -> dict[str, Any]:
        if self.figures is None:
            raise TraceError("a kernel cannot ask for its device's properties; pass them from oarlock.device()")
        self.on_question()
        processors, shared_memory = self.figures()
        return {
            "multiprocessor_count": processors,
            "max_shared_mem": shared_memory,
            "max_num_regs": 1 << 10 if _targets.kind_of(self.target) == "cpu" else 1 << 16,
            "warpSize": _targets.warp_size(self.target),
        }

    def unload_module(self, module: object) -> None:
        """The garbage collector may free any kernel of the real driver's in the middle of a trace."""
        contextvars.Context().run(lambda: driver.active.utils.unload_module(module))

    def __getattr__(self, name: str) -> NoReturn:
        raise TraceError(f"an op cannot use {name} of Triton's driver, since it may be built with no device")

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = hooks.replaceable_driver().set(self)
        try:
            yield
        finally:
            hooks.replaceable_driver().reset(token)
