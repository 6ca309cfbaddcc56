"""Calls an op from inside the trace of another."""

import itertools
from typing import Any

from .. import TraceError
from .._op import Op
from . import run
from .copies import keep_apart
from .copy import copy
from .numbers import Number, as_float
from .tensor import Shape, TracedTensor, as_channels_last, channels_last_order


def call(op: Op, arguments: tuple[Any, ...]) -> list[Any]:
    if op._function is None:
        raise TraceError(f"{op.name} was loaded from a bundle, so it cannot be traced into another op")
    passed = list(arguments)
    for index, (parameter, value) in enumerate(zip(op._parameters, arguments, strict=True)):
        if isinstance(value, TracedTensor) and not parameter.strided:
            if not (parameter.channels_last and value.is_channels_last):
                passed[index] = _row_major(op, index, arguments, passed)
        elif parameter.kind == "float" and (type(value) is Number or isinstance(value, int)):
            passed[index] = as_float(value)
        elif parameter.kind == "ints" and value is not None:
            passed[index] = Shape(value)
    _keep_copies_apart(op, arguments, passed)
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
            result.trace.made_like.pop(results[index].place, None)
            taken.append(result.place)
    for index in op._mutated:
        given, used = arguments[index], passed[index]
        if given is not None and used.place != given.place:
            copy(given, used)
        results = [given if result is used else result for result in results]
    return results


def _row_major(op: Op, index: int, arguments: tuple[Any, ...], passed: list[Any]) -> Any:
    tensor, name = arguments[index], op._parameters[index].name
    # One tensor under two names stays one.
    for given, used in zip(arguments[:index], passed, strict=False):
        if given is tensor and used is not tensor:
            return used
    advice = f'name it in mutates=["{name}"] of {op.name}'
    return tensor.in_row_major(f"the call of {op.name}", lambda: True, advice)


def _keep_copies_apart(op: Op, arguments: tuple[Any, ...], passed: list[Any]) -> None:
    """As the runtime does for a call of its own."""
    for one, other in itertools.permutations((index for index in op._tensors if arguments[index] is not None), 2):
        is_written = one in op._mutated or other in op._mutated
        if is_written and passed[one] is not arguments[one] and passed[one] is not passed[other]:
            first, second = op._parameters[one].name, op._parameters[other].name
            problem = f"{first} and {second} of {op.name} share memory that it writes, so {first} cannot be copied"
            advice = "pass it row-major, pass a clone of one, or name it in strided=[...]"
            keep_apart(arguments[one], arguments[other], f"{problem}; {advice}")
