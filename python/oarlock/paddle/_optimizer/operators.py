"""Turns the operations that passes have added into Paddle's custom operators, and compiles their ops."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ... import _export, ops
from ..._op import Op
from ..._signature import Spec
from ...ops import cpu
from ...ops._views import through_views
from .. import _package, _precision, _words
from . import views
from .graph import CUSTOM, FUSED, Graph, Node

_MOST_VARIANTS = 4096


class _Call(NamedTuple):
    words: str
    form: str
    specs: tuple[Any, ...]
    half_specs: tuple[Any, ...] | None


def _library_op(name: str) -> Op:
    found: Op = cpu.attention if name == "formula_attention" else getattr(cpu if name in _CPU_ONLY else ops, name)
    return found


_CPU_ONLY = [name for name in cpu.__all__ if name != "attention"]


@functools.cache
def _op(name: str) -> Op:
    op: Op = through_views(_library_op(name), name)
    return op


def _fused(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes() if node.name.startswith(FUSED)]


def absorb_views(graph: Graph) -> None:
    for node in _fused(graph):
        tensors = [it for it in _library_op(node.name.removeprefix(FUSED))._parameters if it.kind == "tensor"]
        steps = node.attrs["views"] = {}
        for index, (parameter, value) in enumerate(zip(tensors, node.inputs, strict=False)):
            if value:
                source, steps[parameter.name] = views.absorb(value, is_strided=parameter.strided)
                node.set_input(index, source)


def _describe(op: Op, node: Node, has_gpu: bool) -> _Call:
    """The words are those of `_words.py`."""
    attrs, inputs = node.attrs | {"views": views.describe(node.attrs.get("views", {}))}, iter(node.inputs)
    specs, words, form = [], [], ""
    for parameter in op._parameters:
        if parameter.kind != "tensor":
            specs.append(attrs.get(parameter.name, parameter.default))
            words.append(_words.attribute(parameter, specs[-1]))
        elif value := next(inputs, None):
            specs.append(Spec(tuple(value.shape), value.dtype))
            form += "g" if "float" in value.dtype else "c"
            words.append(f"{form[-1]} #{value.dtype}[{_words.listed(value.shape)}]")
        else:
            specs.append(None)
            words.append("o")
    half = _precision.in_half(op, specs, op._infer(tuple(specs))) if has_gpu else None
    for index, value in enumerate(node.results):
        words.append(_words.result((value.shape, str(value.dtype)), typed=True))
        words += [f"H{half.results[index][1]}"] if half else []
    form += "T" * len(node.results) + (f"_{half.letters}" if half else "")
    return _Call(" ".join(words), form, tuple(specs), half.specs if half else None)


def _bundle(op: Op, calls: Sequence[_Call], targets: Sequence[str]) -> bytes:
    def build(all_specs: list[tuple[Any, ...]]) -> bytes:
        examples = [{it.name: value for it, value in zip(op._parameters, specs, strict=True)} for specs in all_specs]
        return _export.build({op: examples}, {}, targets, _MOST_VARIANTS)

    own, in_half = [call.specs for call in calls], [call.half_specs for call in calls if call.half_specs]
    if in_half:
        # The GPU predictor may ask for float16. An op that does not compile for it runs as it was built.
        with contextlib.suppress(Exception):
            return build(own + in_half)
    return build(own)


def compile_ops(
    graph: Graph, targets: Sequence[str], has_gpu: bool, progress: Callable[[str], None]
) -> list[_package.Packed]:
    by_op: dict[str, list[Node]] = {}
    for node in _fused(graph):
        by_op.setdefault(node.name.removeprefix(FUSED), []).append(node)
    packed = []
    for number, (name, nodes) in enumerate(by_op.items(), 1):
        progress(f"Compiling {name} ({number} of {len(by_op)})")
        op = _op(name)
        calls = [_describe(op, node, has_gpu) for node in nodes]
        packed.append(_package.pack(op, _bundle(op, list(dict.fromkeys(calls)), targets), {it.form for it in calls}))
        for node, call in zip(nodes, calls, strict=True):
            node.name, node.attrs = f"{CUSTOM}{packed[-1].key}_{call.form}", {"call": f"{packed[-1].key} {call.words}"}
            node.inputs = list(filter(None, node.inputs))
    return packed
