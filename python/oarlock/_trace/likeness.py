"""Refuses a launch that takes `empty_like(x)` to have the layout of `x`, as PyTorch's and NumPy's would."""

import ast
import collections
import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any

from .expr import variables
from .numbers import Number
from .state import LayoutError
from .tensor import TracedTensor


def check_likeness(kernel: Any, named: dict[str, Any]) -> None:
    for name, made in named.items():
        if type(made) is not TracedTensor or (model := made.trace.made_like.get(made.location)) is None:
            continue
        strides = {name for name, value in named.items() if _holds_stride(value, model)}
        if strides:
            is_alike = any(name in names and strides & names for names in _addresses(kernel))
        else:
            is_alike = any(type(it) is TracedTensor and it.location == model.location for it in named.values())
        if is_alike and not _has_axes_in_order(model):
            raise LayoutError(
                f"argument {name} of {kernel.__name__} was made by empty_like, zeros_like or clone from a tensor whose "
                "axes are not in row-major order, but is itself row-major; pass the kernel its own stride(), or make "
                "the other contiguous() first"
            )


def _holds_stride(value: Any, tensor: TracedTensor) -> bool:
    if type(value) is not Number:
        return isinstance(value, tuple) and any(_holds_stride(item, tensor) for item in value)
    is_own = tensor.location.kind == "argument" and any(
        it.op == "stride" and it.args[0] == tensor.location.number for it in variables(value.expr)
    )
    return is_own or any(value is step for step in tensor.steps)


def _has_axes_in_order(tensor: TracedTensor) -> bool:
    """An axis of one element, or that is broadcast, has no place in the order."""
    axes = [((size <= 1) | (step == 0), step * step) for size, step in zip(tensor.sizes, tensor.steps, strict=True)]
    pairs = (outer[0] | inner[0] | (outer[1] >= inner[1]) for outer, inner in itertools.combinations(axes, 2))
    return bool(functools.reduce(operator.and_, pairs, True))


def _addresses(kernel: Any) -> list[set[str]]:
    """For each call in the kernel, the variables that the addresses which it gets may be computed from."""
    nodes = list(ast.walk(kernel.parse()))
    sources: dict[str, set[str]] = collections.defaultdict(set)
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value:
            for target in _names(node.targets if isinstance(node, ast.Assign) else [node.target]):
                sources[target] |= _names([node.value])
    addresses = []
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        is_direct = _is_access(call) and bool(call.args)
        names = _names([call.func, call.args[0]] if is_direct else [*call.args, *call.keywords])
        while not (more := {source for name in names for source in sources[name]}) <= names:
            names |= more
        addresses.append(names)
    return addresses


def _is_access(node: ast.AST) -> bool:
    name = getattr(getattr(node, "func", None), "attr", "")
    return name in ("load", "store") or name.startswith("atomic_")


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    """What is loaded does not depend on where it lay."""
    kept = [node for node in nodes if not _is_access(node)]
    return {node.id for node in kept if isinstance(node, ast.Name)}.union(
        *(_names(ast.iter_child_nodes(node)) for node in kept)
    )
