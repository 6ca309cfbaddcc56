"""Calls an op from inside the trace of another."""

from typing import Any

from .. import TraceError
from .._op import Op
from .numbers import Number, as_float
from .run import Function
from .tensor import Shape, TracedTensor


def call(op: Op, arguments: tuple[Any, ...]) -> list[Any]:
    if op._function is None:
        raise TraceError(f"{op.name} was loaded from a bundle, so it cannot be traced into another op")
    passed = list(arguments)
    for index, (parameter, value) in enumerate(zip(op._parameters, arguments, strict=True)):
        if isinstance(value, TracedTensor) and not parameter.strided:
            passed[index] = value.contiguous()
        elif parameter.kind == "float" and (type(value) is Number or isinstance(value, int)):
            passed[index] = as_float(value)
        elif parameter.kind == "ints" and value is not None:
            passed[index] = Shape(value)
    results = Function(op.name, op._parameters, op._function).call(passed)
    written = [passed[index] for index in op._mutated]
    # As from a call of its own, each other result is row-major and shares no memory.
    taken = [value.place for value in passed if isinstance(value, TracedTensor)]
    for index, result in enumerate(results):
        if result is not None and not any(result is tensor for tensor in written):
            if result.place in taken or not result.is_row_major:
                results[index] = result.clone()
            taken.append(result.place)
    for index in op._mutated:
        given, used = arguments[index], passed[index]
        if given is not None and used.place != given.place:
            from .copy import copy

            copy(given, used)
        results = [given if result is used else result for result in results]
    return results
