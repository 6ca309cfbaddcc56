"""Operations that only rearrange a tensor. Our ops read through them, so that they cost nothing."""

import functools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

from .graph import Dims, Node, Value
from .sizes import RESHAPES, axis_of, slices

# One step of a view, as `oarlock.ops._views` reads it.
Step = tuple[str, Any]


def _reshape_sizes(source: Dims, dims: Dims) -> list[Any] | None:
    """Each is a number, a list with the axis of the source that has it, or the one -1."""
    sizes = [size if isinstance(size, int) else [source.index(size)] if size in source else -1 for size in dims]
    return sizes if sizes.count(-1) <= 1 else None


def step_to(value: Value) -> tuple[Value, Step] | None:
    """What `value` is a view of, and how."""
    node = value.node
    if not node or not node.is_free or not value.dtype or (value is not node.result and node.name != "builtin.split"):
        return None
    source: Any = node.inputs[0] if node.inputs else None
    if node.name == "transpose":
        return source, ("permute", [axis % value.rank for axis in node.attrs["perm"]])
    if node.name in RESHAPES and (sizes := _reshape_sizes(source.dims, value.dims)) is not None:
        return source, ("reshape", sizes)
    if node.name in ("slice", "strided_slice") and source.dtype and (found := slices(node)):
        gone = {axis % source.rank for axis in node.attrs.get("decrease_axis", [])}
        if source.rank - len(gone) == value.rank:
            cuts = [found.get(axis) for axis in range(source.rank)]
            return source, ("index", [cut[0] if cut and axis in gone else cut for axis, cut in enumerate(cuts)])
    if node.name == "builtin.split" and (split := source.made_by("split", "split_with_num")):
        axis = axis_of(split)
        if axis is not None and -1 not in (lengths := [part.shape[axis] for part in node.results]):
            start = sum(lengths[: node.results.index(value)])
            return split.inputs[0], ("index", [*[None] * axis, (start, start + value.shape[axis], 1)])
    return None


def absorb(value: Value, *, is_strided: bool) -> tuple[Value, list[Step]]:
    """The tensor that `value` is a view of. An op that is not `strided` in it takes only reshapes."""
    steps: list[Step] = []
    while (found := step_to(value)) and not is_constant(value):
        source, step = found
        if step[0] != "reshape" and not is_strided:
            break
        # Adding or dropping axes of one element works on any strides. Other reshapes need a row-major tensor.
        if step[0] == "reshape" and [it for it in source.dims if it != 1] != [it for it in value.dims if it != 1]:
            is_strided = False
        value, steps = source, [step, *steps]
    return value, steps


def describe(views: dict[str, list[Step]]) -> str:
    return json.dumps({name: steps for name, steps in views.items() if steps}, separators=(",", ":"))


def is_constant(value: Value) -> bool:
    return constant(value) is not None


def constant(value: Value) -> Callable[[], Any] | None:
    """Loads a parameter, or a view of one."""
    if node := value.made_by("parameter"):
        return node.attrs.get("load") if -1 not in value.shape else None
    if -1 in value.shape or not (found := step_to(value)) or not (load := constant(found[0])):
        return None
    return functools.partial(_apply, load, found[1], value.shape)


def _apply(load: Callable[[], Any], step: Step, shape: list[int]) -> Any:
    kind, how = step
    if kind == "index":
        return load()[tuple(it if isinstance(it, int) else slice(*it or [None]) for it in how)]
    return load().transpose(how) if kind == "permute" else load().reshape(shape)


def transpose(anchor: Node, x: Value, order: Sequence[int]) -> Value:
    if inner := x.made_by("transpose"):
        x, order = inner.inputs[0], [inner.attrs["perm"][axis] % x.rank for axis in order]
    if list(order) == list(range(x.rank)):
        return x
    return anchor.emit("transpose", [x], x, tuple(x.dims[axis] for axis in order), perm=list(order))


def reshape(anchor: Node, x: Value, dims: Dims) -> Value | None:
    """`x` has as many elements as `dims`. None if that needs sizes to be computed at run time."""
    chain = [x]
    while inner := chain[-1].made_by(*RESHAPES):
        chain.append(inner.inputs[0])
    if same := next((it for it in reversed(chain) if it.dims == dims), None):
        return same
    for source in reversed(chain):
        # To Paddle, 0 keeps the size that is there.
        kept = [size == source.dims[at] for at, size in enumerate(dims[: source.rank])] + [False] * len(dims)
        sizes = [size if isinstance(size, int) else 0 if keeps else -1 for size, keeps in zip(dims, kept, strict=False)]
        if sizes.count(-1) <= 1 and 0 not in dims:
            return anchor.emit("reshape", [source, anchor.integers(sizes)], x, dims)
        ones = [at for at, size in enumerate(dims) if size == 1]
        if source.dims == tuple(size for size in dims if size != 1):
            return anchor.emit("unsqueeze", [source, anchor.integers(ones)], x, dims)
    return None


def columns(anchor: Node, x: Value, start: int, end: int, step: int = 1) -> Value:
    """A slice of the last axis."""
    bounds = [anchor.integers([it]) for it in (start, end, step)]
    dims = (*x.dims[:-1], math.ceil((end - start) / step))
    return anchor.emit("strided_slice", [x, *bounds], x, dims, axes=[x.rank - 1])
