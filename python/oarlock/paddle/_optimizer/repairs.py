"""Rewords, in Paddle's own operations, what its default CPU predictor gets wrong. That one runs on oneDNN."""

from collections.abc import Sequence

import paddle

from .graph import Graph, Node, Value
from .report import Report

# The operations that the predictor gives to oneDNN.
_ONEDNN = set(
    """abs add add_n batch_norm bilinear_interp cast clip concat conv2d conv2d_transpose conv3d depthwise_conv2d divide
    elu exp expand fc flatten gaussian gelu hardswish layer_norm leaky_relu log_softmax lrn matmul max mean min mish
    multiply nearest_interp pad pad3d pool2d prelu relu relu6 reshape round scale sigmoid slice softmax softplus split
    split_with_num sqrt squeeze stack subtract sum swish tanh transpose""".split()  # noqa: SIM905
)
_ONEDNN_DTYPES = "float32", "bfloat16", "int8", "uint8"


def _is_from_onednn(value: Value) -> bool:
    node = value.node.inputs[0].node if value.node and value.node.name == "builtin.split" else value.node
    return bool(node and node.name.removesuffix("_") in _ONEDNN and value.dtype in _ONEDNN_DTYPES)


def _may_overwrite(node: Node, value: Value) -> bool:
    has_twin = hasattr(paddle.base.core.pir.ops, f"{node.name}_")
    return has_twin and bool(node.results) and value.dtype == node.result.dtype


def _endangering(value: Value) -> list[Node]:
    """The users that the predictor may let overwrite a value while others have yet to read it.

    Paddle's own kernels get a oneDNN result through a conversion that copies nothing, but is taken for a new tensor.
    And once two lists of the same tensors have been merged, only the first use of the list is counted.
    """
    if sum(value.users.values()) < 2 or value.is_written or value.made_by("full", "full_int_array", "parameter"):
        return []
    is_listed_twice = sum(len(it.result.users) for it in value.users if it.name == "builtin.combine") > 1
    is_converted = _is_from_onednn(value)
    users = (it for it in value.users if is_listed_twice or (is_converted and it.name not in _ONEDNN))
    return sorted((it for it in users if _may_overwrite(it, value)), key=lambda it: it.position)


def _protect_shared_results(graph: Graph, report: Report) -> None:
    """After a real copy, readers are counted rightly. `tile` is one that is neither oneDNN's nor made in place."""
    for value in (value for node in graph.nodes() for value in node.results if value.rank <= 6):
        copies: dict[object, Value] = {}
        for user in _endangering(value):
            if user.block not in copies:
                copies[user.block] = user.emit("tile", [value, user.integers([1] * value.rank)], value)
            for index in [index for index, it in enumerate(user.inputs) if it is value]:
                user.set_input(index, copies[user.block])
        if copies:
            report.reworded("result that would be overwritten too soon")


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
        is_wide_norm = node.name == "layer_norm" and node.attrs["begin_norm_axis"] != node.result.rank - 1
        if is_wide_norm and node.result.dtype == "float32" and not any(it.users for it in node.results[1:]):
            _in_float64(node, (0, 1, 2))
            report.reworded("layer norm over several axes")
    _protect_shared_results(graph, report)
