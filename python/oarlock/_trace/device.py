"""`oarlock.device()`: what an op's function may know of the device that it is traced for."""

from typing import Any

from .. import _targets
from .expr import PROCESSORS, SHARED_MEMORY
from .numbers import symbol
from .state import Trace, current


class TracedDevice:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @property
    def kind(self) -> str:
        """`"cpu"`, `"cuda"` or `"hip"`."""
        self._trace.asked.add("kind")
        return _targets.kind_of(self._trace.target)

    @property
    def arch(self) -> Any:
        """A compute capability such as `90`, an AMD processor such as `"gfx942"`, or a CPU level such as `"avx2"`."""
        self._trace.asked.update(("kind", "arch"))
        return _targets.arch_of(self._trace.target)

    @property
    def processors(self) -> Any:
        """A GPU's multiprocessors, or the CPU's threads. Like a size, it is known only when the op runs."""
        return symbol(PROCESSORS, self._trace.values[PROCESSORS], self._trace)

    @property
    def shared_memory(self) -> Any:
        """The most bytes that one program may use. It too is known only when the op runs."""
        return symbol(SHARED_MEMORY, self._trace.values[SHARED_MEMORY], self._trace)


def device() -> TracedDevice:
    """The device that the op runs on: its `kind`, `arch`, `processors` and `shared_memory`."""
    return TracedDevice(current("oarlock.device"))
