"""Records what an op's function returns: its tensors, and the structure that Python puts them in."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import triton.language as tl

from .. import TraceError
from .._kernel import like
from .._signature import Parameter
from .expr import DEVICE_FIGURES, Expr, variables
from .functions.allocation import own_like
from .kernels import constexpr
from .numbers import Number, expr_of
from .small_kernels import copy
from .state import Place, Trace, Transposed, current
from .tensor import TracedTensor, allocate, channels_last_order


def map_tensors(function: Callable[[TracedTensor], Any], value: Any) -> Any:
    if type(value) is TracedTensor:
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [map_tensors(function, item) for item in value]
        return items if isinstance(value, list) else like(value, items)
    return value


def flat_results(value: Any) -> list[Any]:
    """The tensors and `None`s, which are what a plan returns."""
    if value is None:
        return []
    items = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else [value]
    nested = (flat_results(it) if isinstance(it, dict | tuple | list) else [it] for it in items)
    return [it for part in nested for it in part if it is None or type(it) is TracedTensor]


def call(parameters: Sequence[Parameter], body: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """In Oarlock's own dialect, a tuple of one is returned as its item."""
    pairs = list(zip(parameters, arguments, strict=True))
    positional = [value for parameter, value in pairs if not parameter.keyword_only]
    returned = body(*positional, **{parameter.name: value for parameter, value in pairs if parameter.keyword_only})
    if current().dialect.name == "own" and type(returned) is tuple and len(returned) < 2:
        return returned[0] if returned else None
    return returned


def has_views(returned: Any) -> bool:
    """Whether it has an argument or a transposed tensor, which Oarlock's own dialect would copy."""
    return any(it is not None and (it.location.kind == "argument" or it.order) for it in flat_results(returned))


class Recorder:
    def __init__(
        self, trace: Trace, arguments: Sequence[Any], mutated: Sequence[int], about: str, dialect: str
    ) -> None:
        """`dialect` says whose rules the results follow. By Oarlock's own, each is a new, row-major tensor."""
        self._trace, self._arguments, self._about, self._mutated = trace, arguments, about, mutated
        self._may_alias, self._may_transpose = dialect != "own" and not trace.has_function, dialect == "torch"
        self._numbers: list[Expr] = []
        self._transposed: list[Transposed] = []

    def record(self, returned: Any) -> None:
        if returned is None:
            return
        node, count = self._node(returned), len(self._trace.results)
        # Results share no memory.
        taken = {result[0] for result in self._trace.results if result}
        by_buffer = {it.buffer: it for it in self._transposed if Place("buffer", it.buffer) not in taken}
        self._trace.transposed = list(by_buffer.values())
        flat = [["result", index] for index in range(count)]
        if node != (flat[0] if count == 1 else ["tuple", flat]) or count == 0:
            self._trace.structure = json.dumps(node), tuple(self._numbers)

    def _node(self, value: Any) -> list[Any]:
        """As `_results.py` reads it."""
        if type(value) is TracedTensor and value.trace is self._trace:
            return self._alias(value) or self._result(value)
        if value is None:
            self._trace.results.append(None)
            return ["result", len(self._trace.results) - 1]
        if isinstance(value, tl.constexpr):
            return self._node(value.value)
        if isinstance(value, tuple | list):
            kind = "list" if isinstance(value, list) else "tuple"
            names = [[type(value).__name__, value._fields]] if hasattr(value, "_fields") else []
            return [kind, list(map(self._node, value)), *names]
        if isinstance(value, dict) and all(type(key) is str for key in value):
            return ["dict", list(map(self._node, value.values())), list(map(constexpr, value))]
        if type(value) in (bool, str):
            return ["constant", constexpr(value)]
        if type(value) in (int, float, Number):
            return [value.__class__.__name__, self._number(value)]
        what = "tensor from outside" if hasattr(value, "shape") else type(value).__name__
        raise TraceError(
            f"{self._about} returns a {what}, but an op returns only its own tensors, numbers, strings and None, in "
            "tuples, lists and dicts"
        )

    def _number(self, value: Any) -> int:
        self._numbers.append(expr_of(value))
        return len(self._numbers) - 1

    def _alias(self, x: TracedTensor) -> list[Any] | None:
        if not self._may_alias or x.location.kind != "argument" or x.is_detached:
            return None
        argument = self._arguments[x.location.number]
        # Paddle fixes the kinds of an op's results before it knows the strides.
        if x.location.number in self._trace.choices.strided and x is not argument:
            return None
        if x.view_formulas() == argument.view_formulas():
            return self._result(argument) if x.is_writable else ["argument", x.location.number]
        if x.is_whole and argument.is_whole:
            return ["reshape", x.location.number, list(map(self._number, x.sizes))]
        return None

    def _result(self, x: TracedTensor) -> list[Any]:
        """Frameworks want results that share no memory, so whatever is not all of a buffer of its own is copied."""
        trace, shape = self._trace, tuple(map(expr_of, x.sizes))
        if any(it in DEVICE_FIGURES for it in variables(*shape)):
            raise TraceError("the shape of a result cannot depend on the device, since a graph fixes it for all")
        if not any(x is self._arguments[index] for index in self._mutated):
            keeps_formats = any(type(it) is TracedTensor and it.is_channels_last for it in self._arguments)
            is_dense = x.is_whole or (keeps_formats and x.order == channels_last_order(x.ndim))
            is_taken = any(result and result[0] == x.location for result in trace.results)
            if x.location.kind == "argument" or not is_dense or is_taken:
                source, first_step = x, len(trace.steps)
                x = copy(own_like(x) if keeps_formats else allocate(x.sizes, x.element), x)
                if self._may_transpose and source.order and source.location.kind == "buffer":
                    steps = list(range(first_step, len(trace.steps)))
                    self._transposed.append(Transposed(len(trace.results), source.location.number, source.order, steps))
            trace.channels_last += [len(trace.results)] * (not x.is_whole)
        trace.results.append((x.location, shape))
        return ["result", len(trace.results) - 1]
