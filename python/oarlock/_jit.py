"""What the runtime asks of Python for an op that is not exported: a plan for new arguments, and a kernel's code."""

import hashlib
import json
import warnings
import weakref
from pathlib import Path
from typing import Any

from triton import knobs
from triton.compiler.errors import CompilationError

from . import _builds, _native
from ._backend.version import build_id
from ._export.explore import first_variant, results_vary
from ._gpu import strided_copy
from ._kernel import Assumptions, Build, KernelSource
from ._op import Op
from ._signature import Spec
from ._targets import Device
from ._trace.autograd import Gradient
from ._trace.plan import plan_of
from ._trace.run import Function
from ._trace.watches import States

_MANY_VARIANTS = 200


def tuning_file(name: str) -> Path | None:
    folder = Path(knobs.cache.dir).absolute() / "oarlock-tuning"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder / f"{name[:100]}-{hashlib.sha256(build_id().encode()).hexdigest()[:16]}.tuning"


class Jit:
    """`crates/python/src/source.rs` calls these methods."""

    def __init__(self, op: Op) -> None:
        assert op._function
        self._name, self._parameters, self._body, states = op.name, op._parameters, op._function, op._states
        # The op owns this, through native code that hides the cycle.
        self._op = weakref.ref(op)
        self._kernels: dict[str, KernelSource] = {strided_copy.NAME: strided_copy.KERNEL}
        self._results_vary: dict[str, bool] = {}
        self._variants = 0
        self._states = states or States()
        self.states = states

    def trace(self, arguments: list[Any], device: tuple[str, int, int]) -> str:
        with _native.Span("compile", f"the plan of {self._name}"):
            trace = first_variant(self._function(device), arguments)
        self._kernels |= trace.kernels
        if trace.has_function and (op := self._op()):
            op._derive_backward(len(trace.results))
        self._variants += 1
        if self._variants == _MANY_VARIANTS:
            warnings.warn(
                f"{self._name} has been traced {_MANY_VARIANTS} times, and each variant slows its calls; "
                "it may give a changing number to int(), float(), len(), math or a tl.constexpr, or read one from "
                "outside that should be a parameter",
                stacklevel=2,
            )
        return json.dumps(plan_of(trace, [device[0]]) | {"state": self._states.add(trace.watches)})

    def results_vary(self, arguments: list[Any], device: tuple[str, int, int]) -> bool:
        if isinstance(self._body, Gradient):  # Each has the shape of its argument.
            return False
        key = repr((list(map(_unsearched, arguments)), device, self._states.current()))
        if key not in self._results_vary:
            self._results_vary[key] = results_vary(self._function(device), arguments)
        return self._results_vary[key]

    def build(self, kernel: str, target: str, facts: tuple[int, int, bool, bool], watch: str) -> Build:
        source, assumes = self._kernels[kernel], Assumptions(*facts)
        try:
            return _builds.prepare(source, target, assumes, watch)()
        except CompilationError:
            # A 1 that is compiled in has none of a tensor's methods. A bundle would use its general build too.
            if not assumes.ones:
                raise
        return _builds.prepare(source, target, assumes._replace(ones=0), watch)()

    def is_unusable(self, error: BaseException) -> bool:
        return _builds.is_unusable(error)

    def _function(self, device: tuple[str, int, int]) -> Function:
        is_backward = bool((op := self._op()) and op._is_backward)
        return Function(self._name, self._parameters, self._body, Device(*device), is_backward)


def _unsearched(argument: Any) -> object:
    """All but its sizes and integers."""
    if isinstance(argument, Spec):
        return len(argument.shape), argument.dtype, argument.is_channels_last
    return len(argument) if isinstance(argument, list) else int if type(argument) is int else argument
