"""Which operators of a graph give what dygraph would make a view. In a graph they copy."""

from dataclasses import dataclass
from typing import Any

import paddle

_RESHAPES = {
    "pd_op.reshape",
    "pd_op.flatten",
    "pd_op.squeeze",
    "pd_op.unsqueeze",
    "pd_op.share_data_",
    "pd_op.share_data",
}
_OTHER_VIEWS = {
    f"pd_op.{name}"
    for name in ("strided_slice", "transpose", "diagonal", "as_real", "as_complex", "real", "imag", "memcpy")
}


@dataclass(frozen=True)
class View:
    """How `operator` makes one of its results of `base`."""

    operator: Any
    base: Any
    # Then a copy can stand in for it. Otherwise, a graph does not even show whether it is a view: `contiguous()` leaves
    # no operator there, and `reshape` copies only some strides.
    is_contiguous: bool
    # The range that it takes of some axes of the base, where that is known.
    spans: dict[int, range]

    @property
    def is_whole(self) -> bool:
        return self.operator.name() in _RESHAPES

    def is_apart_from(self, sibling: "View") -> bool:
        shared = [(span, sibling.spans[axis]) for axis, span in self.spans.items() if axis in sibling.spans]
        return any(ours.stop <= theirs.start or theirs.stop <= ours.start for ours, theirs in shared)

    def take(self, base: Any) -> Any:
        """Adds the operators that make a contiguous view of another value of the base."""
        if self.is_whole:
            return _reshaped(base, self.operator.result(0))
        axes, starts, ends, dropped = self._slice()
        return paddle._C_ops.slice(base, axes, starts, ends, self.operator.attrs()["infer_flags"], dropped)

    def put(self, view: Any, base: Any) -> Any:
        """Adds the operators that bring the contents of a contiguous view to `base`, and returns its next value."""
        if self.is_whole:
            return _reshaped(view, base)
        axes, starts, ends, dropped = self._slice()
        return paddle._C_ops.set_value_with_tensor_(base, view, starts, ends, [1] * len(axes), axes, dropped, [])

    def _slice(self) -> tuple[list[int], Any, Any, list[int]]:
        attributes = self.operator.attrs()
        starts, ends = (_constant(bound) or bound for bound in self.operator.operands_source()[1:])
        return attributes["axes"], starts, ends, attributes["decrease_axis"]


def _reshaped(value: Any, like: Any) -> Any:
    if -1 not in like.shape and 0 not in like.shape:
        return paddle.reshape(value, like.shape)
    result = paddle.reshape(value, paddle.shape(like))
    result.set_type(like.type())
    return result


def _constant(value: Any) -> list[int] | None:
    maker = value.get_defining_op()
    return maker.attrs()["value"] if maker is not None and maker.name() == "pd_op.full_int_array" else None


def _of_slice(operator: Any) -> View:
    base, starts, ends = operator.operands_source()
    attributes, shape, spans = operator.attrs(), base.shape, {}
    axes = [axis % len(shape) for axis in attributes["axes"]]
    for axis, start, end in zip(axes, _constant(starts) or [], _constant(ends) or [], strict=False):
        if shape[axis] >= 0:
            spans[axis] = range(shape[axis])[start:end]
        elif min(start, end) >= 0:
            spans[axis] = range(start, end)
    dropped = [axis % len(shape) for axis in attributes["decrease_axis"]]
    is_contiguous = all(axis in dropped or shape[axis] == 1 for axis in range(max(axes, default=0)))
    return View(operator, base, is_contiguous, spans)


def views(operator: Any) -> list[tuple[Any, View]]:
    """Each result that is a view, once for each value that it may be a view of."""
    name = operator.name()
    if name == "pd_op.slice" and operator.operand_source(0).is_dense_tensor_type():
        return [(operator.result(0), _of_slice(operator))]
    if name in _RESHAPES or name in _OTHER_VIEWS:
        return [(operator.result(0), View(operator, operator.operand_source(0), name in _RESHAPES, {}))]
    if name == "pd_op.unbind":
        base = operator.operand_source(0)
        axis = operator.attrs()["axis"] % len(base.shape)
        parts = [part for user in operator.result(0).all_used_ops() for part in enumerate(user.results())]
        return [(part, View(operator, base, False, {axis: range(i, i + 1)})) for i, part in parts]
    if name in ("pd_op.if", "pd_op.while"):
        return _of_control_flow(operator)
    return []


def _of_control_flow(operator: Any) -> list[tuple[Any, View]]:
    """A result is whatever a branch yields, and a loop may not run at all."""
    results = operator.results()
    sources = list(zip(results, operator.operands_source()[1:], strict=False))
    for block in operator.blocks():
        if not results or not block.ops:
            continue
        yielded = block.ops[-1].operands_source()[-len(results) :]
        for result, value in zip(results, yielded, strict=False):
            sources += [(result, origin) for origin in _origins(value, block)]
    return [(result, View(operator, source, False, {})) for result, source in sources if source.initialized()]


def _origins(value: Any, block: Any) -> list[Any]:
    """The values from outside `block` that `value` may be, or be a view of."""
    for operator in reversed(block.ops):
        bases = [view.base for result, view in views(operator) if result.is_same(value)]
        bases += [target for result, target in updates(operator) if result.is_same(value)]
        if bases:
            return [origin for base in bases for origin in _origins(base, block)]
    maker = value.get_defining_op()
    return [] if maker is None or maker.get_parent_block() == block else [value]


def updates(operator: Any) -> list[tuple[Any, Any]]:
    """Each result of one of Paddle's in-place operators, with the operand that it is the next value of."""
    name = operator.name()
    if not name.startswith("pd_op.") or not name.endswith("_") or name in _RESHAPES:
        return []
    indices = paddle.base.core.pir.get_op_inplace_info(operator).items()
    pairs = [(operator.result(result), operator.operand_source(operand)) for result, operand in indices]
    return [pair for pair in pairs if all(is_tensor(value) for value in pair)]


def is_tensor(value: Any) -> bool:
    return bool(value.initialized() and value.is_dense_tensor_type())
