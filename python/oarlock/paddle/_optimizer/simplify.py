"""Removes what computes nothing, and merges what is computed twice, so that a pattern has fewer spellings to know."""

import math
from typing import Any

from . import sizes, views
from .graph import Dims, Graph, Node, Value, parts_of, replace
from .sizes import RESHAPES, Size
from .terms import FLOATS, POINTWISE, number

_REPEATABLE = {*POINTWISE, *RESHAPES, "transpose", "slice", "strided_slice", "gather_nd", "gather", "expand", "tile"}
_REPEATABLE |= {"full", "full_int_array", "shape", "shape64", "mean", "sum", "arange", "stack", "builtin.combine"}


def simplify(graph: Graph) -> None:
    graph.prune()
    sizes.infer(graph)
    # The first tensor that has each size or shape. Reading it there lets later ones be fused away.
    origins: dict[Any, tuple[Value, int]] = {}
    seen: dict[Any, Node] = {}
    for node in graph.nodes():
        if node.is_free and not any(value.users for value in node.results[1:]):
            new = _simpler(node, origins)
            if new and new is not node.result and new.dtype == node.result.dtype and _may_merge(node.result, new):
                replace(node.result, new)
            elif node.name in _REPEATABLE:
                first = seen.setdefault(key := (node.block, node.name, *node.inputs, _attributes(node)), node)
                if first.is_erased:
                    seen[key] = node
                elif first is not node and _may_merge(node.result, first.result):
                    replace(node.result, first.result)
        if node.block is graph.body and not node.is_erased:
            for value in node.results:
                if value.dtype and not value.is_written:
                    for axis, key in enumerate([value.dims, *value.dims], -1):
                        if key not in origins or _is_gone(origins[key][0]):
                            origins[key] = value, axis
    graph.prune()
    sizes.infer(graph)


def _may_merge(old: Value, new: Value) -> bool:
    """The predictor gives each tensor one name, so an output cannot also be an input, a weight or another output."""
    if not any(user.name == "fetch" for user in old.users):
        return True
    return all(it and it.name not in ("data", "parameter", "fetch") for it in (new.node, *new.users))


def _is_gone(value: Value) -> bool:
    return bool(value.node and value.node.is_erased)


def _attributes(node: Node) -> str:
    return repr([sorted(node.attrs.items()), node.result.dtype])


