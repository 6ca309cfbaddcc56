"""Writes a trace as the JSON of `crates/runtime/src/plan`."""

from typing import Any

from .bounds import bounds, restate
from .expr import INT64, Expr
from .kernels import Config, Operand
from .state import Place, Role, Trace, View

_ELEMS = {"fp16": "F16", "bf16": "BF16", "fp32": "F32", "fp64": "F64"}


class _Nodes:
    def __init__(self) -> None:
        self.json: list[object] = []
        self._places: dict[Expr, int] = {}

    def __call__(self, expr: Expr) -> int:
        if expr not in self._places:
            node: object
            if operands := [self(operand) for operand in expr.operands]:
                node = {"unary" if len(operands) == 1 else "binary": [expr.op, *operands]}
            else:
                node = (
                    {expr.op.removeprefix("float_"): expr.args[0] if len(expr.args) == 1 else expr.args}
                    if expr.args
                    else expr.op
                )
            self._places[expr] = len(self.json)
            self.json.append(node)
        return self._places[expr]


def plan_of(trace: Trace, targets: list[str], results_vary: bool | None = None) -> dict[str, Any]:
    nodes = _Nodes()
    _add_conditions(trace, nodes)
    steps = [
        {"zero": _place(step)}
        if isinstance(step, Place)
        else {
            "launch": {
                "name": step.name,
                "id": step.id,
                "key": list(map(nodes, step.key)),
                "configs": [_config(config, nodes) for config in step.configs],
            }
        }
        for step in trace.steps
    ]
    return {
        "targets": targets,
        "accepts": trace.accepts,
        "buffers": [
            {"dtype": buffer.dtype, "shape": list(map(nodes, buffer.shape)), "aligned": index in trace.aligned}
            for index, buffer in enumerate(trace.buffers)
        ],
        "steps": steps,
        "results": ["none" if result is None else _result(*result, nodes) for result in trace.results],
        "channels_last": trace.channels_last,
        "transposed": [it._asdict() for it in trace.transposed],
        "strided": sorted(trace.choices.strided),
        "structure": trace.structure and {"text": trace.structure[0], "numbers": list(map(nodes, trace.structure[1]))},
        "results_vary": results_vary,
        "apart": [
            {"views": [_view(it.first, nodes), _view(it.second, nodes)], "message": it.message} for it in trace.apart
        ],
        "nodes": nodes.json,
    }


def _add_conditions(trace: Trace, nodes: _Nodes) -> None:
    for expr, low, high, role, message in trace.conditions:
        if role is Role.REQUIRE:
            pieces = [
                {"text": piece} if isinstance(piece, str) else {"float" if piece.kind is float else "int": nodes(piece)}
                for piece in message
            ]
            nodes.json.append({"require": {"condition": nodes(expr), "message": pieces}})
        elif role is not Role.UNGUARDED:
            for part, first, last in restate(expr, low, high):
                least, most = bounds(part, {})
                # An end that cannot be passed is no part of what people read.
                first, last = (
                    INT64[0] if first <= least < 0 else max(first, least),
                    INT64[1] if last >= most > 1 else last,
                )
                nodes.json.append({"guard": {"value": nodes(part), "low": int(first), "high": int(last)}})


def _place(place: Place) -> object:
    return {place.kind: place.number}


def _view(view: View, nodes: _Nodes) -> object:
    layout = {"shape": list(map(nodes, view.shape)), "strides": list(map(nodes, view.strides))}
    return {"place": _place(view.place), "dtype": view.dtype, "offset": nodes(view.offset)} | layout


def _result(place: Place, shape: tuple[Expr, ...], nodes: _Nodes) -> object:
    return {"buffer": [place.number, list(map(nodes, shape))]} if place.kind == "buffer" else _place(place)


def _operand(operand: Operand, nodes: _Nodes) -> object:
    if operand.place and (it := operand.descriptor):
        layout = {"shape": list(map(nodes, it.shape)), "strides": list(map(nodes, it.strides))}
        return {"descriptor": it._asdict() | layout | {"place": _place(operand.place), "offset": nodes(operand.value)}}
    if operand.place:
        return {"pointer": [_place(operand.place), nodes(operand.value)]}
    return {"scalar": [_ELEMS.get(operand.type) or f"I{operand.type[1:]}", nodes(operand.value)]}


def _config(config: Config, nodes: _Nodes) -> object:
    return {
        "label": config.label,
        "constexprs": config.kernel.describe_constexprs(),
        "kernel": config.kernel.id,
        "grid": list(map(nodes, config.grid)),
        "operands": [_operand(operand, nodes) for operand in config.operands],
        "may_be_one": config.mask("may_be_one"),
        "may_be_aligned": config.mask("may_be_aligned"),
        "cooperative": bool(config.kernel.options.get("launch_cooperative_grid")),
        "zeroed": list(map(_place, config.zeroed)),
    }
