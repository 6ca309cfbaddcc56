"""Rewords, in Paddle's own operations, what its default CPU predictor gets wrong. That one runs on oneDNN."""

from collections.abc import Sequence
from typing import Any

import paddle

from .graph import Graph, Node, Value
from .report import Report
from .terms import number

# The operations that the predictor may give to oneDNN.
_ONEDNN = set(
    """abs add add_n batch_norm bilinear_interp cast clip concat conv2d conv2d_transpose conv3d depthwise_conv2d divide
    elu exp expand fc flatten gaussian gelu hardswish layer_norm leaky_relu log_softmax lrn matmul max mean min mish
    multiply nearest_interp pad pad3d pool2d prelu relu relu6 reshape round scale sigmoid slice softmax softplus split
    split_with_num sqrt squeeze stack subtract sum swish tanh transpose""".split()  # noqa: SIM905
)
_ALWAYS_ONEDNN = _ONEDNN - {"divide"}
_ONEDNN_DTYPES = "float32", "bfloat16", "int8", "uint8"


def _is_from_onednn(value: Value) -> bool:
    node = value.node.inputs[0].node if value.node and value.node.name == "builtin.split" else value.node
    return bool(node and node.name.removesuffix("_") in _ONEDNN and value.dtype in _ONEDNN_DTYPES)


def _may_overwrite(node: Node, value: Value) -> bool:
    has_twin = hasattr(paddle.base.core.pir.ops, f"{node.name}_")
    return has_twin and bool(node.results) and value.dtype == node.result.dtype


def _is_identity(node: Node) -> bool:
    if node.name == "scale":
        return number(node.inputs[1]) == 1 and not node.attrs["bias"]
    return node.name in ("assign", "cast", "dropout") and node.inputs[0].dtype == node.result.dtype


def _merged(graph: Graph) -> list[list[Value]]:
    """The values that the predictor may make one, as it drops identities and what is computed twice."""
    groups: dict[Any, list[Value]] = {}
    numbers: dict[Value | None, int] = {}
    for node in graph.nodes():
        inputs = sorted(numbers.get(it, id(it)) for it in node.inputs)
        for index, value in enumerate(node.results):
            key: Any = repr([node.name, inputs, node.attrs, value.dtype, index]) if node.is_free else value
            if node.is_free and not index and _is_identity(node) and node.inputs[0] in numbers:
                key = numbers[node.inputs[0]]
            group = groups.setdefault(key, [])
            groups[id(group)], numbers[value] = group, id(group)
            group.append(value)
    return [group for key, group in groups.items() if isinstance(key, int)]


def _endangering(values: list[Value]) -> list[tuple[Node, Value]]:
    """The users that the predictor may let overwrite a value while others have yet to read it.

    Paddle's own kernels get a oneDNN result through a conversion that copies nothing, but is taken for a new tensor.
    And once two lists of the same tensors have been merged, only the first use of the list is counted.
    """
    first = values[0]
    uses = [(user, it) for it in values for user in it.users if not (user.is_free and _is_identity(user))]
    if sum(it.users[user] for user, it in uses) < 2 or first.is_written or first.rank > 6:
        return []
    if first.made_by("full", "full_int_array", "parameter"):
        return []
    is_listed_twice = sum(len(user.result.users) for user, _ in uses if user.name == "builtin.combine") > 1
    is_converted = any(map(_is_from_onednn, values))
    uses = [(user, it) for user, it in uses if is_listed_twice or (is_converted and user.name not in _ALWAYS_ONEDNN)]
    return sorted((use for use in uses if _may_overwrite(*use)), key=lambda use: use[0].position)


def _copy(user: Node, value: Value) -> Value:
    """`tile` is a copy that is neither oneDNN's nor made in place."""
    return user.emit("tile", [value, user.integers([1] * value.rank)], value)


def _protect_shared_results(graph: Graph, report: Report) -> None:
    """After a real copy, readers are counted rightly."""
    for values in _merged(graph):
        copies: dict[object, Value] = {}
        for user, value in _endangering(values):
            if (user.block, value) not in copies:
                copies[user.block, value] = _copy(user, value)
            for index in [index for index, it in enumerate(user.inputs) if it is value]:
                user.set_input(index, copies[user.block, value])
        if copies:
            report.reworded("result that would be overwritten too soon")


def _separate_sum(node: Node, report: Report) -> None:
    """oneDNN adds into a product's own buffer, even where the product is broadcast to something larger."""
    for index, value in enumerate(node.inputs):
        product = inner.inputs[0] if (inner := value.made_by("scale")) else value
        if product.made_by("matmul") and value.dims != node.result.dims and value.dtype in _ONEDNN_DTYPES:
            node.set_input(index, _copy(node, value))
            report.reworded("matrix product that a sum broadcasts")


def _become(node: Node, name: str, x: Value, **attrs: int) -> None:
    """Unlike `replace`, this keeps the result, which something may go on to write."""
    node.name, node.attrs, node.saved = name, attrs, None
    for index in range(len(node.inputs)):
        node.set_input(index, None if index else x)
    del node.inputs[1:], node.results[1:]


def _in_float64(node: Node, operands: Sequence[int] = (0,)) -> None:
    """oneDNN has no float64, so Paddle's own kernel runs."""
    inputs = [
        node.add("cast", [it], ("float64", it.dims)).result if it and index in operands else it
        for index, it in enumerate(node.inputs)
    ]
    wide = node.repeat(inputs, "float64", node.result.dims)
    assert wide.node
    wide.node.results += [Value("float64", it.dims, wide.node) for it in node.results[1:]]
    _become(node, "cast", wide)


def _reword_interpolation(node: Node) -> None:
    """Paddle 3.3 cannot run oneDNN's at all, and it samples at the centres of pixels whatever it is asked."""
    x, scales = node.inputs[0], node.attrs["scale"]
    repeats = node.name == "nearest_interp" and not node.attrs["align_corners"] and not any(node.inputs[1:])
    if not (repeats and node.attrs["data_format"] == "NCHW" and len(scales) == 2 and {*scales} <= {1, 2, 4, 8}):
        return _in_float64(node)
    (batch, channels, height, width), (down, across) = x.dims, map(int, scales)
    x = node.emit("unsqueeze", [x, node.integers([3, 5])], x, (batch, channels, height, 1, width, 1))
    x = node.emit("tile", [x, node.integers([1, 1, 1, down, 1, across])], x, (*x.dims[:3], down, width, across))
    x = node.emit("flatten", [x], x, (*x.dims[:4], node.result.dims[3]), start_axis=4, stop_axis=5)
    _become(node, "flatten", x, start_axis=2, stop_axis=3)


def repair(graph: Graph, report: Report) -> None:
    for node in graph.nodes():
        if node.name in ("nearest_interp", "bilinear_interp") and node.result.dtype == "float32":
            _reword_interpolation(node)
            report.reworded("interpolation")
        if node.name == "add":
            _separate_sum(node, report)
        is_wide_norm = node.name == "layer_norm" and node.attrs["begin_norm_axis"] != node.result.rank - 1
        if is_wide_norm and node.result.dtype == "float32" and not any(it.users for it in node.results[1:]):
            _in_float64(node, (0, 1, 2))
            report.reworded("layer norm over several axes")
    _protect_shared_results(graph, report)
