"""Sorts an export's examples by the overload that takes them, and names each op of the bundle."""

import contextlib
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _targets
from .._op import Op
from .._overloads import Template
from .explore import first_variant
from .variants import Collector, bind_example


class Entry(NamedTuple):
    name: str
    # Whether it is in the bundle only as a part of another op.
    is_part: bool
    # What `oarlock.load` needs to send it its calls.
    overload: dict[str, Any] | None = None


def by_overload(ops: Mapping[Op, Sequence[Any]]) -> tuple[dict[Op, list[dict[str, Any]]], dict[Op, Entry]]:
    """The first overload of an op has its name, the second that name and `_2`, and so on."""
    calls: dict[Op, list[dict[str, Any]]] = {}
    entries: dict[Op, Entry] = {}
    for op, examples in ops.items():
        resolved = [op._resolve(bind_example(op, example)) for example in examples]
        for overload, leaves in resolved:
            calls.setdefault(overload, []).append(
                {it.name: leaf for it, leaf in zip(overload._parameters, leaves, strict=True)}
            )
        overloads = list(dict.fromkeys(overload for overload, _ in resolved))
        for overload in overloads:
            is_first = overload is overloads[0]
            taken = [it.name for it in ops] + [it.name for it in entries.values()]
            name = op.name if is_first else _unused(op.name, taken)
            entries[overload] = Entry(name, not is_first, _routing(op, overload) if overloads != [op] else None)
    return calls, entries


def _routing(op: Op, overload: Op) -> dict[str, Any]:
    assert op._interface
    template: Template = overload._template or tuple(it.kind for it in op._parameters)
    if " at 0x" in str(template):
        raise TypeError(
            f"{op.name} cannot be exported for {op._interface.describe(template)}, since no other process has "
            "that object; bind it with functools.partial or a lambda"
        )
    return {"interface": op._interface.to_json(), "template": template}


def _unused(name: str, taken: Collection[str]) -> str:
    return next(it for it in itertools.chain([name], (f"{name}_{it}" for it in itertools.count(2))) if it not in taken)


def with_backward_ops(entries: dict[Op, Entry], backward: Mapping[Op, Op]) -> dict[Op, Entry]:
    entries = dict(entries)
    for op in backward.values():
        entries.setdefault(op, Entry(_unused(op.name, [it.name for it in entries.values()]), True))
    return entries


def derive_backward(op: Op, examples: Sequence[Any], target: str) -> None:
    """Only a trace tells whether an op applies an autograd function."""
    if op._states is None or op._mutated or (op._backward and not op._has_derived_backward()):
        return
    collector = Collector(op, _targets.typical_device(target), {}, 1)
    for example in examples:
        # The export proper reports it.
        with contextlib.suppress(Exception):
            if (trace := first_variant(collector.function, collector.specs(example))).has_function:
                op._derive_backward(len(trace.results))
