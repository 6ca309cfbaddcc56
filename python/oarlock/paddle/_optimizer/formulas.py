"""Writes a group of pointwise operations as the text of a formula, for the ops of `oarlock.ops.cpu`."""

import heapq
from collections.abc import Callable, Collection, Iterable

import numpy as np

from .graph import Node, Value
from .terms import Term, meaning, number

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
# A value that is smaller than the result is computed again for each element, so it must be cheap.
_CHEAP = "add", "subtract", "multiply", "scale", "cast", "full_like", "where", "logical_not", "equal"
_MOST_OPERATIONS = 48


def is_fusible(node: Node | None) -> bool:
    """Formulas are evaluated in f32."""
    if not node or meaning(node) is None:
        return False
    return all(it.dtype not in ("float16", "bfloat16") for it in (*node.inputs, node.result) if it)


def grow(roots: Iterable[Node], inside: Collection[Node], accepts: Callable[[Node], bool], most: int) -> set[Node]:
    """The roots, and the pointwise nodes that only they and `inside` need, with at most `most` operands in all."""
    group: set[Node] = set()
    operands: set[Value] = set()
    # Latest first, so that all of a node's users have been considered before it is.
    pending = [(-root.position, id(root), root) for root in roots]
    forced = {root for *_, root in pending}
    dims = next(iter(forced)).result.dims
    heapq.heapify(pending)
    while pending and len(group) < _MOST_OPERATIONS:
        node = heapq.heappop(pending)[2]
        if node in group:
            continue
        is_private = all(user in group or user in inside for user in node.result.users)
        if node not in forced and not (is_private and (node.result.dims == dims or node.name in _CHEAP)):
            continue
        wider = operands - {node.result} | {it for it in node.inputs if it and number(it) is None}
        if node in forced or len(wider) <= most:
            group.add(node)
            operands = wider
            for other in (it.node for it in node.inputs if it and it.node):
                if other.block is node.block and is_fusible(other) and accepts(other):
                    heapq.heappush(pending, (-other.position, id(other), other))
    return group | forced


def leaves(group: Collection[Node]) -> list[Value]:
    """What the group reads."""
    ordered = sorted(group, key=lambda node: node.position)
    return list(dict.fromkeys(it for node in ordered for it in node.inputs if it and it.node not in group))


class Formula:
    """`known` has the terms of values that the kernel supplies. `read` may swap another value for a leaf."""

    def __init__(
        self, group: Collection[Node], known: dict[Value, Term], read: Callable[[Value], Value] = lambda it: it
    ) -> None:
        self.operands: list[Value] = []
        self._statements: list[str] = []
        self.restart(group, known, read)

    def restart(self, group: Collection[Node], known: dict[Value, Term], read: Callable[[Value], Value]) -> None:
        """For another result, which shares the operands."""
        self._group, self._known, self._read = group, known, read
        self._names: dict[Value, str] = {}

    def text(self, *results: str) -> str:
        return "; ".join([*self._statements, ", ".join(results)])

    def of(self, term: Term) -> str:
        if isinstance(term, str):
            return term
        if isinstance(term, int | float):
            with np.errstate(over="ignore"):
                return repr(float(np.float32(term)))
        if isinstance(term, Value):
            if term not in self._names:
                self._names[term] = self._of_value(term)
            return self._names[term]
        name, arguments = term[0], [self.of(it) for it in term[1:]]
        if name in _SIGNS or not name[0].isalpha():
            return f"({arguments[0]} {_SIGNS.get(name, name)} {arguments[1]})"
        return f"{name}({', '.join(arguments)})"

    def _of_value(self, value: Value) -> str:
        if value in self._known or value.node in self._group:
            text = self.of(self._known[value] if value in self._known else meaning(value.node))
            if text.isidentifier():
                return text
            self._statements.append(f"{(name := f't{len(self._statements)}')} = {text}")
            return name
        if (constant := number(value)) is not None:
            return self.of(constant)
        if (operand := self._read(value)) not in self.operands:
            self.operands.append(operand)
        return chr(ord("a") + self.operands.index(operand))
