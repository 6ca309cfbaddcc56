"""Gives each dynamic size a symbol, so that a pass can prove two sizes equal. The file says only -1.

An operation that is not known here gets new symbols, which are equal to nothing else.
"""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from .graph import FUSED, Dims, Graph, Node, Value, parts_of
from .terms import POINTWISE

RESHAPES = "reshape", "flatten", "squeeze", "unsqueeze"
_KEEP_DIMS = {"softmax", "log_softmax", "layer_norm", "group_norm", "instance_norm", "batch_norm", "batch_norm_"}
_KEEP_DIMS |= {"dropout", "assign", "tril", "triu", "full_like", "flip", "roll", "set_value", "clip", "prelu"}
_IMAGES = "conv2d", "depthwise_conv2d", "conv2d_transpose", "pool2d", "nearest_interp", "bilinear_interp"
END = 2**31 - 1  # What Paddle writes for the end of an axis.


@dataclasses.dataclass(frozen=True)
class Size:
    """A constant times powers of symbols. A symbol is the set of the sizes that were broadcast together to give it."""

    factor: int
    powers: frozenset[tuple[frozenset[Hashable], int]]

    def __mul__(self, other: Any) -> Any:
        return _scaled(self, other, 1)

    __rmul__ = __mul__

    def members(self) -> frozenset[Hashable]:
        (members, power), *others = self.powers
        return members if (self.factor, power, others) == (1, 1, []) else frozenset([self])


def _symbol(*members: Hashable) -> Size:
    return Size(1, frozenset([(frozenset(members), 1)]))


def _scaled(size: Any, other: Any, sign: int) -> Any:
    (first, powers), (second, others) = (
        (it, Counter()) if isinstance(it, int) else (it.factor, Counter(dict(it.powers))) for it in (size, other)
    )
    (powers.update if sign > 0 else powers.subtract)(others)
    if sign < 0 and (not second or first % second or -powers):
        return None
    factor = first * second if sign > 0 else first // second
    return Size(factor, frozenset((+powers).items())) if +powers and factor else factor


def quotient(size: Any, divisor: Any) -> Any:
    """None unless it is exact."""
    return _scaled(size, divisor, -1)


def _broadcast(first: Any, second: Any) -> Any:
    if first == second or second == 1 or (isinstance(first, int) and first != 1):
        return first
    if isinstance(first, int) or isinstance(second, int):
        return second
    members = first.members() | second.members()
    return next((it for it in (first, second) if it.members() == members), _symbol(*members))


def broadcast(*shapes: Dims) -> Dims:
    rank = max(map(len, shapes), default=0)
    padded = [(1,) * (rank - len(dims)) + dims for dims in shapes]
    return tuple(functools.reduce(_broadcast, sizes) for sizes in zip(*padded, strict=True))


def integers(value: Value | None) -> list[int] | None:
    """The elements, if they are constants."""
    items = value.items if value else None
    return list(items) if items is not None and all(isinstance(it, int) for it in items) else None


def slices(node: Node) -> dict[int, tuple[int, int, int]] | None:
    """The start, end and step on each axis of a `slice` or `strided_slice`, if they are constants."""
    axes = [axis % node.inputs[0].rank for axis in node.attrs["axes"]]
    starts, ends = integers(node.inputs[1]), integers(node.inputs[2])
    steps = integers(node.inputs[3]) if node.name == "strided_slice" else [1] * len(axes)
    if starts is None or ends is None or steps is None or min(steps, default=1) < 1:
        return None
    return dict(zip(axes, zip(starts, ends, steps, strict=True), strict=True))


def axis_of(node: Node) -> int | None:
    """Of a `concat`, `stack`, `split` or `split_with_num`, from 0."""
    axis = [node.attrs["axis"]] if node.name == "stack" else integers(node.inputs[-1])
    rank = (node.inputs[0] if node.name.startswith("split") else node.result).rank
    return axis[0] % rank if axis and rank else None