def _simpler(node: Node, origins: dict[Any, tuple[Value, int]]) -> Value | None:
    result, attrs = node.result, node.attrs
    x: Any = node.inputs[0] if node.inputs else None

    def origin(key: Any) -> tuple[Value, int] | None:
        return origins[key] if key in origins and not _is_gone(origins[key][0]) else None

    match node.name:
        case "assign":
            return x if x.dtype else None
        case "cast" | "expand" | "tile" if (x.dtype, x.dims) == (result.dtype, result.dims):
            return x  # type: ignore[no-any-return]
        case "scale" if number(node.inputs[1]) == 1 and not attrs["bias"]:
            return x  # type: ignore[no-any-return]
        case "dropout" if attrs["is_test"] and attrs["mode"] == "upscale_in_train":
            return x  # type: ignore[no-any-return]
        case "dropout" if (
            attrs["is_test"] and (rate := number(node.inputs[2]) if node.inputs[2:] else None) is not None
        ):
            return node.emit("scale", [x, node.full(1 - rate, "float32")], x, bias=0.0, bias_after_scale=True)
        case "assign_value_" | "assign_value" if result.dtype in ("float32", "bool") and len(attrs["values"]) == 1:
            is_plain = isinstance(attrs["values"][0], int | float) and math.prod(result.shape) == 1
            return node.full(attrs["values"][0], result.dtype, result.shape) if is_plain else None
        case "full_like" if -1 not in result.shape and (value := number(node.inputs[1])) is not None:
            return node.full(value, result.dtype, result.shape) if result.dtype in ("float32", "bool") else None
        case "transpose" if x.made_by("transpose") or attrs["perm"] == list(range(x.rank)):
            return views.transpose(node, x, [axis % x.rank for axis in attrs["perm"]])
        case "transpose" if _keeps_order(x, attrs["perm"]):
            return views.reshape(node, x, result.dims)
        case name if name in RESHAPES and (x.made_by(*RESHAPES) or x.dims == result.dims or _has_computed_sizes(node)):
            return views.reshape(node, x, result.dims)
        case "shape" | "shape64" if x.dtype and (first := origin(x.dims)) and first[0] is not x:
            node.set_input(0, first[0])
        case "slice" if result.items and len(result.items) == 1 and (shape := x.made_by("shape", "shape64")):
            [size] = result.items
            if not isinstance(size, Size):
                return node.full(size, result.dtype, result.shape)
            if (first := origin(size)) and first[0] is not shape.inputs[0]:
                source, axis = first
                bounds = (
                    node.emit(shape.name, [source], x, (source.rank,)),
                    *(node.integers([axis + i]) for i in (0, 1)),
                )
                new = node.emit(
                    "slice", bounds, result, axes=[0], infer_flags=[1], decrease_axis=attrs["decrease_axis"]
                )
                new.items = result.items
                return new
        case "bmm":
            return node.emit("matmul", node.inputs, result, transpose_x=False, transpose_y=False)
        case "add" if x.dims == result.dims and (triangle := node.inputs[1].made_by("triu", "tril")):
            # Paddle's own attention makes its causal mask in the shape of the scores, which would keep them alive.
            value, last = _uniform(triangle.inputs[0]), triangle.result.dims[-2:]
            if value is not None and triangle.result.rank > 2 and all(isinstance(it, int) or origin(it) for it in last):
                plane = _filled(node, value, x, last, origins)
                node.set_input(1, node.emit(triangle.name, [plane], plane, diagonal=triangle.attrs["diagonal"]))
        case "add" | "subtract" | "multiply" | "divide" if result.dtype in FLOATS:
            # Paddle spells `1 / x`, and the broadcasting in `where`, with whole tensors of one constant.
            for index, (operand, other) in enumerate([node.inputs, node.inputs[::-1]]):
                if other.dims == result.dims and (constant := _uniform(operand)) is not None:
                    if node.name == "add" and constant == 0:
                        return other  # type: ignore[no-any-return]
                    if other.rank and operand.dims not in ((), (1,)):
                        node.set_input(index, node.full(constant, operand.dtype))
                        break
        case "concat" if (parts := parts_of(x)) and len(parts) == 1:
            return parts[0]
        case "swiglu" if not node.inputs[1] and (width := result.shape[-1]) > 0:
            return node.emit("swiglu", [views.columns(node, x, at, at + width) for at in (0, width)], result)
    return None


def _filled(anchor: Node, value: float, like: Value, dims: Dims, origins: dict[Any, tuple[Value, int]]) -> Value:
    def size_of(source: Value, axis: int) -> Value:
        shape = anchor.add("shape", [source], ("int32", (source.rank,))).result
        bounds = anchor.integers([axis]), anchor.integers([axis + 1])
        return anchor.emit("slice", [shape, *bounds], shape, (1,), axes=[0], infer_flags=[1], decrease_axis=[])

    if all(isinstance(it, int) for it in dims):
        return anchor.full(value, like.dtype, dims)
    parts = [anchor.full(it, "int32") if isinstance(it, int) else size_of(*origins[it]) for it in dims]
    shape = anchor.emit("concat", [anchor.combine(parts), anchor.full(0, "int32")], parts[0], (len(dims),))
    return anchor.emit("full_with_tensor", [anchor.full(value, like.dtype), shape], like, dims)


def _uniform(value: Value, depth: int = 4) -> float | None:
    """The value of every element, if that is one constant."""
    if not depth or not (node := value.made_by("full_like", "full_batch_size_like", "cast", "add")):
        return number(value)
    if node.name == "add":
        first, second = (_uniform(it, depth - 1) for it in node.inputs)
        return second if first == 0 else first if second == 0 else None
    if node.name == "cast":
        return 0.0 if _uniform(node.inputs[0], depth - 1) == 0 else None
    found = number(node.inputs[1]) if node.name == "full_like" else node.attrs["value"]
    return found if found == 0 or value.dtype in FLOATS else None


def _keeps_order(x: Value, order: list[int]) -> bool:
    """Whether it moves only axes of one element. Attention looks for the transposes that move heads."""
    moved = [axis % x.rank for axis in order if x.dims[axis] != 1]
    return moved == sorted(moved) and x.rank != 4


def _has_computed_sizes(node: Node) -> bool:
    return node.name == "reshape" and not node.inputs[1].made_by("full_int_array")
