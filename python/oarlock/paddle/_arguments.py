"""Looks after the tensors that a graph of `to_static` writes, at each run. The graph cannot see their strides, their
addresses or their history.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import paddle

from . import _barriers


class Written(NamedTuple):
    cause: str  # As in "append writes to cache".
    has_gradient: bool  # Whether it comes to depend on something that is trained.


Argument = tuple[Any, Written | None]
Graph = Callable[[Any], Any]


class Arguments:
    def __init__(self, inputs: list[Written | None], held: list[Argument], in_dygraph: Graph | None) -> None:
        """`held` has the parameters and buffers. `in_dygraph` stands in for the graph where that would be wrong."""
        self.inputs, self.held, self.held_spans, self.in_dygraph = inputs, held, _spans(held), in_dygraph
        strided = next((written for tensor, written in held if written and not tensor.is_contiguous()), None)
        self.held_obstacle = strided and f"{strided.cause}, which a graph would copy as it is strided; hold a clone()"

    def run(self, graph: Graph, inputs: Any) -> Any:
        flat = paddle.utils.flatten(inputs)
        places = [index for index, item in enumerate(flat) if isinstance(item, paddle.Tensor | np.ndarray)]
        given = {
            i: (flat[i], it) for i, it in zip(places, self.inputs, strict=False) if isinstance(flat[i], paddle.Tensor)
        }
        if obstacle := self._obstacle(list(given.values())):
            if not self.in_dygraph:
                raise RuntimeError(obstacle)
            return self.in_dygraph(inputs)
        written = {index: (tensor, it) for index, (tensor, it) in given.items() if it}
        copied = [index for index, (tensor, _) in written.items() if not tensor.is_contiguous()]
        for index in copied:
            flat[index] = flat[index].clone()
        outputs = graph(paddle.utils.pack_sequence_as(inputs, flat) if copied else inputs)
        for index, (tensor, it) in written.items():
            if paddle.is_grad_enabled() and it.has_gradient and (tensor.stop_gradient or not tensor.is_leaf):
                after = flat[index].detach().clone()
                after.stop_gradient = False
                paddle.assign(_barriers.share(after, after.detach(), f"{it.cause}, which has no gradient"), tensor)
            elif index in copied:
                paddle.assign(flat[index].detach(), tensor.detach())
        for tensor, is_written in [*written.values(), *self.held]:
            if is_written:
                tensor._bump_inplace_version()
        return outputs

    def _obstacle(self, given: list[Argument]) -> str | None:
        place = paddle.framework._current_expected_place()
        for tensor, written in given:
            if written and not tensor.place._equals(place):
                return f"{written.cause}, which a graph would copy from {tensor.place}; move it to {place}"
        # A model may hold hundreds of tensors, which seldom move. So they are looked at again only on suspicion.
        arguments, spans = given + self.held, np.concatenate([_spans(given), self.held_spans])
        rows = [index for index, (_, written) in enumerate(arguments) if written]
        meets = (spans[rows, :1] < spans[:, 1]) & (spans[:, 0] < spans[rows, 1:])
        meets[range(len(rows)), rows] = False
        for row, other in np.argwhere(meets):
            tensor, written = arguments[rows[row]]
            if written and _overlap(tensor, arguments[other][0]):
                return (
                    f"{written.cause}, which shares memory with another input, parameter or buffer of the graph. A "
                    "graph cannot order their uses; pass one tensor and take views of it inside, or pass a clone()"
                )
        return self.held_obstacle


def _span(tensor: Any) -> tuple[int, int]:
    if 0 in (shape := tensor.shape) or not tensor._is_initialized():
        return 0, 0
    start, last = (
        tensor.data_ptr(),
        sum((size - 1) * stride for size, stride in zip(shape, tensor.strides, strict=True)),
    )
    return start, start + (last + 1) * tensor.element_size()


def _spans(arguments: list[Argument]) -> Any:
    return np.array([_span(tensor) for tensor, _ in arguments], np.int64).reshape(-1, 2)


def _overlap(first: Any, second: Any) -> bool:
    """Views may interleave, as two columns do. NumPy tells from their addresses alone."""

    def outline(tensor: Any) -> Any:
        size = tensor.element_size()
        layout = {"shape": tuple(tensor.shape), "strides": tuple(size * stride for stride in tensor.strides)}
        interface = {"version": 3, "data": (tensor.data_ptr(), True), "typestr": f"|V{size}", **layout}
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    return bool(np.shares_memory(outline(first), outline(second)))
