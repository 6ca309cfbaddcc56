"""Products with a weight. On the CPU each becomes our linear op; `pointwise.py` then adds what follows it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ops.cpu._linear import PANEL, pack_linear
from . import views
from .graph import FUSED, Graph, Node, Value, replace
from .report import Report
from .terms import FLOATS, Tensor, match_user

# Rounding a small weight saves nothing, and such layers are often the sensitive ones.
_LEAST_QUANTIZED = 1 << 14
BIASED = ("add", Tensor("x"), Tensor("bias"))


@dataclasses.dataclass(frozen=True)
class Weight:
    """Of [inputs, outputs]."""

    load: Callable[[], Any]
    inputs: int
    outputs: int
    is_int8: bool = False

    def columns(self, start: int, end: int) -> "Weight":
        return dataclasses.replace(self, load=lambda: self.load()[:, start:end], outputs=end - start)

    def scales(self) -> Any:
        return _scales(self.load())

    def stored(self) -> Any:
        values = self.load()
        if not self.is_int8:
            return values
        scales = _scales(values)
        return np.rint(values / np.where(scales > 0, scales, np.float32(1))).astype(np.int8)

    def rounded(self) -> Any:
        return self.stored() * self.scales()


def _scales(values: Any) -> Any:
    return np.abs(values).max(0).astype(np.float32) / np.float32(127)


def _weight(node: Node) -> Weight | None:
    x, weight = node.inputs
    load = views.constant(weight)
    if not load or weight.rank != 2 or not x.rank or node.attrs["transpose_x"] or 0 in weight.dims:
        return None
    if weight.dtype == "bfloat16":
        load = functools.partial(_widened, load)
    return Weight(lambda: load().T, *weight.dims[::-1]) if node.attrs["transpose_y"] else Weight(load, *weight.dims)


def _widened(load: Callable[[], Any]) -> Any:
    return (load().astype(np.uint32) << 16).view(np.float32)


def _to_quantize(node: Node) -> Weight | None:
    weight = _weight(node) if node.result.dtype in FLOATS else None
    if not weight or weight.inputs * weight.outputs < _LEAST_QUANTIZED or not np.isfinite(weight.load()).all():
        return None
    return dataclasses.replace(weight, is_int8=True)


def round_weights(graph: Graph) -> None:
    """Makes the float model that a quantised one must equal."""
    for node in graph.nodes("matmul"):
        if weight := _to_quantize(node):
            rounded = node.parameter(node.result.dtype, (weight.inputs, weight.outputs), weight.rounded)
            product = node.emit("matmul", [node.inputs[0], rounded], node.result, transpose_x=False, transpose_y=False)
            replace(node.result, product)


def find_linears(graph: Graph, report: Report, quantize: bool) -> None:
    # A weight that several layers share is stored once.
    shared: dict[Any, Weight | None] = {}
    for node in graph.nodes("matmul"):
        if not _weight(node):
            report.left("matrix product", "it is not of an activation and a weight of two axes")
        elif node.result.dtype != "float32":
            report.left("linear layer", f"it is in {node.result.dtype}")
        else:
            key = node.inputs[1], node.attrs["transpose_y"]
            weight = shared[key] = shared.get(key) or (quantize and _to_quantize(node)) or _weight(node)
            assert weight
            replace(node.result, node.emit(FUSED + "linear", node.inputs[:1], node.result, weight=weight))
            if quantize and not weight.is_int8:
                report.left("float weight", "it is small, or is not finite")


def split_gates(graph: Graph) -> None:
    """One layer whose two halves gate each other becomes two, which are then fused."""
    for node in graph.nodes(FUSED + "linear"):
        whole, bias, weight = node.result, None, node.attrs["weight"]
        if (step := match_user(BIASED, whole)) and step[1]["bias"].dims == whole.dims[-1:]:
            whole, bias = step[0], step[1]["bias"]
        readers = [it.result.only_user if it.name.startswith("split") else it for it in whole.users]
        halves = [value for reader in readers if reader for value in reader.results]
        bounds = [_bounds(half, whole) for half in halves]
        width = weight.outputs // 2
        if all(readers) and sorted(bounds) == [(0, width), (width, 2 * width)] and 2 * width == weight.outputs:
            for half, (start, end) in zip(halves, bounds, strict=True):
                assert half.node
                new = half.node.emit(node.name, node.inputs, half, weight=weight.columns(start, end))
                if bias:
                    new = half.node.emit("add", [new, views.columns(half.node, bias, start, end)], half)
                replace(half, new)


def _bounds(part: Value, whole: Value) -> tuple[int, int]:
    found = views.step_to(part)
    if found and found[0] is whole and found[1][0] == "index" and len(found[1][1]) == whole.rank:
        *others, cut = found[1][1]
        if isinstance(cut, tuple) and cut[2] == 1 and all(it is None for it in others):
            return slice(*cut).indices(whole.shape[-1])[:2]
    return 0, 0


def pack_weights(graph: Graph) -> None:
    packed: dict[tuple[Weight, ...], Value] = {}
    for node in graph.nodes(FUSED + "linear", FUSED + "conv2d"):
        weights = tuple(filter(None, [node.attrs.pop("weight"), node.attrs.pop("gate", None)]))
        first = weights[0]
        if weights not in packed:
            shape = -(-first.outputs // PANEL), first.inputs, len(weights) * PANEL
            load = functools.partial(_pack, weights)
            packed[weights] = node.parameter("int8" if first.is_int8 else "float32", shape, load)
        node.inputs.insert(1, None)
        node.set_input(1, packed[weights])
        node.attrs["outputs"] = first.outputs


def _pack(weights: tuple[Weight, ...]) -> Any:
    return pack_linear(*(weight.stored() for weight in weights))


def quantize_for_gpu(graph: Graph, report: Report, quantize: bool) -> None:
    for node in graph.nodes("matmul"):
        if not (weight := quantize and _to_quantize(node)):
            report.left("matrix product", "on a GPU, Paddle's is as fast")
            continue
        y, bias = node.result, None
        if (step := match_user(BIASED, y)) and step[1]["bias"].dims == y.dims[-1:]:
            y, bias = step[0], step[1]["bias"]
        levels = node.parameter("uint8", (weight.outputs, weight.inputs), functools.partial(_offset_levels, weight))
        scales = node.parameter("float32", (weight.outputs,), weight.scales)
        assert y.node
        replace(y, y.node.emit(FUSED + "weight_only_int8", [node.inputs[0], levels, scales, bias], y))
        report.replaced("linear layer with int8 weights")


def _offset_levels(weight: Weight) -> Any:
    return weight.stored().T.view(np.uint8) ^ 128
