"""Group, layer and RMS norms, with the SiLU, residual, or adaptive scale and shift beside them."""

from typing import Any

from . import views
from .graph import FUSED, Graph, Node, Value, replace
from .report import Report
from .sizes import integers
from .terms import FLOATS, Made, Number, Tensor, match, match_user


def _over_last_axis(node: Node) -> bool:
    axes = node.attrs.get("axis") or integers(node.inputs[-1])
    return bool(node.attrs["keepdim"]) and axes in ([-1], [node.inputs[0].rank - 1]) and node.inputs[0].rank > 0


def _mean(operand: Any) -> Any:
    total = Made("sum", operand, _over_last_axis)
    return [Made("mean", operand, _over_last_axis), ("mul", total, Number("share")), ("div", total, Number("count"))]


X, WEIGHT, BIAS = Tensor("x"), Tensor("weight"), Tensor("bias")
_SQUARES = ("add", _mean(("mul", X, X)), Number("epsilon"))
_INVERSE = [("rsqrt", _SQUARES), ("div", 1.0, ("sqrt", _SQUARES))]
_WEIGHTED = [X, ("mul", WEIGHT, X)]
RMS_NORM = [("mul", _WEIGHTED, _INVERSE), ("div", _WEIGHTED, ("sqrt", _SQUARES))]
CENTRED = ("sub", X, _mean(X))
SILU = [("silu", X), ("mul", X, ("sigmoid", X))]
SCALED = ("mul", X, ("add", Tensor("scale"), 1.0))
SHIFTED = ("add", X, Tensor("shift"))
RESIDUAL = ("add", X, Tensor("residual"))


def _is_mean_of(found: dict[str, Any], width: int) -> bool:
    return bool(found.get("count", width) == width and abs(found.get("share", 1 / width) * width - 1) < 1e-6)


def _vector(anchor: Node, value: Value, like: Value) -> Value | None:
    """A value that is the same for each row, as a vector."""
    is_row = 0 < value.rank <= like.rank and value.dims == (*[1] * (value.rank - 1), like.dims[-1])
    return views.reshape(anchor, value, like.dims[-1:]) if is_row and value.dtype in FLOATS else None


def _per_sample(anchor: Node, value: Value, like: Value) -> Value | None:
    fits = like.rank > 2 and value.dims == (like.dims[0], *[1] * (like.rank - 2), like.dims[-1])
    return views.reshape(anchor, value, (like.dims[0], like.dims[-1])) if fits else None


def _finish(kind: str, x: Value, y: Value, weight: Any, bias: Any, epsilon: float, report: Report) -> None:
    """`y` is the norm of `x`. Takes in what follows it."""
    # A half-precision model widens its norms' inputs, and ours compute in f32 anyway.
    wide, after = x.made_by("cast"), y.only_user
    if (
        wide
        and after
        and after.name == "cast"
        and after.is_free
        and after.result.dtype == wide.inputs[0].dtype in FLOATS
    ):
        x, y = wide.inputs[0], after.result

    def take(pattern: Any, name: str) -> Value | None:
        nonlocal y
        if (step := match_user(pattern, y)) and step[0].node and step[0].dtype == x.dtype:
            value = step[1][name]
            if vector := _vector(step[0].node, value, x):
                y = step[0]
                return vector
        return None

    weight = weight or (None if bias else take(("mul", X, WEIGHT), "weight"))
    bias = bias or take(("add", X, BIAS), "bias")
    name, inputs = kind, [x, weight, bias]
    if kind == "layer_norm" and (scaled := match_user(SCALED, y)) and (shifted := match_user(SHIFTED, scaled[0])):
        assert shifted[0].node
        pair = [_per_sample(shifted[0].node, it, x) for it in (scaled[1]["scale"], shifted[1]["shift"])]
        if all(pair):
            name, inputs, y = "adaptive_layer_norm", [x, *pair, weight, bias], shifted[0]
    assert y.node
    replace(y, y.node.emit(FUSED + name, inputs, y, epsilon=epsilon))
    report.replaced({"rms_norm": "RMS norm"}.get(name, name.replace("_", " ")))


def fuse_row_norms(graph: Graph, report: Report) -> None:
    for node in graph.nodes("layer_norm", "multiply", "divide"):
        y = node.result
        if y.dtype not in FLOATS or not y.rank or (width := y.shape[-1]) <= 0:
            if node.name == "layer_norm":
                report.left("layer norm", f"it is over {y.dtype}{y.shape}")
        elif node.name == "layer_norm":
            if node.attrs["begin_norm_axis"] != y.rank - 1:
                report.left("layer norm", "it is over several axes")
            elif any(value.users for value in node.results[1:]):
                report.left("layer norm", "its mean or variance is used")
            else:
                x, weight, bias = node.inputs
                _finish("layer_norm", x, y, weight, bias, node.attrs["epsilon"], report)
        elif (found := match(RMS_NORM, y)) and found["x"].dims == y.dims and _is_mean_of(found, width):
            x, kind, weight = found["x"], "rms_norm", found.get("weight")
            if (centred := match(CENTRED, x)) and _is_mean_of(centred, width):
                x, kind = centred["x"], "layer_norm"
            if not weight or (weight := _vector(node, weight, x)):
                _finish(kind, x, y, weight, None, found["epsilon"], report)


def fuse_group_norms(graph: Graph, report: Report) -> None:
    for node in graph.nodes("group_norm", "instance_norm"):
        (x, weight, bias), y = node.inputs, node.result
        is_last = not node.attrs.get("data_format", "NC").startswith("NC")
        if x.dtype not in FLOATS or x.rank < 3 or (channels := x.shape[-1 if is_last else 1]) < 0:
            report.left("group norm", f"it is over {x.dtype}{x.shape}")
        elif any(value.users for value in node.results[1:]):
            report.left("group norm", "its mean or variance is used")
        else:
            y, activation = (step[0], "silu") if (step := match_user(SILU, y)) else (y, None)
            attrs = {"eps": node.attrs["epsilon"], "num_group": node.attrs.get("groups", channels)}
            attrs |= {"data_format": "NHWC" if is_last else "NCHW", "activation": activation}
            assert y.node
            replace(y, y.node.emit(FUSED + "group_norm", [x, weight, bias], y, **attrs))
            report.replaced("group norm with SiLU" if activation else "group norm")


def fuse_residuals(graph: Graph, report: Report) -> None:
    """Those that no linear layer has taken."""
    for node in graph.nodes(FUSED + "rms_norm", FUSED + "layer_norm"):
        total, weight, bias = node.inputs
        if not (found := match(RESIDUAL, total)) or total.node.block is not node.block:
            continue
        # The sum will be made where the norm is, which must be before its other users.
        is_first = all(user is node or user.position > node.position for user in total.users)
        if is_first and all((it.dims, it.dtype) == (total.dims, total.dtype) for it in found.values()):
            types = [(total.dtype, total.dims)] * 2
            fused = node.add(node.name, [found["x"], weight, bias, found["residual"]], *types, **node.attrs)
            replace(node.result, fused.results[0])
            replace(total, fused.results[1])
            report.replaced("residual before a norm")
