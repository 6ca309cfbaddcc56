"""Runs a model's convolutions as our ops, on the CPU, if enough of their work is in 3x3 kernels for that to pay.

Ours are channels-last. Each is first put between two transposes. Those then move down the graph, through whatever can
work in either layout, until they cancel. Other models keep all of Paddle's convolutions, and their layouts.
"""

import functools
import math
from typing import Any

import numpy as np

from ...ops.cpu._convolution import WINOGRAD_CHANNELS
from . import views
from .formulas import is_fusible
from .graph import FUSED, Graph, Node, Value, parts_of, replace
from .linear import Weight
from .report import Report
from .sizes import RESHAPES, axis_of, integers

_CONVOLUTIONS = "conv2d", "depthwise_conv2d", "conv2d_transpose"
# Our time over oneDNN's, on AVX2. Transforming the weights takes as long as multiplying by this many tiles.
_WINOGRAD_TIME, _POINTWISE_TIME, _DIRECT_TIME, _WEIGHT_TILES = 0.38, 1.05, 1.5, 14
# The most that all of a model's may come to.
_MOST_TIME, _MOST_TIME_WITH_NORMS = 0.75, 1.2


def _obstacle(node: Node) -> str | None:
    x, weight = node.inputs[:2]
    if node.name != "conv2d" or node.attrs["groups"] != 1:
        return "it is grouped or transposed"
    if x.dtype != "float32" or node.attrs["data_format"] != "NCHW" or not views.is_constant(weight):
        return "it is not float32 and channels-first, with a constant weight"
    if node.attrs["padding_algorithm"] == "SAME" and max(*node.attrs["strides"], *node.attrs["dilations"]) > 1:
        return "its padding depends on the image's size"
    return None


def _suits_winograd(node: Node) -> bool:
    _, channels, *kernel = node.inputs[1].shape
    is_dense = max(*node.attrs["strides"], *node.attrs["dilations"]) == 1
    return not _obstacle(node) and kernel == [3, 3] and is_dense and channels >= WINOGRAD_CHANNELS


def _relative_time(node: Node) -> float:
    """Ours over oneDNN's. A dynamic batch is taken to be one, and a dynamic image to be large."""
    batch, _, height, width = node.result.shape
    if not _suits_winograd(node):
        return _POINTWISE_TIME if node.inputs[1].shape[2:] == [1, 1] else _DIRECT_TIME
    if -1 in (height, width):
        return _WINOGRAD_TIME
    tiles = abs(batch) * math.ceil(height / 4) * math.ceil(width / 4)
    return _WINOGRAD_TIME * 16 * (tiles + _WEIGHT_TILES) / max(abs(batch) * height * width, 1)


def _pays(graph: Graph, nodes: list[Node]) -> bool:
    is_static = all(-1 not in node.result.shape[1:] for node in nodes)
    work = [math.prod(it.inputs[1].shape) * (math.prod(it.result.shape[2:]) if is_static else 1) for it in nodes]
    # Between Paddle's convolutions, each group norm would cost two changes of layout.
    has_norms = any(graph.nodes(FUSED + "group_norm"))
    # So does each of Paddle's among ours, and its pooling is slow outside its own layouts.
    pools = [it for it in graph.nodes("pool2d") if it.result.shape[2:] != [1, 1] and not _max_pool_options(it)]
    if (pools and not has_norms) or 5 * sum(bool(_obstacle(it)) for it in nodes) > len(nodes):
        return False
    most = _MOST_TIME_WITH_NORMS if has_norms else _MOST_TIME
    return sum(amount * _relative_time(node) for node, amount in zip(nodes, work, strict=True)) <= most * sum(work)


