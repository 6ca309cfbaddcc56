"""`softmax(f(q @ kᵀ)) @ v`, with the scales, masks, transposes and repeated heads around it."""

import dataclasses
import math
from typing import Any

from . import views
from .formulas import Formula, is_fusible
from .graph import FUSED, Dims, Graph, Node, Value, replace
from .report import Report
from .sizes import RESHAPES
from .terms import FLOATS, Number, Tensor, match, meaning

_LARGEST_DIM, _MOST_MASKS, _MOST_STEPS = 512, 4, 16
_HEADS_FIRST = [0, 2, 1, 3]
X = Tensor("x")
SCALED = [("mul", X, Number("factor")), ("div", X, Number("divisor"))]
MASKED = ("add", X, Tensor("mask"))


class _DeclinedError(Exception):
    """Says why an attention is left to Paddle."""


@dataclasses.dataclass
class _Found:
    q: Value  # Each is [batch, heads, tokens, dim].
    k: Value
    v: Value
    scale: float
    product: Value  # q @ kᵀ, as Paddle computes it.
    steps: list[Node]  # From there to the scores.
    scores: Value


def _is_step(node: Node) -> bool:
    if node.name in RESHAPES:
        return node.is_free and node.inputs[0].dims[-2:] == node.result.dims[-2:]
    is_cast = node.name == "cast" and node.is_free and {node.inputs[0].dtype, node.result.dtype} <= {*FLOATS}
    return is_cast or meaning(node) is not None


def _find_product(scores: Value) -> Value | None:
    """The nearest product of two activations that the scores are computed from."""
    level = [scores]
    for _ in range(_MOST_STEPS):
        for value in level:
            node = value.made_by("matmul")
            if node and min(it.rank for it in node.inputs) > 1 and value.dims[-2:] != (1, 1):
                return value
        steps = [value.node for value in level if value.node and _is_step(value.node)]
        level = list(dict.fromkeys(it for node in steps for it in node.inputs if it and it.rank > 1))
    return None


def _steps(product: Value, softmax: Node) -> list[Node]:
    steps: dict[Node, None] = {}
    pending = [product]
    while pending:
        for user in pending.pop().users:
            if user is not softmax and user not in steps:
                if not _is_step(user) or user.block is not softmax.block or len(steps) > 2 * _MOST_STEPS:
                    raise _DeclinedError("its scores have another use")
                steps[user] = None
                pending.append(user.result)
    return sorted(steps, key=lambda node: node.position)


def _unscaled(anchor: Node, x: Value) -> tuple[Value, float]:
    if node := x.made_by("transpose"):
        inner, scale = _unscaled(anchor, node.inputs[0])
        return (x, 1.0) if inner is node.inputs[0] else (views.transpose(anchor, inner, node.attrs["perm"]), scale)
    if (found := match(SCALED, x)) and found["x"].dims == x.dims and found.get("divisor") != 0:
        return found["x"], found.get("factor", 1.0) / found.get("divisor", 1.0)
    return x, 1.0


def _unrepeated(anchor: Node, x: Value, axis: int = 1) -> Value:
    """`x` with one copy of each run of equal heads along `axis`."""
    if node := x.made_by("transpose"):
        inner = _unrepeated(anchor, node.inputs[0], node.attrs["perm"][axis] % x.rank)
        return x if inner is node.inputs[0] else views.transpose(anchor, inner, node.attrs["perm"])
    if (node := x.made_by("repeat_interleave")) and node.attrs["axis"] % x.rank == axis:
        return node.inputs[0]  # type: ignore[no-any-return]
    if (merge := x.made_by(*RESHAPES)) and (repeat := merge.inputs[0].made_by("tile", "expand")):
        once, dims = repeat.inputs[0], repeat.result.dims
        merged = (*dims[:axis], math.prod(dims[axis : axis + 2]), *dims[axis + 2 :])
        if len(dims) == 5 and once.dims == (*dims[: axis + 1], 1, *dims[axis + 2 :]) and merged == x.dims:
            return views.reshape(anchor, once, (*dims[: axis + 1], *dims[axis + 2 :])) or x
    return x


