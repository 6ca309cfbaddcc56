"""Runs each group of pointwise operations in one pass on the CPU: inside the linear layer before it, if there is one.

That covers biases, activations, gates and residuals in any spelling. A group that ends in, or reads, two halves joined
along the last axis is evaluated for each half, which covers rotary embeddings.
"""

from collections.abc import Callable, Collection
from typing import Any

from . import views
from .formulas import Formula, grow, is_fusible, leaves
from .graph import FUSED, Graph, Node, Value, parts_of, replace
from .report import Report
from .sizes import RESHAPES, axis_of, broadcast
from .terms import Term

_MOST_OPERANDS, _MOST_AFTER_PRODUCT = 10, 6
# What oneDNN fuses with the pointwise operations after it, in a layout of its own.
_CONVOLUTIONS = "conv2d", "conv3d", "depthwise_conv2d", "conv2d_transpose", "batch_norm", "batch_norm_", "pool2d"
_PRODUCTS = FUSED + "linear", FUSED + "conv2d"


def _paddles(graph: Graph) -> set[Node]:
    """What Paddle does better: constants, which it computes once, and what stays in the layout of its convolutions."""
    constants: set[Node] = set()
    images: set[Node] = set()
    for node in graph.nodes():
        sources = [it.node for it in node.inputs if it]
        if node.is_free and not node.name.startswith(FUSED) and all(it in constants for it in sources):
            constants.add(node)
        follows = is_fusible(node) or node.name in ("builtin.combine", "concat", "nearest_interp", "bilinear_interp")
        if node.name in _CONVOLUTIONS or (follows and any(it in images for it in sources)):
            images.add(node)
    return constants | images


def _halves(value: Value) -> tuple[list[Value], str, list[Node]] | None:
    """The two tensors that `value` joins along its last axis, how, and the nodes that do so."""
    merge = value.made_by(*RESHAPES)
    node = merge.inputs[0].made_by("stack") if merge else value.made_by("concat", "stack")
    parts = parts_of(node.inputs[0]) if node else None
    if not node or not parts or len(parts) != 2 or axis_of(node) != node.result.rank - 1 or value.dtype != "float32":
        return None
    dims = parts[0].dims
    if not dims or parts[1].dims != dims or parts[0].shape[-1] < 2:
        return None
    if merge and value.dims != (*dims[:-1], 2 * dims[-1]):
        return None
    nodes = [it for it in (merge, node, node.inputs[0].node) if it]
    return (
        (parts, "concat" if node.name == "concat" else "interleave", nodes)
        if all(it.result.only_user for it in nodes[1:])
        else None
    )