def _max_pool_options(node: Node) -> dict[str, Any] | None:
    attrs, kernel = node.attrs, integers(node.inputs[1])
    kind = attrs["pooling_type"], attrs["data_format"], attrs["padding_algorithm"], node.result.dtype
    if kind != ("max", "NCHW", "EXPLICIT", "float32") or attrs["ceil_mode"] or attrs["adaptive"]:
        return None
    options = {"kernel": kernel or (), "stride": attrs["strides"], "padding": attrs["paddings"]}
    if attrs["global_pooling"] or any(len(it) != 2 for it in options.values()):
        return None
    is_valid = all(0 <= margin < window for margin, window in zip(options["padding"], options["kernel"], strict=True))
    return {name: tuple(it) for name, it in options.items()} if is_valid else None


def _to_last(anchor: Node, x: Value) -> Value:
    merge = x.made_by(*RESHAPES)
    tokens = _twin(merge.inputs[0]) if merge and merge.inputs[0].dims[:2] == x.dims[:2] else None
    if tokens and (found := views.reshape(anchor, tokens, (x.dims[0], *x.dims[2:], x.dims[1]))):
        return found
    return views.transpose(anchor, x, [0, *range(2, x.rank), 1])


def _twin(x: Value | None) -> Value | None:
    """`x` with its channels last, if the graph has that already."""
    node = x.made_by("transpose") if x and x.rank in (3, 4) else None
    return node.inputs[0] if x and node and node.attrs["perm"] == [0, x.rank - 1, *range(1, x.rank - 1)] else None


