"""Calls an op from inside the trace of another."""

from typing import Any

from .. import TraceError
from .._op import Op
from . import run
from .numbers import Number, as_float
from .tensor import Shape, TracedTensor, as_channels_last, channels_last_order


def call(op: Op, arguments: tuple[Any, ...]) -> list[Any]:
    if op._function is None:
        raise TraceError(f"{op.name} was loaded from a bundle, so it cannot be traced into another op")
    passed = list(arguments)
    for index, (parameter, value) in enumerate(zip(op._parameters, arguments, strict=True)):
        if isinstance(value, TracedTensor) and not parameter.strided:
            passed[index] = value if parameter.channels_last and value.is_channels_last else value.contiguous()
        elif parameter.kind == "float" and (type(value) is Number or isinstance(value, int)):
            passed[index] = as_float(value)
        elif parameter.kind == "ints" and value is not None:
            passed[index] = Shape(value)
    results = run.call(op.name, op._parameters, op._function, passed)
    written = [passed[index] for index in op._mutated]
    # As from a call of its own, each other result is dense and shares no memory.
    keeps_formats = any(isinstance(value, TracedTensor) and value.is_channels_last for value in passed)
    taken = [value.place for value in passed if isinstance(value, TracedTensor)]
    for index, result in enumerate(results):
        if result is not None and not any(result is tensor for tensor in written):
            if keeps_formats and result.order == (order := channels_last_order(result.ndim)):
                result = results[index] = as_channels_last(result.permute(order))
            if result.place in taken or not (result.is_row_major or result.is_channels_last):
                results[index] = result.clone()
            taken.append(result.place)
    for index in op._mutated:
        given, used = arguments[index], passed[index]
        if given is not None and used.place != given.place:
            from .copy import copy

            copy(given, used)
        results = [given if result is used else result for result in results]
    return results
