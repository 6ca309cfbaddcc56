"""Functions along axes: sums and their kin, and joining."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from ... import TraceError
from ..._dtypes import DType, dtype_of
from ..numbers import node
from ..small_kernels import copy, launch_reduce
from ..tensor import TracedTensor, allocate, channels_last_order, require, sizes_of
from .allocation import fill, like
from .arithmetic import check_autocast, compute, promoted, working_dtype
from .copying import astype, broadcast, copy_of, row_major_source
from .table import supports
from .views import part, reshaped, unsqueeze

reduction = functools.partial(supports, "Reductions")
joining = functools.partial(supports, "Joining")


def _reduce(name: str, x: TracedTensor, axis: Any, keepdim: bool, dtype: DType) -> TracedTensor:
    check_autocast(f"{name} reduction", dtype)
    given = [] if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    axes = sorted({range(x.ndim)[it] for it in given}) if given and x.ndim else list(range(x.ndim))
    kept = [it for it in range(x.ndim) if it not in axes]
    first = axes[0] if axes else 0
    source = row_major_source(x.permuted([*kept[:first], *axes, *kept[first:]]))
    if name in ("maximum", "minimum"):
        require(source.sizes[first : first + len(axes)].numel() > 0, f"no elements have no {name}")
    with_ones = [1 if it in axes else size for it, size in enumerate(x.sizes)]
    out = allocate(with_ones if keepdim else [x.sizes[it] for it in kept], dtype)

    def gradient(grad: TracedTensor) -> list[TracedTensor]:
        share = grad / source.sizes[first : first + len(axes)].numel() if name == "mean" else grad
        return [broadcast(reshaped(share, with_ones), x.sizes)]

    x.trace.record([x], [out], gradient if name in ("add", "mean") else None, name)
    return launch_reduce(name, out, source, first, first + len(axes), working_dtype(dtype))


def _summed(x: TracedTensor, dtype: Any) -> tuple[TracedTensor, DType]:
    """What is added up, and the dtype of its sum."""
    if dtype is not None:
        is_exact = x.element.is_floating_point and dtype_of(dtype) in ("float32", "float64") and x.element != "float64"
        return x if is_exact else astype(x, dtype), dtype_of(dtype)
    is_kept = x.element.is_floating_point or (x.trace.dialect.name == "paddle" and x.element not in ("bool", "int32"))
    return x, x.element if is_kept else DType("int64")


@reduction("sum")
def total(x: TracedTensor, axis: Any = None, *rest: Any, keepdim: bool = False, dtype: Any = None) -> TracedTensor:
    """Paddle has the dtype before `keepdim`, and PyTorch after it."""
    for given in rest:
        keepdim, dtype = (given, dtype) if isinstance(given, bool) else (keepdim, given)
    x, dtype = _summed(x, dtype)
    return _reduce("add", x, axis, keepdim, dtype)


@reduction("mean")
def mean(x: TracedTensor, axis: Any = None, keepdim: bool = False, *, dtype: Any = None) -> TracedTensor:
    x, dtype = _summed(x, dtype)
    if not dtype.is_floating_point:
        raise TraceError("only a mean of floats can be traced")
    return _reduce("mean", x, axis, keepdim, dtype)


def _register_extreme(name: str, short: str, truth: str) -> None:
    @reduction(f"a{short}")
    def extreme(x: TracedTensor, axis: Any = None, keepdim: bool = False) -> TracedTensor:
        return _reduce(name, x, axis, keepdim, x.element)

    @reduction(short)
    def ambiguous(x: TracedTensor, axis: Any = None, keepdim: bool = False) -> TracedTensor:
        if type(axis) is TracedTensor:
            return compute(name, x, axis)
        if axis is not None and x.trace.dialect.name != "paddle":
            raise TraceError(
                f"PyTorch's {short} along an axis also gives indices, which cannot be traced; use a{short}"
            )
        return extreme(x, axis, keepdim)

    @reduction(truth)
    def holds(x: TracedTensor, axis: Any = None, keepdim: bool = False) -> TracedTensor:
        is_any = truth == "any"
        return compute("ne" if is_any else "eq", total(compute("ne" if is_any else "eq", x, 0), axis, keepdim), 0)


_register_extreme("maximum", "max", "any")
_register_extreme("minimum", "min", "all")


def _shifted(x: TracedTensor, axis: Any) -> tuple[Any, Any]:
    """In at least float32, less its maximum, and that maximum."""
    if not x.element.is_floating_point:
        raise TraceError("only a softmax or logsumexp of floats can be traced")
    check_autocast("exp", x.element)
    wide: Any = astype(row_major_source(x), working_dtype(x.element))
    greatest = wide.detach().amax(axis, True)
    greatest = compute("where", greatest, 0, greatest.isfinite())
    return wide - greatest, greatest


@reduction("logsumexp")
def logsumexp(x: TracedTensor, axis: Any = None, keepdim: bool = False) -> TracedTensor:
    rest, greatest = _shifted(x, axis)
    sums = rest.exp().sum(axis, keepdim=keepdim)
    return astype(sums.log() + reshaped(greatest, sums.sizes), x.element)


def _softmax(is_log: bool, x: TracedTensor, axis: int | None, *, dtype: Any = None) -> TracedTensor:
    if axis is None:
        raise TraceError("a softmax can be traced only along an axis that is given")
    rest, _ = _shifted(x := astype(x, dtype or x.element), axis)
    sums = (powers := rest.exp()).sum(axis, keepdim=True)
    # A row that holds an infinity is all NaN.
    sums = sums + (sums - sums)
    return astype(rest - sums.log() if is_log else powers / sums, x.element)


reduction("softmax *.nn.functional.softmax")(functools.partial(_softmax, False))
reduction("log_softmax *.nn.functional.log_softmax")(functools.partial(_softmax, True))


@reduction("cumsum")
def cumsum(x: TracedTensor, axis: int | None = None, dtype: Any = None) -> TracedTensor:
    x, dtype = _summed(reshaped(x, [x.numel()]) if axis is None else x, dtype)
    check_autocast("cumsum reduction", dtype)
    out, first = allocate(x.sizes, dtype), range(max(x.ndim, 1))[axis or 0]
    x.trace.record([x], [out], None, "cumsum")
    return launch_reduce("cumsum", out, row_major_source(x), first, min(first + 1, x.ndim), working_dtype(dtype))


@joining("*.cat *.concat *.concatenate")
def cat(x: Sequence[TracedTensor], axis: int = 0) -> TracedTensor:
    first, axis = x[0], range(x[0].ndim)[axis]
    others = [(*it.sizes[:axis], *it.sizes[axis + 1 :]) for it in x]
    fits = functools.reduce(operator.and_, (first.sizes[:axis] + first.sizes[axis + 1 :] == it for it in others))
    require(fits, f"tensors of shapes {tuple(it.sizes for it in x)} cannot be joined along axis {axis}")
    sizes = [*first.sizes[:axis], sum(it.sizes[axis] for it in x), *first.sizes[axis + 1 :]]
    last = channels_last_order(first.ndim)
    keeps_format = first.trace.dialect.name == "torch" and first.ndim in (4, 5) and all(it.order == last for it in x)
    out, start = allocate(sizes, functools.reduce(promoted, (it.element for it in x)), last * keeps_format), 0
    for piece in x:
        copy_of(piece, part(out, axis, start, piece.sizes[axis]))
        start += piece.sizes[axis]
    return out


@joining("*.stack")
def stack(x: Sequence[TracedTensor], axis: int = 0) -> TracedTensor:
    return cat([unsqueeze(it, axis) for it in x], axis)


@joining("x.repeat tile")
def tile(x: TracedTensor, *counts: Any, shape: Any = None, axis: Any = None) -> TracedTensor:
    repeats = sizes_of(counts or [axis if shape is None else shape])
    repeats = [1] * (x.ndim - len(repeats)) + repeats
    x = x[(None,) * (len(repeats) - x.ndim)]
    sizes = [it for pair in zip(repeats, x.sizes, strict=True) for it in pair]
    repeated = broadcast(x[(None, slice(None)) * x.ndim], sizes)
    return reshaped(copy_of(repeated, allocate(sizes, x.element)), list(map(operator.mul, repeats, x.sizes)))


@joining("repeat_interleave")
def repeat_interleave(x: TracedTensor, repeats: Any, axis: int | None = None) -> TracedTensor:
    x, axis = (reshaped(x, [x.numel()]), 0) if axis is None else (x, range(x.ndim)[axis])
    sizes = [*x.sizes[: axis + 1], *sizes_of([repeats]), *x.sizes[axis + 1 :]]
    repeated = copy_of(broadcast(unsqueeze(x, axis + 1), sizes), allocate(sizes, x.element))
    return reshaped(repeated, [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]])


@joining("flip")
def flip(x: TracedTensor, *axes: Any, axis: Any = None) -> TracedTensor:
    chosen = sorted({range(x.ndim)[it] for it in sizes_of(axes or [axis])})
    source = x.laid_out(x.sizes, [-step if at in chosen else step for at, step in enumerate(x.steps)], False, False)
    source.start += sum(node("max", x.sizes[at] - 1, 0) * x.steps[at] for at in chosen)
    out = like([x])
    x.trace.record([x], [out], lambda grad: [flip(grad, chosen)])
    return copy(out, source)


@joining("torch.nn.functional.pad")
def pad(x: TracedTensor, pad: Sequence[Any], mode: str = "constant", value: Any = None) -> TracedTensor:
    if mode != "constant":
        raise TraceError("only padding with a constant can be traced")
    require(functools.reduce(operator.and_, (it >= 0 for it in pad), True), "an op cannot pad by less than 0")
    ends = [*zip(pad[::2], pad[1::2], strict=True), *[(0, 0)] * x.ndim][: x.ndim][::-1]
    inner = out = fill(
        allocate([size + sum(it) for size, it in zip(x.sizes, ends, strict=True)], x.element), value or 0
    )
    for axis, (before, _) in enumerate(ends):
        inner = part(inner, axis, before, x.sizes[axis])
    copy_of(x, inner)
    return out
