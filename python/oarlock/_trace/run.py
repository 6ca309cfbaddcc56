"""Runs an op's function once, on symbols that stand for its arguments."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from triton import knobs

from .. import TraceError
from .._backend.hooks import diverted_launches
from .._dtypes import dtype_of
from .._signature import Parameter
from . import blame, launches
from .expr import Expr, make
from .numbers import Number, expr_of
from .randomness import warning_of_draws
from .state import Place, Trace, active
from .tensor import Shape, TracedTensor, row_major


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[Parameter, ...]
    body: Callable[..., Any]
    skips_launches: bool = False

    def variables(self, arguments: Sequence[Any]) -> dict[Expr, Any]:
        """What a trace takes as symbols. Tensors are given as `Spec`s."""
        values: dict[Expr, Any] = {}
        for index, (parameter, value) in enumerate(zip(self.parameters, arguments, strict=True)):
            if value is None:
                continue
            if parameter.kind == "tensor":
                values |= {make("size", index, axis): size for axis, size in enumerate(value.shape)}
                strides = value.element_strides or row_major([size if size >= 0 else 2 for size in value.shape])
                values |= {make("stride", index, axis): step for axis, step in enumerate(strides) if parameter.strided}
            elif parameter.kind == "ints":
                values |= {make("item", index, place): item for place, item in enumerate(value)}
            elif parameter.kind in ("int", "float"):
                values[make("attribute" if parameter.kind == "int" else "float_attribute", index)] = value
        return values

    def trace(self, arguments: Sequence[Any], values: dict[Expr, Any]) -> Trace:
        """`values` has every variable. An exception ends up in the trace, whose conditions then say what led to it."""
        if knobs.runtime.interpret:
            raise TraceError("ops cannot run under TRITON_INTERPRET; OARLOCK_CHECK=1 checks their kernels instead")
        trace = Trace(self.name, values=values, skips_launches=self.skips_launches)
        token = active.set(trace)
        try:
            symbols = [
                _symbol(trace, index, *pair) for index, pair in enumerate(zip(self.parameters, arguments, strict=True))
            ]
            with diverted_launches(lambda: launches.record if active.get() else None), warning_of_draws(self.name):
                _record_results(trace, symbols, self.call(symbols))
        except Exception as error:
            trace.error = blame.explain(error)
        finally:
            active.reset(token)
        return trace

    def call(self, arguments: Sequence[Any]) -> list[Any]:
        pairs = list(zip(self.parameters, arguments, strict=True))
        positional = [value for parameter, value in pairs if not parameter.keyword_only]
        results = self.body(
            *positional, **{parameter.name: value for parameter, value in pairs if parameter.keyword_only}
        )
        items = [] if results is None else list(results) if isinstance(results, tuple | list) else [results]
        for item in items:
            if item is not None and not (isinstance(item, TracedTensor) and item.trace is active.get()):
                place = getattr(self.body, "__code__", None)
                raise TraceError(
                    f"{self.name}{f' ({place.co_filename}:{place.co_firstlineno})' if place else ''} returns a "
                    f"{item.__class__.__name__}, but an op returns only its own tensors and None"
                )
        return items


def _symbol(trace: Trace, index: int, parameter: Parameter, value: Any) -> Any:
    def symbol(op: str, *place: int) -> Number:
        return Number(variable := make(op, index, *place), trace.values[variable], trace)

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
    trace.accepts.append({"tensor": [dtype, len(axes)]})
    shape = Shape(symbol("size", axis) for axis in axes)
    strides = row_major(shape) if is_plain else Shape(symbol("stride", axis) for axis in axes)
    return TracedTensor(
        trace, Place("argument", index), dtype, shape, strides, 0, is_plain, is_plain, parameter.mutated
    )


def _record_results(trace: Trace, arguments: list[Any], items: list[Any]) -> None:
    """Frameworks want results that share no memory, so whatever is not all of a buffer of its own is copied."""
    for item in items:
        if item is None:
            trace.results.append(None)
            continue
        shape = tuple(map(expr_of, item.shape))
        is_in_place = item.is_writable and any(item is argument for argument in arguments)
        is_taken = any(result and result[0] == item.place for result in trace.results)
        if not is_in_place and (item.place.kind == "argument" or not item.is_whole or is_taken):
            item = item.clone()
        trace.results.append((item.place, shape))
