"""Rewrites a finished graph so that its ops' writes mean what they do in dygraph.

Paddle's passes take every value for immutable: they merge, fold, reorder, prune and overwrite at will. So a write is
made a step from one value to the next, which all later readers take, and barriers keep the rest true:

- A temporary is copied before it is written, since Paddle may have made it share memory with another, or a constant.
- An input, parameter or buffer is written where it is. The write waits for the earlier readers, whose results are
  copied in case they share its memory, and the graph's outputs wait for the write.
- A contiguous view is copied back to its base, and made again when that changes. For any other view, to use what
  dygraph might have changed is an error.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import paddle
from paddle.autograd.backward_utils import ValueDict, ValueSet

from . import _barriers, _views

# They read no element.
_SIZES = ("pd_op.shape", "pd_op.shape64", "pd_op.numel")


class Write(NamedTuple):
    operator: Any
    operand: int
    result: int
    op: str
    parameter: str

    def __str__(self) -> str:
        return f"{self.op} writes to {self.parameter}"


class RefusalError(RuntimeError):
    """A write that works in dygraph, and cannot in a graph."""


@dataclass(eq=False)
class _Tensor:
    """What dygraph would take for one tensor."""

    first: Any
    block: Any
    is_lasting: bool = False
    bases: list[tuple["_Tensor", _views.View]] = field(default_factory=list)
    views: list[tuple["_Tensor", _views.View]] = field(default_factory=list)
    # One that shares memory with it, if any; and how many are still to come, by Paddle's own operators too.
    write: Write | None = None
    writes_left: int = 0

    # The rest changes as the graph is walked.
    value: Any = None
    is_private: bool = False  # Only the next write will see the value's memory.
    is_stale: bool = False  # Its base has changed.
    missed: list[_views.View] = field(default_factory=list)  # Its views whose writes the value lacks.
    awaited: list[Any] = field(default_factory=list)
    snapshot: Any = None

    @property
    def is_exact(self) -> bool:
        """Whether it is certain which elements of its base it has, and so on up."""
        return all(view.is_contiguous and base.is_exact for base, view in self.bases)

    def follows(self, value: Any) -> bool:
        """Whether `self.value` takes the place of that one. Paddle looks after its own writes to other tensors."""
        return bool(self.write or self.first.is_same(value))

    def with_bases(self) -> list["_Tensor"]:
        return [self, *(tensor for base, _ in self.bases for tensor in base.with_bases())]

    def with_views(self) -> list["_Tensor"]:
        return [self, *(tensor for view, _ in self.views for tensor in view.with_views())]

    def overlapping(self) -> set["_Tensor"]:
        found = set(self.with_views())
        for base, view in self.bases:
            found |= base.overlapping() - {
                t for it, its in base.views if its.is_apart_from(view) for t in it.with_views()
            }
        return found


class Rewriter:
    def __init__(self, program: Any, outputs: Any, writes: Sequence[Write], *, is_trained: bool) -> None:
        self.program, self.outputs, self.is_trained = program, outputs, is_trained
        self.returned = ValueSet([it for it in paddle.utils.flatten(outputs) if isinstance(it, paddle.pir.Value)])
        self.writes: dict[int, list[Write]] = {}
        for write in writes:
            self.writes.setdefault(write.operator.id(), []).append(write)
        self.tensors = ValueDict()
        self.refusal = ""
        self._anchor: Any = None
        self._survey(program.global_block())

    def written(self) -> list[_Tensor]:
        """The inputs, parameters and buffers that the graph writes."""
        return list(dict.fromkeys(t for t in self.tensors.values() if t.is_lasting and t.write))

    def rewrite(self) -> Any:
        """Returns the graph's new outputs."""
        block = self.program.global_block()
        self._walk(block)
        paddle.pir.set_insertion_point_to_block_end(block)
        done = None
        for tensor in self.written():
            # As the last reader of the last value, this also keeps Paddle from reusing that one's memory.
            tensor.value = _barriers.commit(self._current(tensor), tensor.first)
            done = _barriers.share(self.anchor if done is None else done, tensor.value)
        finished = ValueDict()

        def finish(output: Any) -> Any:
            if not isinstance(output, paddle.pir.Value) or (tensor := self.tensors.get(output)) is None:
                return output
            value = self._current(tensor) if tensor.follows(output) else output
            if (earlier := finished.get(value)) is not None:
                # It is still one tensor, but a saved model returns each value only once.
                return _barriers.share(earlier, earlier) if tensor.write else earlier
            barrier = _barriers.share if tensor.is_lasting and tensor.write else _barriers.duplicate
            finished[value] = value if done is None else barrier(value, done, self.refusal)
            return finished[value]

        return paddle.utils.map_structure(finish, self.outputs)

    @property
    def anchor(self) -> Any:
        """A value that Paddle cannot fold to a constant, and so neither what waits for it."""
        if self._anchor is None:
            here = paddle.pir.get_current_insertion_point()
            paddle.pir.set_insertion_point(self.program.global_block().ops[0])
            self._anchor = paddle.tensor.array_length(paddle.tensor.create_array("float32"))
            paddle.pir.set_insertion_point(here)
        return self._anchor

    def _updates(self, operator: Any) -> list[tuple[Any, Any, Write | None]]:
        """Each next value that the operator gives, the value that it follows, and the write if it is an op's."""
        if writes := self.writes.get(operator.id()):
            return [(operator.result(it.result), operator.operand_source(it.operand), it) for it in writes]
        return [(result, target, None) for result, target in _views.updates(operator)]

    def _survey(self, block: Any) -> None:
        """Finds the tensors, and those that share memory with what an op writes."""
        for value in block.args():
            self.tensors[value] = _Tensor(value, block)
        for operator in _steps(block):
            for inner in operator.blocks():
                self._survey(inner)
            is_lasting = operator.name() in ("pd_op.data", "builtin.parameter")
            for value in _results(operator):
                self.tensors[value] = _Tensor(value, block, is_lasting)
            for value, view in _views.views(operator):
                if (tensor := self.tensors.get(value)) and (base := self.tensors.get(view.base)):
                    tensor.bases.append((base, view))
                    base.views.append((tensor, view))
                    tensor.write = base.write
            for value, target, write in self._updates(operator):
                if (tensor := self.tensors.get(target)) is None:
                    continue
                self.tensors[value] = tensor
                for base in tensor.with_bases():
                    base.writes_left += 1
                    if write and (base.block != block or base.first.get_defining_op() is None):
                        raise RefusalError(
                            f"{write} inside an `if` or a loop on a tensor, and Paddle would lose a write to what was "
                            "made outside it; call the op outside, or on a clone() that you assign"
                        )
                    for view in base.with_views() if write else ():
                        view.write = view.write or write

    def _walk(self, block: Any) -> None:
        for operator in _steps(block):
            paddle.pir.set_insertion_point(operator)
            updates = [(value, self.tensors.get(target), write) for value, target, write in self._updates(operator)]
            updates = [(value, tensor, write) for value, tensor, write in updates if tensor and tensor.write]
            read = self._feed(operator, block, [tensor for _, tensor, _ in updates])
            for inner in operator.blocks():
                self._walk(inner)

            paddle.pir.set_insertion_point_after(_last_part(operator))
            for value in _results(operator):
                if (tensor := self.tensors[value]).first.is_same(value) and not (tensor.is_lasting and tensor.write):
                    tensor.value = value
            for tensor in read:
                self._shield(operator, tensor)
            for value, tensor, write in updates:
                self._advance(tensor, value, write)
                tensor.is_private = not tensor.bases

    def _feed(self, operator: Any, block: Any, updated: list[_Tensor]) -> list[_Tensor]:
        """Gives the operator the current values. Returns the lasting tensors whose own memory it reads."""
        operands = [(it, tensor) for it in _operands(operator) if (tensor := self.tensors.get(it.source()))]
        # What an inner block makes is fed when that is walked.
        operands = [(it, tensor) for it, tensor in operands if tensor.block == block and tensor.follows(it.source())]
        if operator.name() in _SIZES:
            return []
        self._check(operator, [tensor for _, tensor in operands], updated)
        values = {tensor: self._writable(tensor) for tensor in updated if tensor.block == block}
        made = [view for _, view in _views.views(operator)] if any(t.missed for _, t in operands) else []
        is_differentiated = any(not value.stop_gradient for value in _results(operator))
        read = []
        for operand, tensor in operands:
            if tensor not in values:
                values[tensor] = self._current(tensor, made)
                tensor.is_private = False
                if tensor.is_lasting and tensor.write:
                    if is_differentiated and operator.id() not in self.writes and self._keeps_snapshot(tensor):
                        values[tensor] = tensor.snapshot
                    else:
                        read.append(tensor)
            if not operand.source().is_same(values[tensor]):
                operand.set_source(values[tensor])
        for part in _first_parts(operator):
            part.move_before(operator)
        return read

    def _check(self, operator: Any, operands: list[_Tensor], updated: list[_Tensor]) -> None:
        for tensor in updated if operator.id() in self.writes else ():
            if (tensor.overlapping() - {tensor}).intersection(operands):
                raise RefusalError(f"{tensor.write}, and another argument overlaps it; pass a clone() of that one")
        for inner in _inner_operators(operator):
            for _, target in _views.updates(inner):
                if (outer := self.tensors.get(target)) in operands and outer.write:
                    raise RefusalError(
                        f"{outer.write}, and an `if` or a loop on a tensor writes the same memory, which Paddle would "
                        "lose; assign outside it, or to a clone()"
                    )

    def _keeps_snapshot(self, tensor: _Tensor) -> bool:
        """A backward pass reads the tensor later, maybe after another run."""
        if not self.is_trained:
            self.refusal = (
                f"{tensor.write}, and a gradient needs what that held before. The graph was built in eval() mode, "
                "which keeps no copy; build or save it in train() mode"
            )
        elif tensor.snapshot is None:
            tensor.snapshot = _barriers.duplicate(tensor.value, self.anchor)
            tensor.awaited.append(tensor.snapshot)
        return self.is_trained

    def _shield(self, reader: Any, tensor: _Tensor) -> None:
        """Keeps a reader's results apart from the memory of a lasting tensor, and has the next write wait for them."""
        name = reader.name()
        always_shares = reader.num_regions() or name.startswith("pd_op.share_data")
        for value in _results(reader):
            result = self.tensors[value]
            if not result.first.is_same(value) or name.startswith("custom_op.oarlock_"):
                tensor.awaited.append(value)
            elif (tensor.writes_left or result.writes_left or always_shares) and self._is_used(value):
                if result.value.is_same(value):
                    result.value = _barriers.duplicate(value, self.anchor)
                tensor.awaited.append(result.value)

    def _is_used(self, value: Any) -> bool:
        return not value.use_empty() or value in self.returned

    def _current(self, tensor: _Tensor, wanted: Sequence[_views.View] = ()) -> Any:
        """If only some views of it are wanted, the rest may be out of date."""
        lacks_write = any(not wanted or not all(it.is_apart_from(view) for it in wanted) for view in tensor.missed)
        if lacks_write or (tensor.is_stale and not tensor.is_exact):
            raise RefusalError(
                f"{tensor.write}, which may share its memory with a tensor that is used afterwards, through a view "
                "that is not contiguous or the result of an `if` or a loop. A graph copies those, and would lose the "
                "write. If a copy is meant, clone() the view. If not, write to a clone() and assign that, as in "
                "`x[:, i] = part`, and take other views after the write"
            )
        if tensor.is_stale:
            [(base, view)] = tensor.bases
            source = self._current(base, [view])
            tensor.value, tensor.is_stale, base.is_private = view.take(source), False, False
            tensor.value.stop_gradient = source.stop_gradient or tensor.first.stop_gradient
            if base.is_lasting:
                tensor.value = _barriers.duplicate(tensor.value, self.anchor)
                base.awaited.append(tensor.value)
        elif tensor.value is None:
            tensor.value = _barriers.share(tensor.first, self.anchor) if tensor.is_lasting else tensor.first
        return tensor.value

    def _writable(self, tensor: _Tensor, wanted: Sequence[_views.View] = ()) -> Any:
        value = self._current(tensor, wanted)
        if not tensor.is_lasting:
            return value if tensor.is_private else _barriers.duplicate(value, self.anchor)
        for earlier in tensor.awaited:
            value = _barriers.share(value, earlier)
        return value

    def _advance(self, tensor: _Tensor, value: Any, write: Write | None, through: _views.View | None = None) -> None:
        """`value` follows a write to the tensor, or `through` a view of it. If it is None, it cannot be had."""
        tensor.writes_left -= 1
        if value is None and through:
            tensor.missed.append(through)
        else:
            tensor.value, tensor.awaited, tensor.snapshot, tensor.is_private = value, [], None, False
        for other, view in tensor.views:
            if view is not through and not (through and view.is_apart_from(through)):
                # Paddle's own writes to other views stay as Paddle has them: it builds its indexing from those.
                for stale in other.with_views():
                    if stale.value is not None and (write or stale.is_exact):
                        stale.is_stale, stale.is_private = True, False
        for base, view in tensor.bases:
            if value is not None and tensor.is_exact:
                target = self._current(base) if view.is_whole and not base.is_lasting else self._writable(base, [view])
                whole = view.put(value, target)
                self._advance(base, _barriers.commit(whole, target) if base.is_lasting else whole, write, view)
            elif write:
                self._advance(base, None, write, view)


