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
    for index, (parameter, value) in enumerate(zip(op.parameters, arguments, strict=True)):
        if isinstance(value, TracedTensor) and not parameter.strided:
            passed[index] = value.contiguous()
        elif parameter.kind == "float" and (type(value) is Number or isinstance(value, int)):
            passed[index] = as_float(value)
        elif parameter.kind == "ints" and value is not None:
            passed[index] = Shape(value)
    results = Function(op.name, op.parameters, op._function).call(passed)
    for index in op._mutated:
        given, used = arguments[index], passed[index]
        if given is not None and used.place != given.place:
            from .copy import copy

            copy(given, used)
        results = [given if result is used else result for result in results]
    return results
