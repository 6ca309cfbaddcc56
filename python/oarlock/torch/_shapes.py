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
        device = ("hip" if torch.version.hip else "cuda", value.device.index or 0) if value.is_cuda else ("cpu", 0)
        return Spec(list(map(_size, value.shape)), dtype, None if -1 in strides else strides, op_device=device)  # type: ignore[arg-type]
    if isinstance(value, SYMBOLS):
        return value.node.hint if value.node.has_hint() else int(value)
    return hints(value) if isinstance(value, tuple | list) else value


def _size(number: Any) -> int:
    return int((-1 if number.node.hint is None else number.node.hint) if isinstance(number, torch.SymInt) else number)


def new_results(op: Op, arguments: Sequence[Any]) -> list[torch.Tensor]:
    """Guards become PyTorch's only if variants differ in their results; the runtime picks kernels at each call."""
    like, *others = (arguments[index] for index in op._tensors if arguments[index] is not None)
    if stray := [it for it in others if it.device != like.device]:
        name = next(op._parameters[index].name for index in op._tensors if arguments[index] is stray[0])
        raise ValueError(f"{op.name}: {name} is on {stray[0].device}, but the first tensor on {like.device}")
    plan = json.loads(op._native.plan(hints(arguments)))
    value = _evaluator(plan, arguments, plan["results_vary"])
    results, orders = [], {it["result"]: it["order"] for it in plan.get("transposed", ())}
    for position, result in enumerate(plan["results"]):
        if isinstance(result, dict) and "buffer" in result:
            buffer, sizes = result["buffer"]
            shape, dtype = list(map(value, sizes)), getattr(torch, plan["buffers"][buffer]["dtype"])
            if position in plan["channels_last"]:
                orders.setdefault(position, [0, *range(2, len(shape)), 1])
            if order := orders.get(position):
                dense = like.new_empty([shape[axis] for axis in order]).stride()
                strides = [dense[order.index(axis)] for axis in range(len(shape))]
                results.append(like.new_empty_strided(shape, strides, dtype=dtype))
            else:
                results.append(like.new_empty(shape, dtype=dtype))
    return results


def nesting(op: Op, arguments: Sequence[Any]) -> tuple[str, list[Any], bool] | None:
    """As `take_nesting` gives it, if any size or number is symbolic."""
    given = [
        it
        for value in arguments
        for it in (
            value.shape if isinstance(value, torch.Tensor) else value if isinstance(value, tuple | list) else [value]
        )
    ]
    if not any(isinstance(it, SYMBOLS) for it in given):
        return None
    plan = json.loads(op._native.plan(hints(arguments)))
    text, numbers = plan["structure"]["text"], plan["structure"]["numbers"]
    # Any variant may return other numbers.
    value = _evaluator(
        plan, arguments, plan["results_vary"] or any(f'["{it}"' in text for it in ("int", "float", "bool", "constant"))
    )
    return text, list(map(value, numbers)), True


def _evaluator(plan: dict[str, Any], arguments: Sequence[Any], is_guarded: bool) -> Callable[[int], Any]:
    """Gives the value of a node. With `is_guarded`, the plan's guards become PyTorch's."""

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
        if kind == "misalignment":
            return 0
        return arguments[fields] if kind == "attribute" else from_float_bits(fields) if kind == "float" else fields

    # Asking for a symbol's truth is what adds a guard.
    for guard in (node["guard"] for node in plan["nodes"] if "guard" in node and is_guarded):
        number = value(guard["value"])
        if isinstance(number, bool | torch.SymBool):
            bool(number)
        else:
            bool(guard["low"] == INT64[0] or number >= guard["low"])
            bool(guard["high"] == INT64[1] or number <= guard["high"])
    return value
