"""Runs an op's function once, on symbols that stand for its arguments."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import triton
from triton import knobs
from triton.runtime import _allocation

from .. import TraceError
from .._active_target import TargetDriver
from .._backend.hooks import diverted_launches
from .._dtypes import dtype_of
from .._frameworks import is_built_in
from .._signature import Parameter, Spec
from .._targets import Device
from . import blame, dialects, launches, numbers
from .autograd import Gradient
from .copies import check_copies, written_arguments
from .device import TracedDevice
from .dialect_choice import is_foreign, reconsider
from .dtypes import reflected_comparisons
from .expr import PROCESSORS, SHARED_MEMORY, Expr, make
from .following import place_of, trace_closely
from .results import Recorder, call, has_views
from .state import Choices, Place, Restart, Trace, active
from .tensor import Shape, TracedTensor, as_channels_last, channels_last_order, row_major


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[Parameter, ...]
    body: Callable[..., Any]
    device: Device
    # Whether its results are gradients, one for each tensor of another op.
    is_backward: bool = False
    skips_launches: bool = False

    def variables(self, arguments: Sequence[Any]) -> dict[Expr, Any]:
        """What a trace takes as symbols. Tensors are given as `Spec`s."""
        values: dict[Expr, Any] = {PROCESSORS: self.device.processors, SHARED_MEMORY: self.device.shared_bytes}
        for index, (parameter, value) in enumerate(zip(self.parameters, arguments, strict=True)):
            if value is None:
                continue
            if parameter.kind == "tensor":
                values |= {make("size", index, axis): size for axis, size in enumerate(value.shape)}
                has_strides = parameter.strided or parameter.mutated
                strides = value.element_strides or row_major([size if size >= 0 else 2 for size in value.shape])
                values |= {make("stride", index, axis): step for axis, step in enumerate(strides) if has_strides}
                values[make("misalignment", index)] = value.misalignment if _is_kept(parameter, value) else 0
            elif parameter.kind == "ints":
                values |= {make("item", index, place): item for place, item in enumerate(value)}
            elif parameter.kind in ("int", "float"):
                values[make("attribute" if parameter.kind == "int" else "float_attribute", index)] = value
        return values

    def trace(self, arguments: Sequence[Any], values: dict[Expr, Any]) -> Trace:
        """`values` has every variable. An exception ends up in the trace, whose conditions then say what led to it."""
        if knobs.runtime.interpret:
            raise TraceError("ops cannot run under TRITON_INTERPRET; OARLOCK_CHECK=1 checks their kernels instead")
        new = functools.partial(
            Trace,
            self.name,
            self.device.target,
            Choices(),
            dialects.named("own"),
            values=values,
            skips_launches=self.skips_launches,
        )
        if not is_built_in(self.body):
            return trace_closely(new, functools.partial(self._run, arguments), self.body)
        self._run(arguments, trace := new())
        return trace

    def _run(self, arguments: Sequence[Any], trace: Trace) -> None:
        token, frameworks = active.set(trace), dialects.imported()
        try:
            with contextlib.suppress(Restart):
                try:
                    self._record(arguments, trace)
                except Exception as error:
                    trace.error = blame.explain(error)
                # The function may have imported its framework only now.
                trace.is_stale |= bool(trace.error) and frameworks != dialects.imported()
                if isinstance(trace.error, TraceError):
                    with dialects.speaking(trace, self.body):
                        reconsider(trace)
        finally:
            active.reset(token)
            for cache in trace.spoilt_caches:
                cache.cache_clear()

    def _record(self, arguments: Sequence[Any], trace: Trace) -> None:
        device, is_gradient = TracedDevice(trace), isinstance(self.body, Gradient)
        on_question = functools.partial(trace.note_question, "kind", "arch")
        driver = TargetDriver(trace.target, lambda: (device.processors, device.shared_memory), on_question)
        with diverted_launches(lambda: launches if active.get() else None), driver.active():
            with dialects.speaking(trace, self.body), trace.cleanup as cleanup:
                pairs = enumerate(zip(self.parameters, arguments, strict=True))
                symbols = [_symbol(trace, index, *pair, is_gradient) for index, pair in pairs]
                passed = [it.clone() if index in trace.choices.cloned else it for index, it in enumerate(symbols)]
                cleanup.enter_context(reflected_comparisons())
                # The runtime brings its own scratch memory, and the function's allocator may hold traced tensors.
                cleanup.callback(triton.set_allocator, _allocation._allocator.get())
                cleanup.enter_context(dialects.intercepting() if trace.speaker else contextlib.nullcontext())
                with trace.follower.active() if trace.follower else contextlib.nullcontext():
                    returned = call(self.parameters, self.body, passed)
                if has_views(returned) and is_foreign(self.body):
                    reconsider(trace)
                dialect = "own" if self.is_backward else trace.dialect.name
            if self.is_backward:
                returned = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
                returned = returned[0] if len(returned) == 1 and returned[0] is not None else returned
            mutated = [index for index, parameter in enumerate(self.parameters) if parameter.mutated]
            Recorder(trace, symbols, mutated, f"{self.name}{place_of(self.body)}", dialect).record(returned)
        trace.guard_caught_failures()
        # A `backward` often writes its gradients over what it is given.
        if is_gradient and (written := written_arguments(trace) - trace.choices.cloned):
            trace.choices.cloned |= written
            trace.restart()
        if trace.follower and trace.copies and not trace.skips_launches:
            check_copies(trace, symbols)


def _symbol(trace: Trace, index: int, parameter: Parameter, value: Any, is_writable: bool) -> Any:
    def symbol(op: str, *place: int) -> Any:
        return numbers.symbol(variable := make(op, index, *place), trace.values[variable], trace)

    if value is None:
        trace.accepts.append("none")
        return None
    if parameter.kind in ("bool", "str"):
        trace.accepts.append({parameter.kind: value})
        return value
    if parameter.kind == "ints":
        trace.accepts.append({"ints": len(value)})
        items = [symbol("item", place) for place in range(len(value))]
        return trace.dialect.shape(items) if trace.dialect.name == "paddle" else Shape(items)
    if parameter.kind != "tensor":
        trace.accepts.append(parameter.kind)
        return symbol("attribute" if parameter.kind == "int" else "float_attribute")
    axes, dtype, is_plain = range(len(value.shape)), dtype_of(value.dtype), not parameter.strided
    if index in trace.choices.strided and not (value.is_channels_last or parameter.strided):
        is_plain = False
        if not _is_kept(parameter, value):
            trace.values[make("misalignment", index)] = value.misalignment
    trace.accepts.append({"channels_last" if value.is_channels_last else "tensor": [dtype, len(axes)]})
    shape = Shape(symbol("size", axis) for axis in (channels_last_order(len(axes)) if value.is_channels_last else axes))
    strides = row_major(shape) if is_plain else Shape(symbol("stride", axis) for axis in axes)
    place = Place("argument", index)
    tensor = TracedTensor(trace, place, dtype, shape, strides, 0, is_plain, is_plain, parameter.mutated or is_writable)
    trace.wholes[place] = tensor
    return as_channels_last(tensor) if value.is_channels_last else tensor


def _is_kept(parameter: Parameter, value: Spec) -> bool:
    """Whether kernels get the tensor itself, and not the runtime's row-major copy."""
    axes = zip(value.shape, value.element_strides or row_major(value.shape), row_major(value.shape), strict=True)
    is_row_major = 0 in value.shape or all(size == 1 or stride == wanted for size, stride, wanted in axes)
    is_aligned = 0 in value.shape or value.misalignment % dtype_of(value.dtype).itemsize == 0
    return parameter.strided or value.is_channels_last or (is_row_major and is_aligned)