def _padding(node: Node) -> list[int]:
    if node.attrs["padding_algorithm"] == "EXPLICIT":
        given = node.attrs["paddings"]
        return list(given) if len(given) == 4 else [given[0], given[0], given[1], given[1]]
    is_same = node.attrs["padding_algorithm"] == "SAME"
    return [it * is_same for size in node.inputs[1].shape[2:] for it in ((size - 1) // 2, size // 2)]


def _unpadded(x: Value) -> tuple[Value, list[int]]:
    """`F.pad` gives an image a depth of one."""
    node = merge.inputs[0].made_by("pad3d") if (merge := x.made_by(*RESHAPES)) else None
    if node and (node.attrs["mode"], node.attrs["pad_value"], node.attrs["data_format"]) == ("constant", 0, "NCDHW"):
        sides, split = integers(node.inputs[1]), node.inputs[0].made_by(*RESHAPES)
        if sides and split and min(sides) >= 0 and sides[4:] == [0, 0] and (image := split.inputs[0]).rank == 4:
            shapes = [(*it.dims[:2], 1, *it.dims[2:]) for it in (image, x)]
            if shapes == [split.result.dims, node.result.dims]:
                return image, [*sides[2:4], *sides[:2]]
    return x, [0] * 4


def _is_doubled(x: Value) -> bool:
    node = x.made_by("nearest_interp")
    if not node or node.inputs[3] or node.attrs["align_corners"] or node.attrs["data_format"] != "NCHW":
        return False
    return x.dims[2:] == tuple(2 * it for it in node.inputs[0].dims[2:]) and node.attrs["scale"] in ([], [2, 2])


def _as_matrix(load: Any) -> Any:
    weight = load()
    return weight.transpose(2, 3, 1, 0).reshape(-1, len(weight))


def _convolve(node: Node) -> Value:
    (x, padded), (outputs, channels, *kernel) = _unpadded(node.inputs[0]), node.inputs[1].shape
    padding = [own + it for own, it in zip(_padding(node), padded, strict=True)]
    load = functools.partial(_as_matrix, views.constant(node.inputs[1]))
    attrs: dict[str, Any] = {"weight": Weight(load, math.prod(kernel) * channels, outputs)}
    if upsample := _suits_winograd(node) and _is_doubled(x):
        x = x.node.inputs[0]  # type: ignore[union-attr]
    is_linear = kernel == node.attrs["strides"] == [1, 1] and not any(padding)
    if not is_linear:
        attrs |= {"kernel": tuple(kernel), "padding": tuple(padding), "upsample": upsample}
        attrs |= {"stride": tuple(node.attrs["strides"]), "dilation": tuple(node.attrs["dilations"])}
    batch, _, *pixels = node.result.dims
    name = FUSED + ("linear" if is_linear else "conv2d")
    return node.emit(name, [_to_last(node, x)], node.result, (batch, *pixels, outputs), **attrs)


def _operand(node: Node, x: Value | None) -> Value | None:
    """Of a pointwise operation, with its channels last."""
    if not x or all(size == 1 for size in x.dims):
        return x
    rank = node.result.rank
    padded = (1,) * (rank - x.rank) + x.dims
    if all(size == 1 for size in (padded[0], *padded[2:])):
        return views.reshape(node, x, padded[1:2])
    if x.rank < rank:
        x = node.emit("unsqueeze", [x, node.integers(range(rank - x.rank))], x, padded)
    return _to_last(node, x)


def _fold_batch_norm(loads: list[Any], epsilon: float, is_shift: bool) -> Any:
    mean, variance, weight, bias = (load().astype(np.float64) for load in loads)
    scale = weight / np.sqrt(variance + epsilon)
    return bias - mean * scale if is_shift else scale


def _channels_last(node: Node) -> Value | None:
    """The node's result with its channels last, if an input has a twin."""
    result, x = node.result, _twin(node.inputs[0]) if node.inputs else None
    dims = (*result.dims[:1], *result.dims[2:], *result.dims[1:2])
    if is_fusible(node) and result.rank == 4 and any(_twin(it) and it.rank == 4 for it in node.inputs):
        return node.repeat([_operand(node, it) for it in node.inputs], result.dtype, dims)
    if x and node.name == FUSED + "group_norm" and node.attrs["data_format"] == "NCHW":
        attrs: dict[str, Any] = node.attrs | {"data_format": "NHWC"}
        return node.emit(node.name, [x, *node.inputs[1:]], x, **attrs)
    if x and node.name == "pool2d" and (options := _max_pool_options(node)):
        return node.emit(FUSED + "max_pool", [x], x, dims, **options)
    if x and node.name in ("batch_norm", "batch_norm_") and node.attrs["is_test"] and x.dtype == "float32":
        loads = [it and views.constant(it) for it in node.inputs[1:]]
        is_first = node.attrs.get("data_format", node.attrs.get("data_layout")) == "NCHW"
        if all(loads) and is_first and not node.attrs["trainable_statistics"]:
            for name in "multiply", "add":
                load = functools.partial(_fold_batch_norm, loads, node.attrs["epsilon"], name == "add")
                x = node.emit(name, [x, node.parameter(x.dtype, x.shape[-1:], load)], x)
            return x
    if x and node.name in RESHAPES and (x.rank, result.rank) == (4, 3) and result.dims[:2] == node.inputs[0].dims[:2]:
        return node.emit("flatten", [x], x, dims, start_axis=1, stop_axis=2)
    if node.name == "concat" and result.rank == 4 and axis_of(node) == 1:
        parts = parts_of(node.inputs[0]) or []
        if any(map(_twin, parts)) and all(it.rank == 4 for it in parts):
            joined = node.combine([_to_last(node, it) for it in parts])
            return node.emit("concat", [joined, node.full(3, "int32")], result, dims)
    return None


def take_convolutions(graph: Graph, report: Report) -> None:
    nodes = list(graph.nodes(*_CONVOLUTIONS))
    if not nodes or not _pays(graph, nodes):
        for _ in nodes:
            report.left("convolution", "this model's would be no faster as ours")
        return
    for node in graph.nodes():
        if not node.is_free or any(value.users for value in node.results[1:]):
            continue
        if node.name in _CONVOLUTIONS and (reason := _obstacle(node)):
            report.left("convolution", reason)
        elif node.name == "transpose" and node.inputs[0].made_by("transpose"):
            new = views.transpose(node, node.inputs[0], [axis % node.result.rank for axis in node.attrs["perm"]])
            if not any(user.name == "fetch" for user in node.result.users):
                replace(node.result, new)
        elif last := _convolve(node) if node.name in _CONVOLUTIONS else _channels_last(node):
            dims = node.result.dims
            order = [0, len(dims) - 1, *range(1, len(dims) - 1)]
            replace(node.result, node.emit("transpose", [last], last, dims, perm=order))
