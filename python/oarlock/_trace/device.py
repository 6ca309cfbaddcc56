"""`oarlock.device()`: what an op's function may know of the device that it is traced for."""

from typing import Any, NamedTuple

import triton

from .. import _targets
from .._run.device import IS_EMULATED
from .expr import PROCESSORS, SHARED_MEMORY
from .numbers import symbol
from .state import Trace, active


class TracedDevice:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @property
    def kind(self) -> str:
        """`"cpu"`, `"cuda"` or `"hip"`."""
        self._trace.note_question("kind")
        return _targets.kind_of(self._trace.target)

    @property
    def arch(self) -> Any:
        """A compute capability such as `90`, an AMD processor such as `"gfx942"`, or a CPU level such as `"avx2"`."""
        self._trace.note_question("kind", "arch")
        return _targets.arch_of(self._trace.target)

    @property
    def processors(self) -> Any:
        """A GPU's multiprocessors, or the CPU's threads. Like a size, it is known only when the op runs."""
        self._trace.note_question()
        return symbol(PROCESSORS, self._trace.values[PROCESSORS], self._trace)

    @property
    def shared_memory(self) -> Any:
        """The most bytes that one program may use. It too is known only when the op runs."""
        self._trace.note_question()
        return symbol(SHARED_MEMORY, self._trace.values[SHARED_MEMORY], self._trace)


def seems_gpu(trace: Trace) -> bool:
    """To a framework's function. Under `oarlock run`, the CPU does."""
    return IS_EMULATED or TracedDevice(trace).kind != "cpu"


class _ActiveDevice(NamedTuple):
    kind: str
    arch: Any
    processors: int
    shared_memory: int


def device() -> TracedDevice | _ActiveDevice:
    """The device that the op runs on: its `kind`, `arch`, `processors` and `shared_memory`.

    Outside an op, it is the one that Triton launches on.
    """
    if trace := active.get():
        return TracedDevice(trace)
    driver = triton.runtime.driver.active
    target, figures = driver.get_current_target(), driver.utils.get_device_properties(driver.get_current_device())
    return _ActiveDevice(target.backend, target.arch, figures["multiprocessor_count"], figures["max_shared_mem"])