def _leading(q: Value, product: Value, steps: list[Node]) -> Dims | None:
    """The batch and heads, where a model has merged them into one axis."""
    masked = {node.result.dims[:-2] for node in steps if node.name not in RESHAPES and _has_mask(node, product, steps)}
    if len({len(dims) for dims in masked}) > 1 or (len(masked) > 1 and any(it.name in RESHAPES for it in steps)):
        raise _DeclinedError("its masks apply to scores of different shapes")
    if product.rank == 3:
        before = merge.inputs[0].dims if (merge := q.made_by(*RESHAPES)) else ()
        for dims in masked or [before[:-2]] * (before[-2:] == q.dims[-2:]):
            if len(dims) == 2 and math.prod(dims) == product.dims[0]:
                return dims
    if any(len(dims) != product.rank - 2 for dims in masked):
        raise _DeclinedError("a mask has more axes than its scores")
    if any(it.name in RESHAPES for it in steps) and masked - {product.dims[:-2]}:
        raise _DeclinedError("its masks apply to scores of different shapes")
    return None


def _has_mask(node: Node, product: Value, steps: list[Node]) -> bool:
    others = (it for it in node.inputs if it and it is not product and it.node not in steps)
    return any(any(size != 1 for size in it.dims[:-2]) for it in others)


