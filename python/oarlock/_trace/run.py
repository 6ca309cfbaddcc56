"""Runs an op's function once, on symbols that stand for its arguments."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from triton import knobs

from .. import TraceError
from .._active_target import TargetDriver
from .._backend.hooks import diverted_launches
from .._dtypes import dtype_of
from .._frameworks import is_built_in
from .._signature import Parameter, Spec
from .._targets import Device
from . import blame, launches, numbers
from .copies import check_copies
from .device import TracedDevice
from .dtypes import reflected_comparisons
from .expr import DEVICE_FIGURES, PROCESSORS, SHARED_MEMORY, Expr, make, variables
from .following import place_of, trace_closely
from .numbers import expr_of
from .shadow import Follower
from .state import Place, Trace, active
from .tensor import Shape, TracedTensor, as_channels_last, channels_last_order, row_major


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[Parameter, ...]
    body: Callable[..., Any]
    device: Device
    skips_launches: bool = False

    def variables(self, arguments: Sequence[Any]) -> dict[Expr, Any]:
        """What a trace takes as symbols. Tensors are given as `Spec`s."""
        values: dict[Expr, Any] = {PROCESSORS: self.device.processors, SHARED_MEMORY: self.device.shared_bytes}
        for index, (parameter, value) in enumerate(zip(self.parameters, arguments, strict=True)):
            if value is None:
                continue
            if parameter.kind == "tensor":
                values |= {make("size", index, axis): size for axis, size in enumerate(value.shape)}
                strides = value.element_strides or row_major([size if size >= 0 else 2 for size in value.shape])
                values |= {make("stride", index, axis): step for axis, step in enumerate(strides) if parameter.strided}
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
        new = functools.partial(Trace, self.name, self.device.target, values=values, skips_launches=self.skips_launches)
        if not is_built_in(self.body):
            return trace_closely(new, functools.partial(self._run, arguments), self.body)
        self._run(arguments, trace := new(), None)
        return trace

    def _run(self, arguments: Sequence[Any], trace: Trace, follower: Follower | None) -> None:
        device = TracedDevice(trace)
        driver = TargetDriver(trace.target, lambda: (device.processors, device.shared_memory))
        token = active.set(trace)
        try:
            symbols = [
                _symbol(trace, index, *pair) for index, pair in enumerate(zip(self.parameters, arguments, strict=True))
            ]
            with diverted_launches(lambda: launches.record if active.get() else None), driver.active():
                with reflected_comparisons(), follower.active() if follower else contextlib.nullcontext():
                    results = call(self.name, self.parameters, self.body, symbols)
                _record_results(trace, symbols, results)
        except Exception as error:
            trace.error = blame.explain(error)
        else:
            trace.guard_caught_failures()
            try:
                if follower and trace.copies and not trace.skips_launches:
                    check_copies(trace, symbols)
            except TraceError as error:
                trace.error = error
        finally:
            active.reset(token)
        trace.asked.update(("kind", "arch") if driver.was_asked else ())


def call(name: str, parameters: Sequence[Parameter], body: Callable[..., Any], arguments: Sequence[Any]) -> list[Any]:
    pairs = list(zip(parameters, arguments, strict=True))
    positional = [value for parameter, value in pairs if not parameter.keyword_only]
    results = body(*positional, **{parameter.name: value for parameter, value in pairs if parameter.keyword_only})
    items = [] if results is None else list(results) if isinstance(results, tuple | list) else [results]
    for item in items:
        if item is not None and not (isinstance(item, TracedTensor) and item.trace is active.get()):
            raise TraceError(
                f"{name}{place_of(body)} returns a {item.__class__.__name__}, but an op returns only its own tensors "
                "and None"
            )
    return items


def _symbol(trace: Trace, index: int, parameter: Parameter, value: Any) -> Any:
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
        return Shape(symbol("item", place) for place in range(len(value)))
    if parameter.kind != "tensor":
        trace.accepts.append(parameter.kind)
        return symbol("attribute" if parameter.kind == "int" else "float_attribute")
    axes, dtype, is_plain = range(len(value.shape)), dtype_of(value.dtype), not parameter.strided
    trace.accepts.append({"channels_last" if value.is_channels_last else "tensor": [dtype, len(axes)]})
    shape = Shape(symbol("size", axis) for axis in (channels_last_order(len(axes)) if value.is_channels_last else axes))
    strides = row_major(shape) if is_plain else Shape(symbol("stride", axis) for axis in axes)
    place = Place("argument", index)
    tensor = TracedTensor(trace, place, dtype, shape, strides, 0, is_plain, is_plain, parameter.mutated)
    return as_channels_last(tensor) if value.is_channels_last else tensor


def _is_kept(parameter: Parameter, value: Spec) -> bool:
    """Whether kernels get the tensor itself, and not the runtime's row-major copy."""
    axes = zip(value.shape, value.element_strides or row_major(value.shape), row_major(value.shape), strict=True)
    is_row_major = 0 in value.shape or all(size == 1 or stride == wanted for size, stride, wanted in axes)
    is_aligned = 0 in value.shape or value.misalignment % dtype_of(value.dtype).itemsize == 0
    return parameter.strided or value.is_channels_last or (is_row_major and is_aligned)


def _record_results(trace: Trace, arguments: list[Any], items: list[Any]) -> None:
    """Frameworks want results that share no memory, so whatever is not all of a buffer of its own is copied."""
    keeps_formats = any(isinstance(it, TracedTensor) and it.is_channels_last for it in arguments)
    for item in items:
        if item is None:
            trace.results.append(None)
            continue
        shape = tuple(map(expr_of, item.shape))
        is_in_place = item.is_writable and any(item is argument for argument in arguments)
        is_taken = any(result and result[0] == item.place for result in trace.results)
        if any(it in DEVICE_FIGURES for it in variables(*shape)):
            raise TraceError("the shape of a result cannot depend on the device, since a graph fixes it for all")
        if not is_in_place:
            is_dense = item.is_whole or (keeps_formats and item.order == channels_last_order(item.ndim))
            if item.place.kind == "argument" or not is_dense or is_taken:
                item = item.clone()
            trace.channels_last += [len(trace.results)] * (not item.is_whole)
        trace.results.append((item.place, shape))
