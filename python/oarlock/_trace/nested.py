"""Calls an op from inside the trace of another."""

import itertools
from typing import Any

from .. import TraceError
from .._op import Op
from . import dialects, results
from .copies import keep_apart
from .functions.copying import clone, in_row_major
from .numbers import Number, as_float
from .small_kernels import copy
from .state import Trace, current
from .tensor import Shape, TracedTensor, as_channels_last, channels_last_order


def call(op: Op, arguments: tuple[Any, ...]) -> list[Any]:
    """The one item is all that the op returns."""
    trace = current()
    with dialects.speaking(trace, None):
        returned = _call(trace, op, arguments)
    op._native.take_nesting()  # That of an earlier call.
    return [returned]


def _call(trace: Trace, op: Op, arguments: tuple[Any, ...]) -> Any:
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
    with dialects.speaking(trace, op._function):
        returned = results.call(op._parameters, op._function, passed)
        may_alias = trace.dialect.name != "own"
    written = [passed[index] for index in op._mutated]
    tensors = [value for value in passed if isinstance(value, TracedTensor)]
    keeps_formats, taken = any(it.is_channels_last for it in tensors), [it.location for it in tensors]

    def own(result: TracedTensor) -> TracedTensor:
        """As from a call of its own, it is dense and shares no memory."""
        if any(result is tensor for tensor in written):
            return next(given for given, used in zip(arguments, passed, strict=True) if used is result)  # type: ignore[no-any-return]
        if may_alias and result.is_whole and any(result.location == it.location for it in tensors):
            return result
        if keeps_formats and result.order == (order := channels_last_order(result.ndim)):
            result = as_channels_last(result.permuted(order))
        is_shared = result.location in taken
        taken.append(result.location)
        if is_shared or not (result.is_row_major or result.is_channels_last):
            result = clone(result)
        trace.made_like.pop(result.location, None)
        return result

    returned = results.map_tensors(own, returned)
    for index in op._mutated:
        given, used = arguments[index], passed[index]
        if given is not None and used.location != given.location:
            copy(given, used)
    return returned


def _row_major(op: Op, index: int, arguments: tuple[Any, ...], passed: list[Any]) -> Any:
    tensor, name = arguments[index], op._parameters[index].name
    # One tensor under two names stays one.
    for given, used in zip(arguments[:index], passed, strict=False):
        if given is tensor and used is not tensor:
            return used
    advice = f'name it in mutates=["{name}"] of {op.name}'
    return in_row_major(tensor, f"the call of {op.name}", lambda: True, advice)


def _keep_copies_apart(op: Op, arguments: tuple[Any, ...], passed: list[Any]) -> None:
    """As the runtime does for a call of its own."""
    for one, other in itertools.permutations((index for index in op._tensors if arguments[index] is not None), 2):
        is_written = one in op._mutated or other in op._mutated
        if is_written and passed[one] is not arguments[one] and passed[one] is not passed[other]:
            first, second = op._parameters[one].name, op._parameters[other].name
            problem = f"{first} and {second} of {op.name} share memory that it writes, so {first} cannot be copied"
            advice = "pass it row-major, pass a clone of one, or name it in strided=[...]"
            keep_apart(arguments[one], arguments[other], f"{problem}; {advice}")