class _Fuser:
    def __init__(self, graph: Graph, report: Report) -> None:
        self.report, self.paddles = report, _paddles(graph)

    def accepts(self, node: Node) -> bool:
        return node not in self.paddles

    def grow_halves(self, parts: list[Value], inside: Collection[Node], most: int) -> set[Node]:
        makers = [it.node for it in parts if it.node and is_fusible(it.node) and it.only_user in inside]
        roots = [node for node in makers if self.accepts(node) and node.block is next(iter(inside)).block]
        return grow(roots, inside, self.accepts, most) if roots else set()

    def fuse_joined(self, value: Value) -> None:
        """`concat([f(...), g(...)])`."""
        if (found := _halves(value)) and (group := self.grow_halves(found[0], found[2], _MOST_OPERANDS)):
            formula = Formula(group, {})
            self.emit_halves(value, formula, [formula.of(part) for part in found[0]], found[1], len(group))

    def fuse_around_join(self, root: Node, group: set[Node]) -> bool:
        """`f(concat([g(...), h(...)]), ...)`, where `f` reads a half of each of its other tensors for each part."""
        joined = next((it for it in leaves(group) if it.dims == root.result.dims and _halves(it)), None)
        if (
            not joined
            or joined.made_by("stack")
            or not all(user in group for user in joined.users)
            or root.result.dtype != "float32"
        ):
            return False
        parts, join, nodes = _halves(joined)  # type: ignore[misc]
        if nodes[0].block is not root.block or any(it.rank and it.shape[-1] < 0 for it in leaves(group)):
            return False
        inner, width = self.grow_halves(parts, nodes, 4), joined.shape[-1]
        formula, results = Formula((), {}), []
        for half, part in enumerate(parts):
            cut = (half, width, 2) if join == "interleave" else (half * width // 2, (half + 1) * width // 2)
            formula.restart(inner, {}, lambda it: it)
            formula.restart(group, {joined: formula.of(part)}, _reading(root, cut))
            results.append(formula.of(root.result))
        return self.emit_halves(root.result, formula, results, join, len(group) + len(inner))

    def emit_halves(self, value: Value, formula: Formula, results: list[str], join: str, operations: int) -> bool:
        is_stacked = value.made_by("stack")
        dims = value.dims[:-1] if is_stacked else (*value.dims[:-1], value.shape[-1] // 2)
        if len(formula.operands) > _MOST_OPERANDS or broadcast(*(it.dims for it in formula.operands)) != dims:
            return False
        assert value.node
        text = formula.text(*results)
        anchor, whole = value.node, (*dims[:-1], 2 * dims[-1])
        new = anchor.emit(FUSED + "pointwise", formula.operands, value, whole, formula=text, join=join)
        if is_stacked:
            new = anchor.emit("reshape", [new, anchor.integers([*[0] * (len(dims) - 1), dims[-1], 2])], value)
        replace(value, new)
        is_rotation = text.count("*") >= 4 and operations <= 6 and not any(it in text for it in ("sin", "cos", "exp"))
        self.report.replaced("rotary embedding" if is_rotation else "group of pointwise operations")
        return True

    def fuse_into_product(self, root: Node, group: set[Node]) -> bool:
        def is_open(value: Value) -> bool:
            node = value.made_by(*_PRODUCTS)
            is_private = all(user in group for user in value.users) and value.dims == root.result.dims
            return bool(node and "formula" not in node.attrs and node.block is root.block and is_private)

        products = [it.node for it in leaves(group) if it.node and is_open(it)]
        if not products or root.result.dtype != "float32":
            return False
        first = products[-1]
        kinds = [(it.name, it.inputs, it.attrs["weight"].is_int8) for it in products]
        twins = [it for it, kind in zip(products, kinds, strict=True) if kind == kinds[-1]]
        return self.emit_product(root, group, twins[-2:] if first.name == FUSED + "linear" else [first])

    def emit_product(self, root: Node, group: Collection[Node], products: list[Node]) -> bool:
        known: dict[Value, Term] = {}
        for name, node in zip("yz", products, strict=False):
            weight = node.attrs["weight"]
            scales = weight.is_int8 and root.parameter("float32", [weight.outputs], weight.scales)
            known[node.result] = ("mul", name, scales) if scales else name
        formula = Formula(group, known)
        attrs: dict[str, Any] = products[0].attrs | {"formula": formula.text(formula.of(root.result))}
        if len(formula.operands) > _MOST_AFTER_PRODUCT:
            return False
        if products[1:]:
            attrs["gate"] = products[1].attrs["weight"]
        kind = "convolution" if products[0].name == FUSED + "conv2d" else "linear layer"
        kind = ("gated pair of linear layers" if products[1:] else kind) + " with int8 weights" * attrs[
            "weight"
        ].is_int8
        replace(
            root.result, root.emit(products[0].name, [*products[0].inputs, *formula.operands], root.result, **attrs)
        )
        self.report.replaced(kind)
        return True

    def fuse_alone(self, root: Node, group: set[Node]) -> None:
        formula = Formula(group, {})
        text = formula.text(formula.of(root.result))
        if formula.operands and broadcast(*(it.dims for it in formula.operands)) == root.result.dims:
            attrs: dict[str, Any] = {"formula": text, "dtype": root.result.dtype}
            replace(root.result, root.emit(FUSED + "pointwise", formula.operands, root.result, **attrs))
            self.report.replaced("group of pointwise operations")


def _reading(anchor: Node, cut: tuple[int, ...]) -> Callable[[Value], Value]:
    return lambda value: value if value.dims[-1:] in ((), (1,)) else views.columns(anchor, value, *cut)


def fuse_products(graph: Graph, report: Report) -> None:
    """From the last operation back, so that each group is as large as it can be."""
    fuser = _Fuser(graph, report)
    for node in reversed(list(graph.nodes())):
        if node.is_erased or not fuser.accepts(node) or not node.is_free:
            continue
        if is_fusible(node):
            group = grow([node], (), fuser.accepts, _MOST_AFTER_PRODUCT)
            fuser.fuse_into_product(node, group)
        elif node.name in _PRODUCTS and "formula" not in node.attrs:
            fuser.emit_product(node, (), [node])
    graph.prune()


def fuse_groups(graph: Graph, report: Report) -> None:
    fuser = _Fuser(graph, report)
    for node in reversed(list(graph.nodes())):
        if node.is_erased or not fuser.accepts(node) or not node.is_free:
            continue
        if not is_fusible(node):
            fuser.fuse_joined(node.result)
        elif not fuser.fuse_around_join(node, group := grow([node], (), fuser.accepts, _MOST_OPERANDS)):
            fuser.fuse_alone(node, group)
    graph.prune()


def copy_views(graph: Graph) -> None:
    """Paddle transposes and slices on one thread."""
    paddles = _paddles(graph)
    for node in reversed(list(graph.nodes("transpose", "slice", "strided_slice", "builtin.split"))):
        for value in node.results:
            found = views.step_to(value) if node not in paddles and not node.is_erased else None
            if found and value.users and value.dtype == "float32" and value.rank > 1:
                source, steps = views.absorb(found[0], is_strided=True)
                replace(value, node.emit(FUSED + "pointwise", [source], value, views={"a": [*steps, found[1]]}))