def _items(node: Node) -> Sequence[Any] | None:
    first = node.inputs[0] if node.inputs else None
    known = first.items if first else None
    match node.name:
        case "full_int_array":
            return node.attrs["value"]  # type: ignore[no-any-return]
        case "full" | "assign_value_" | "assign_value" if 0 <= math.prod(node.result.shape) <= 8:
            values = node.attrs.get("values") or [node.attrs.get("value")] * math.prod(node.result.shape)
            return (
                list(map(int, values))
                if all(isinstance(it, int | float) and abs(it) < 2**53 for it in values)
                else None
            )
        case "shape" | "shape64" if first and first.dtype:
            return first.dims  # type: ignore[no-any-return]
        case "builtin.combine" if all(it and it.items is not None for it in node.inputs):
            return [item for part in node.inputs for item in part.items]
        case "stack" | "concat" | "assign" | "reshape" | "unsqueeze" | "squeeze":
            return known
        case "cast" if known and all(isinstance(it, Size) or abs(it) <= END for it in known):
            return known  # type: ignore[no-any-return]
        case "slice" if known and (found := slices(node)) and 0 in found:
            return known[slice(*found[0])]  # type: ignore[no-any-return]
        case "multiply" | "floor_divide" if known and len(known) == len(node.inputs[1].items or ()) == 1:
            item = _scaled(known[0], node.inputs[1].items[0], 1 if node.name == "multiply" else -1)
            return None if item is None else [item]
        case "scale" if known and node.attrs["bias"] == 0 and (factor := node.inputs[1].made_by("full")):
            return [it * int(factor.attrs["value"]) for it in known] if factor.attrs["value"] % 1 == 0 else None
    return None


