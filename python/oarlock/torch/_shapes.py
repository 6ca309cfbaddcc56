"""The shapes of an op's results, in terms of PyTorch's own symbolic sizes."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._op import Op
from .._signature import Spec, from_float_bits
from .._trace.expr import FUNCTIONS, INT64

SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)

_SYMBOLIC: dict[str, Callable[..., Any]] = FUNCTIONS | {
    "min": torch.sym_min,
    "max": torch.sym_max,
    "not": torch.sym_not,
    "to_float": torch.sym_float,
    "float_pow": pow,
    "bit_length": lambda number: int(number).bit_length(),
    "next_power_of_2": lambda number: FUNCTIONS["next_power_of_2"](int(number)),
}


def hints(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """The arguments with each symbol's present value, which adds no guard."""
    return tuple(map(_hint, arguments))


def _hint(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        strides, dtype = list(map(_size, value.stride())), value.dtype
        return Spec(list(map(_size, value.shape)), dtype, None if -1 in strides else strides)  # type: ignore[arg-type]
    if isinstance(value, SYMBOLS):
        return value.node.hint if value.node.has_hint() else int(value)
    return hints(value) if isinstance(value, tuple | list) else value


def _size(number: Any) -> int:
    return int((-1 if number.node.hint is None else number.node.hint) if isinstance(number, torch.SymInt) else number)


def new_results(op: Op, arguments: Sequence[Any]) -> list[torch.Tensor]:
    """Guards become PyTorch's only if variants differ in their results; the runtime picks kernels at each call."""
    plan = json.loads(op._native.plan(hints(arguments)))

    @functools.cache
    def value(index: int) -> Any:
        ((kind, fields),) = plan["nodes"][index].items()
        if kind in ("unary", "binary"):
            return _SYMBOLIC[fields[0]](*map(value, fields[1:]))
        if kind in ("size", "stride", "item"):
            argument = arguments[fields[0]]
            return (argument.shape if kind == "size" else argument.stride() if kind == "stride" else argument)[
                fields[1]
            ]
        return arguments[fields] if kind == "attribute" else from_float_bits(fields) if kind == "float" else fields

    # Asking for a symbol's truth is what adds a guard.
    for guard in (node["guard"] for node in plan["nodes"] if "guard" in node and plan["results_vary"]):
        number = value(guard["value"])
        if isinstance(number, bool | torch.SymBool):
            bool(number)
        else:
            bool(guard["low"] == INT64[0] or number >= guard["low"])
            bool(guard["high"] == INT64[1] or number <= guard["high"])
    like = next(arguments[index] for index in op._tensors if arguments[index] is not None)
    buffers = [result["buffer"] for result in plan["results"] if isinstance(result, dict) and "buffer" in result]
    dtypes = [getattr(torch, plan["buffers"][buffer]["dtype"]) for buffer, _ in buffers]
    return [
        like.new_empty(list(map(value, shape)), dtype=dtype) for (_, shape), dtype in zip(buffers, dtypes, strict=True)
    ]