def _steps(block: Any) -> list[Any]:
    """Paddle packs a list of operands with one more operator, and unpacks results likewise. Those count as parts."""
    return [operator for operator in block.ops if operator.name() not in ("builtin.combine", "builtin.split")]


def _first_parts(operator: Any) -> list[Any]:
    makers = [value.get_defining_op() for value in operator.operands_source() if value.initialized()]
    return [maker for maker in makers if maker is not None and maker.name() == "builtin.combine"]


def _later_parts(operator: Any) -> list[Any]:
    users = [user for value in operator.results() if value.initialized() for user in value.all_used_ops()]
    return [user for user in users if user.name() == "builtin.split"]


def _last_part(operator: Any) -> Any:
    return [operator, *_later_parts(operator)][-1]


def _results(operator: Any) -> list[Any]:
    return [
        value for part in [operator, *_later_parts(operator)] for value in part.results() if _views.is_tensor(value)
    ]


def _inner_operators(operator: Any) -> Iterator[Any]:
    for block in operator.blocks():
        for inner in block.ops:
            yield inner
            yield from _inner_operators(inner)


def _operands(operator: Any) -> list[Any]:
    parts = [*_first_parts(operator), operator, *_inner_operators(operator)]
    return [operand for part in parts for operand in part.operands() if operand.source().initialized()]