class _Inference:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # Sizes that a reshape proves to be those of an input.
        self.same: dict[Size, Size] = {}

    def run(self) -> None:
        for node in self.graph.nodes():
            for argument in node.block.arguments:
                self.settle(argument, None)
            is_known = (
                node.result.dtype and all(it.dtype or parts_of(it) for it in node.inputs if it)
                if node.results
                else False
            )
            # A tensor that is written may be resized too.
            found = self.dims(node) if is_known and node.is_free else None
            for index, value in enumerate(node.results):
                self.settle(value, self.part(node, index) if node.name == "builtin.split" else None if index else found)
            if node.results and node.is_free:
                is_small = node.result.dtype in ("int32", "int64") and node.result.rank <= 1
                items = _items(node) if is_small or node.name == "builtin.combine" else None
                node.result.items = None if items is None else tuple(items)

    def settle(self, value: Value, found: Sequence[Any] | None) -> None:
        found = found if found is not None and len(found) == value.rank else [None] * value.rank
        value.dims = tuple(
            own if own >= 0 else self.same.get(size := _symbol((value, axis)) if it is None else it, size)
            for axis, (own, it) in enumerate(zip(value.shape, found, strict=True))
        )

    def part(self, node: Node, index: int) -> Sequence[Any] | None:
        split = node.inputs[0].made_by("split", "split_with_num")
        if not split or (axis := axis_of(split)) is None:
            return None
        return [None if at == axis else size for at, size in enumerate(split.inputs[0].dims)]

    def dims(self, node: Node) -> Sequence[Any] | None:
        """None stands for a new symbol."""
        name, attrs, inputs = node.name, node.attrs, node.inputs
        x: Dims = inputs[0].dims if inputs and inputs[0] else ()
        if name.startswith(FUSED):
            return [None if size == -1 else size for size in node.result.dims]
        if name in _KEEP_DIMS or name == "scale":
            return x
        if name == "swiglu":
            return (*x[:-1], None)
        if name in POINTWISE:
            return broadcast(*(it.dims for it in inputs if it))
        if name in _IMAGES and len(x) == 4 and attrs["data_format"] == "NCHW":
            return [x[0], None, *(self.pixels(node, axis) for axis in (0, 1))]
        match name:
            case "transpose":
                return [x[axis] for axis in attrs["perm"]]
            case "reshape" if (target := inputs[1].items) is not None and 0 not in target[len(x) :]:
                return self.reshaped(node, [x[axis] if size == 0 else size for axis, size in enumerate(target)])
            case "flatten" if x:
                first, last = attrs["start_axis"] % len(x), attrs["stop_axis"] % len(x) + 1
                return (*x[:first], math.prod(x[first:last]), *x[last:])
            case "unsqueeze" if (axes := integers(inputs[1])) is not None:
                dims = list(x)
                for axis in axes:
                    dims.insert(axis % (len(dims) + 1), 1)
                return dims
            case "squeeze" if x and (axes := integers(inputs[1])):
                return [size for at, size in enumerate(x) if size != 1 or not {at, at - len(x)} & {*axes}]
            case "matmul" if len(x) > 1 and len(y := inputs[1].dims) > 1:
                rows, columns = x[-1 if attrs["transpose_x"] else -2], y[-2 if attrs["transpose_y"] else -1]
                return (*broadcast(x[:-2], y[:-2]), rows, columns)
            case "embedding":
                return (*x, None)
            case "gather_nd":
                return (*inputs[1].dims[:-1], *[None] * (node.result.rank - inputs[1].rank + 1))
            case "mean" | "sum" | "max" | "min" if (axes := attrs.get("axis") or integers(inputs[-1])) and x:
                gone = {axis % len(x) for axis in axes}
                return [1 if at in gone else size for at, size in enumerate(x) if attrs["keepdim"] or at not in gone]
            case "expand" | "tile" if (given := inputs[1].items) is not None:
                rank = node.result.rank
                pairs = zip((1,) * (rank - len(x)) + x, (1,) * (rank - len(given)) + given, strict=False)
                return [own * it if name == "tile" else own if it == -1 else it for own, it in pairs]
            case "full_batch_size_like":
                return [
                    x[attrs["input_dim_idx"]] if at == attrs["output_dim_idx"] else None
                    for at in range(node.result.rank)
                ]
            case "full_with_tensor":
                return inputs[1].items  # type: ignore[no-any-return]
            case "arange" if _constant(inputs[0]) == 0 and _constant(inputs[2]) == 1:
                return inputs[1].items  # type: ignore[no-any-return]
            case "slice" | "strided_slice" | "repeat_interleave" if x:
                cut = {axis % len(x) for axis in attrs.get("axes", [attrs.get("axis")])}
                gone = {axis % len(x) for axis in attrs.get("decrease_axis", [])}
                return [None if at in cut else size for at, size in enumerate(x) if at not in gone]
            case "concat" | "stack" if (parts := parts_of(inputs[0])) and (along := axis_of(node)) is not None:
                # Paddle passes over an empty part, whatever its shape.
                first = next((it.dims for it in parts if 0 not in it.dims), ())
                if name == "stack":
                    return (*first[:along], None, *first[along:])
                total = _symbol(("sum", *(it.dims[along : along + 1] for it in parts)))
                return (*first[:along], total, *first[along + 1 :])
        return None

    def pixels(self, node: Node, axis: int) -> Any:
        attrs, size = node.attrs, node.inputs[0].dims[2 + axis]
        if node.name.endswith("interp"):
            scale = attrs["scale"][axis] if len(attrs["scale"]) == 2 and not any(node.inputs[1:]) else 0
            return size * int(scale) if scale >= 1 and scale % 1 == 0 else None
        if "conv2d" not in node.name or "transpose" in node.name or attrs["padding_algorithm"] != "EXPLICIT":
            return None
        paddings = attrs["paddings"] if len(attrs["paddings"]) == 4 else [it for it in attrs["paddings"] for _ in "ab"]
        lost = (node.inputs[1].shape[2 + axis] - 1) * attrs["dilations"][axis] - sum(paddings[2 * axis : 2 * axis + 2])
        return size if (lost, attrs["strides"][axis]) == (0, 1) else _symbol((size, lost, attrs["strides"][axis]))

    def reshaped(self, node: Node, dims: list[Any]) -> list[Any]:
        total = math.prod(node.inputs[0].dims)
        if -1 in dims:
            rest = quotient(total, math.prod(size for size in dims if size != -1))
            return [rest if size == -1 else size for size in dims]
        before, after = (Counter(it for it in sizes if isinstance(it, Size)) for sizes in (node.inputs[0].dims, dims))
        if node.block is self.graph.body and (before - after).total() == (after - before).total() == 1:
            [old], [new] = before - after, after - before
            if quotient(total, old) == quotient(math.prod(dims), new) and new.members() < old.members():
                self.same[old] = new
        return dims


def _constant(value: Value) -> Any:
    return node.attrs["value"] if (node := value.made_by("full")) else None


def infer(graph: Graph) -> None:
    inference = _Inference(graph)
    inference.run()
    if inference.same:
        inference.run()
