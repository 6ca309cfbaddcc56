"""What `torch.compile` puts in its graph for a call. It runs on fake tensors, which turns it into the custom op."""

import dataclasses
import json
import weakref
from typing import Any

import torch

from .._op import Op, by_id
from . import _shapes
from ._call import dispatch


@dataclasses.dataclass
class _Captured:
    """The calls of one op that graphs hold. A graph has the shapes and dtypes of their results built in."""

    state: int
    # Rises when a change to what the op reads alters those.
    revision: int = 0
    # By their text: the overload, the arguments, and the formulas for their results.
    calls: dict[str, tuple[str, tuple[Any, ...], object]] = dataclasses.field(default_factory=dict)


_captured: weakref.WeakKeyDictionary[Op, _Captured] = weakref.WeakKeyDictionary()


def call_in_graph(op_name: str, *bound: Any) -> Any:
    op = by_id[op_name.partition("#")[0]]
    overload, arguments = op._resolve(bound)
    overload._find_caller(arguments)
    returned = overload._nest(arguments, dispatch(overload, arguments))
    if op._states and any(isinstance(it, torch._subclasses.FakeTensor) for it in arguments):
        hints = _shapes.hints(arguments)
        calls = _captured.setdefault(op, _Captured(op._states.current())).calls
        calls[f"{overload._id} {hints}"] = overload._id, hints, _formulas(overload, hints)
    return returned


torch.compiler.allow_in_graph(call_in_graph)  # type: ignore[no-untyped-call]


def name_in_graphs(op_id: str) -> str:
    """A graph is guarded on it."""
    op = by_id[op_id]
    if not op._states or not (captured := _captured.get(op)):
        return f"{op_id}#0"
    if (state := op._states.current()) != captured.state:
        captured.state = state
        if any(_formulas(by_id[it], hints) != formulas for it, hints, formulas in captured.calls.values()):
            captured.revision += 1
            captured.calls.clear()
    return f"{op_id}#{captured.revision}"


def _formulas(op: Op, hints: tuple[Any, ...]) -> object:
    try:
        plan = json.loads(op._native.plan(hints))
    except Exception:  # Compiling again will raise it.
        return None

    def formula(index: int) -> object:
        ((kind, fields),) = plan["nodes"][index].items()
        return (fields[0], *map(formula, fields[1:])) if kind in ("unary", "binary") else (kind, fields)

    def described(result: Any) -> object:
        if not isinstance(result, dict) or "buffer" not in result:
            return result
        return plan["buffers"][result["buffer"][0]]["dtype"], list(map(formula, result["buffer"][1]))

    guards = [it["guard"] for it in plan["nodes"] if "guard" in it and plan["results_vary"]]
    nesting = (it := plan.get("structure")) and (it["text"], list(map(formula, it["numbers"])))
    bounds = [(formula(it["value"]), it["low"], it["high"]) for it in guards]
    orders = plan["channels_last"], [(it["result"], it["order"]) for it in plan.get("transposed", ())]
    return list(map(described, plan["results"])), orders, bounds, nesting