def _swap_last(anchor: Node, x: Value, swaps: bool) -> Value:
    return views.transpose(anchor, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if swaps else x


def _find(softmax: Node, mix: Node, product: Value) -> _Found:
    assert product.node
    steps, scores, attrs = _steps(product, softmax), softmax.inputs[0], product.node.attrs
    (q, q_scale), (k, k_scale) = (_unscaled(mix, it) for it in product.node.inputs)
    q, k = _swap_last(mix, q, attrs["transpose_x"]), _swap_last(mix, k, not attrs["transpose_y"])
    v = _swap_last(mix, mix.inputs[1], mix.attrs["transpose_y"])
    if (
        not q.rank == k.rank == v.rank == scores.rank == product.rank <= 4
        or not q.dtype == k.dtype == v.dtype in FLOATS
    ):
        raise _DeclinedError(f"it is over {q.dtype}{q.shape}, {k.dtype}{k.shape} and {v.dtype}{v.shape}")
    if not 0 < min(q.shape[-1], v.shape[-1]) <= max(q.shape[-1], v.shape[-1]) <= _LARGEST_DIM:
        raise _DeclinedError(f"its heads are dynamic in size, or longer than {_LARGEST_DIM}")
    if any(own == 1 and it != 1 for own, it in zip(product.dims, scores.dims, strict=True)):
        raise _DeclinedError("a mask is larger than its scores")
    if any(it.name in RESHAPES for it in steps) and product.dims[:-2] != scores.dims[:-2]:
        raise _DeclinedError("its scores change their shape")
    leading = _leading(q, product, steps)
    if leading and not q.dims[0] == k.dims[0] == v.dims[0]:
        raise _DeclinedError("its tensors broadcast over merged heads")
    four: list[Any] = []
    for x in q, k, v:
        dims = (*(leading or (*x.dims[:-2], 1, 1)[:2]), *x.dims[-2:])
        four.append(x if x.rank == 4 else views.reshape(mix, x, dims))
    if not all(four):
        raise _DeclinedError("its sizes are known only at run time")
    q, k, v = four
    if k.dims[1] != v.dims[1] or k.dims[1] not in (1, q.dims[1]):
        raise _DeclinedError("its tensors broadcast over heads")
    if (keys := _unrepeated(mix, k)).dims[1] == (values := _unrepeated(mix, v)).dims[1]:
        k, v = keys, values
    return _Found(q, k, v, q_scale * k_scale, product, steps, scores)


def _mask(anchor: Node, found: _Found, mask: Value) -> Value:
    """Scores of three axes have been given a fourth for one head, and so must their masks."""
    if not (found.product.rank == 3 == mask.rank and found.q.dims[1] == 1 and mask.dims[0] != 1):
        return mask
    if not (widened := views.reshape(anchor, mask, (mask.dims[0], 1, *mask.dims[1:]))):
        raise _DeclinedError("its sizes are known only at run time")
    return widened


def _on_cpu(mix: Node, found: _Found, dims: Dims) -> Value:
    if found.q.dtype != "float32" or not all(it.name in RESHAPES or is_fusible(it) for it in found.steps):
        raise _DeclinedError("it is not in float32")
    known: dict[Value, Any] = {found.product: "y" if found.scale == 1 else ("mul", "y", found.scale)}
    known |= {node.result: node.inputs[0] for node in found.steps if node.name in RESHAPES}
    formula = Formula(found.steps, known, lambda mask: _mask(mix, found, mask))
    text = formula.text(formula.of(found.scores))
    if len(formula.operands) > _MOST_MASKS:
        raise _DeclinedError(f"it has more than {_MOST_MASKS} masks")
    last = found.scores
    while last.node in found.steps and last.node and last.node.name in RESHAPES:
        last = last.node.inputs[0]
    mask = formula.operands[0] if len(formula.operands) == 1 else None
    # A mask that is the same for every query hides few keys, and one for each head takes too long to search.
    skips = bool(mask and mask.rank > 1 and mask.dims[-2] != 1 and mask.dims[-3:-2] in ((), (1,)))
    skips = skips and bool(mask and mask.dims[-1] == found.product.dims[-1] and match(MASKED, last, mask=mask))
    inputs = [found.q, found.k, found.v, *formula.operands]
    return mix.emit(FUSED + "formula_attention", inputs, mix.result, dims, formula=text, skips_hidden=skips)


def _on_gpu(mix: Node, found: _Found, dims: Dims) -> Value:
    """`oarlock.ops.attention` takes a scale, and then one mask to add."""
    scale, mask, value = found.scale, None, found.product
    for node in found.steps:
        if node.name not in (*RESHAPES, "cast"):
            if not mask and (step := match(SCALED, node.result, x=value)) and step.get("divisor") != 0:
                scale *= step.get("factor", 1.0) / step.get("divisor", 1.0)
            elif not mask and (step := match(MASKED, node.result, x=value)) and step["mask"].node not in found.steps:
                mask = _mask(mix, found, step["mask"])
            else:
                raise _DeclinedError("on a GPU, its scores must be scaled, and then have one mask added")
        value = node.result
    if mask is found.product or found.q.dims[3] != found.v.dims[3] or scale <= 0:
        raise _DeclinedError("on a GPU, it needs a positive scale, and keys as long as its values")
    if len({it.dims[0] == 1 for it in (found.q, found.k, found.v)}) > 1 or (dims[0] != 1 == found.q.dims[0]):
        raise _DeclinedError("on a GPU, its tensors must have one batch")
    inputs = [views.transpose(mix, it, _HEADS_FIRST) for it in (found.q, found.k, found.v)]
    return mix.emit(FUSED + "attention", [*inputs, mask], mix.result, dims, tensor_layout="NHD", sm_scale=scale)


def _fuse(softmax: Node, product: Value, has_gpu: bool) -> None:
    weights = softmax.result
    if softmax.attrs["axis"] % weights.rank != weights.rank - 1:
        raise _DeclinedError("its softmax is over another axis")
    while (mix := weights.only_user) and mix.name == "cast" and _is_step(mix) and has_gpu:
        weights = mix.result
    is_product = mix and mix.name == "matmul" and mix.is_free and mix.block is softmax.block
    if not (mix and is_product) or mix.inputs[1] is weights or mix.attrs["transpose_x"] or mix.inputs[1].rank < 2:
        raise _DeclinedError("its weights have another use than one product")
    found, old = _find(softmax, mix, product), mix.result
    heads, tokens = found.q.dims[1:3]
    batch = old.dims[0] if old.rank == 4 or (old.rank == 3 and heads == 1) else found.q.dims[0]
    new = (_on_gpu if has_gpu else _on_cpu)(mix, found, (batch, tokens, heads, old.dims[-1]))
    one_head = views.reshape(mix, new, (batch, 1, tokens, old.dims[-1])) if heads == 1 else None
    new = one_head or views.transpose(mix, new, _HEADS_FIRST)
    if old.rank < 4:
        new = mix.emit("flatten", [new], old, start_axis=0, stop_axis=4 - old.rank)
    replace(old, new)


def fuse_attention(graph: Graph, report: Report, has_gpu: bool) -> None:
    for softmax in graph.nodes("softmax"):
        product = _find_product(softmax.inputs[0])
        # A classifier's softmax follows a product too, but no other follows it.
        if product and product.node and not views.is_constant(product.node.inputs[1]):
            try:
                _fuse(softmax, product, has_gpu)
                report.replaced("attention")
            except _DeclinedError as reason:
                report.left("attention", str(reason))
    graph.prune()
