"""Matrix products."""

import collections
import functools
import math
import re
from typing import Any

from ... import TraceError
from ..._dtypes import DType, dtype_of
from ..small_kernels import launch_product
from ..tensor import TracedTensor, allocate, require
from .arithmetic import common_shape, compute
from .copying import astype, broadcast, is_same, write
from .table import supports
from .views import reshaped, transpose

product = functools.partial(supports, "Products")


def _batched(x: TracedTensor, y: TracedTensor, dtype: DType) -> TracedTensor:
    """Each has three axes."""
    out = allocate([*x.sizes[:2], y.sizes[2]], dtype)

    def gradients(grad: TracedTensor) -> list[TracedTensor]:
        grad = astype(grad, x.element)
        return [_batched(grad, transpose(y, 1, 2), x.element), _batched(transpose(x, 1, 2), grad, x.element)]

    x.trace.record([x, y], [out], gradients)
    return launch_product(out, x, y)


def _multiply(x: TracedTensor, y: TracedTensor, dtype: DType) -> TracedTensor:
    if x.element != y.element or x.element not in ("float16", "bfloat16", "float32"):
        raise TraceError(f"a product of {x.element} and {y.element} cannot be traced; cast both to float32")
    if x.trace.dialect.may_autocast(x.trace, x.element):
        raise TraceError("autocast may change the dtype of this product; turn it off around the op")
    problem = f"tensors of shapes {x.sizes} and {y.sizes} cannot be multiplied"
    require(x.ndim > 0 and y.ndim > 0 and x.sizes[-1] == y.sizes[-min(y.ndim, 2)], problem)
    # A vector has no axis in the result.
    rows, columns = x.sizes[-2:-1], y.sizes[-1:] if y.ndim > 1 else ()
    x, y = x[None] if x.ndim == 1 else x, y[:, None] if y.ndim == 1 else y
    batch = common_shape([x.sizes[:-2], y.sizes[:-2]])
    if y.ndim == 2:
        x, y = reshaped(x, [1, x.sizes[:-1].numel(), x.sizes[-1]]), y[None]
    else:
        x, y = (broadcast(it, [*batch, *it.sizes[-2:]]) for it in (x, y))
        x, y = (reshaped(it, [it.sizes[:-2].numel(), *it.sizes[-2:]]) for it in (x, y))
    return reshaped(_batched(x, y, dtype), [*batch, *rows, *columns])


@product("matmul x.__matmul__")
def matmul(x: TracedTensor, y: TracedTensor, transpose_x: bool = False, transpose_y: bool = False) -> TracedTensor:
    x = transpose(x, -2, -1) if transpose_x and x.ndim > 1 else x
    y = transpose(y, -2, -1) if transpose_y and y.ndim > 1 else y
    return _multiply(x, y, x.element)


@product("mm bmm")
def mm(x: TracedTensor, mat2: TracedTensor, out_dtype: Any = None) -> TracedTensor:
    return _multiply(x, mat2, dtype_of(out_dtype or x.element))


@product("addmm")
def addmm(
    x: TracedTensor, mat1: TracedTensor, mat2: TracedTensor, *, beta: Any = 1, alpha: Any = 1, out_dtype: Any = None
) -> TracedTensor:
    """It rounds once. With a `beta` of 0, `x` may hold anything."""
    total = _multiply(mat1, mat2, DType("float32"))
    total = total if is_same(alpha, 1) else compute("mul", total, alpha)
    if beta != 0:
        x = broadcast(x, total.sizes)
        total = compute("add", total, x if is_same(beta, 1) else compute("mul", astype(x, "float32"), beta))
    return astype(total, out_dtype or mat1.element)


product("x.addmm_")(lambda x, mat1, mat2, *, beta=1, alpha=1: write(x, addmm(x, mat1, mat2, beta=beta, alpha=alpha)))


@product("*.nn.functional.linear")
def linear(x: TracedTensor, weight: TracedTensor, bias: TracedTensor | None = None) -> TracedTensor:
    weight = weight if x.trace.dialect.name == "paddle" else transpose(weight)
    return _multiply(x, weight, x.element) if bias is None else addmm(bias, x, weight)


@product("*.einsum")
def einsum(equation: str, *operands: Any) -> TracedTensor:
    """Each axis must be in two of the three tensors, or in all."""
    tensors = list(operands[0] if isinstance(operands[0], tuple | list) else operands)
    terms = re.split(",|->", equation.replace(" ", ""))
    if len(tensors) != 2 or len(terms) != 3 or "->" not in equation:
        raise TraceError("only an einsum of two tensors, with a `->`, can be traced")
    # Digits name the axes of an ellipsis.
    spares = [it.ndim - len(term.replace("...", "")) for it, term in zip(tensors, terms, strict=False)]
    digits = ["9876543210"[10 - count :] for count in (*spares, max(spares))]
    left, right, wanted = (term.replace("...", it) for term, it in zip(terms, digits, strict=True))
    counts = collections.Counter(left + right + wanted)
    is_repeated = any(len({*it}) < len(it) for it in (left, right, wanted))
    if is_repeated or 1 in counts.values() or [len(left), len(right)] != [it.ndim for it in tensors]:
        raise TraceError("an einsum can be traced only if it is one product, with each axis in two of its terms")
    sizes: dict[str, Any] = {}
    for name, size in zip(left + right, tensors[0].sizes + tensors[1].sizes, strict=True):
        sizes[name] = common_shape([[sizes.get(name, size)], [size]])[0]
    batch = [it for it in wanted if counts[it] == 3]
    rows, columns = ([it for it in wanted if it not in other] for other in (right, left))
    inner = [it for it in left if it not in wanted]

    def grouped(x: TracedTensor, names: str, *groups: list[str]) -> TracedTensor:
        x = broadcast(x, [sizes[it] for it in names]).permuted([names.index(it) for group in groups for it in group])
        return reshaped(x, [math.prod(sizes[it] for it in group) for group in groups])

    found = matmul(grouped(tensors[0], left, batch, rows, inner), grouped(tensors[1], right, batch, inner, columns))
    order = batch + rows + columns
    return reshaped(found, [sizes[it] for it in order]).permuted([order.index(it) for it in wanted])
