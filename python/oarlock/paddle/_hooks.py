"""Where `to_static` hands us a graph that has writes: once it is built, and around each run.

Paddle has no hook for either, so two of its classes are wrapped. Graphs with no such op pass through untouched.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import paddle
from paddle.autograd.backward_utils import ValueDict
from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer
from paddle.jit.dy2static.program_translator import ConcreteProgram
from paddle.jit.sot.opcode_translator.executor.opcode_executor import OpcodeExecutorBase
from paddle.jit.sot.utils.exceptions import FallbackError

from . import _arguments, _barriers, _views, _writes


@dataclass
class _Record:
    writes: list[_writes.Write] = field(default_factory=list)
    # Values that got a gradient by being written, so that their later readers have one too.
    promoted: list[Any] = field(default_factory=list)
    # An `_arguments.Written` for the value of each input, parameter and buffer that is written.
    lasting: Any = field(default_factory=ValueDict)
    arguments: _arguments.Arguments | None = None
    function: Any = None  # What the graph was built from.


def record(write: _writes.Write) -> None:
    program = paddle.static.default_main_program()
    if not (paddle.base.dygraph.base.in_to_static_mode() or OpcodeExecutorBase.call_stack):
        raise RuntimeError(f"{write}, which works in dygraph and under paddle.jit.to_static, but in no other graph")
    found = vars(program).setdefault("_oarlock", _Record())
    found.writes.append(write)
    if not write.operator.result(write.result).stop_gradient:
        _promote(write.operator.operand_source(write.operand), found.promoted)


def _promote(value: Any, promoted: list[Any]) -> None:
    if not value.stop_gradient:
        return
    value.stop_gradient = False
    promoted.append(value)
    for operator in filter(None, [value.get_defining_op(), *value.all_used_ops()]):
        pairs = [(result, view.base) for result, view in _views.views(operator)] + _views.updates(operator)
        for pair in pairs if not operator.name().startswith("pd_op.share_data") else ():
            if any(value.is_same(it) for it in pair):
                for it in pair:
                    _promote(it, promoted)


def _install() -> None:
    build = ConcreteProgram.__init__

    @functools.wraps(build)
    def build_and_rewrite(self: Any, *args: Any, **kwargs: Any) -> None:
        build(self, *args, **kwargs)
        if (found := getattr(self.main_program, "_oarlock", None)) and found.writes:
            _rewrite(self, found)

    ConcreteProgram.__init__ = build_and_rewrite
    for name in "__call__", "sot_call":
        setattr(PartialProgramLayer, name, _guarded(getattr(PartialProgramLayer, name)))


def _rewrite(concrete: Any, found: _Record) -> None:
    program, found.function = concrete.main_program, concrete.function
    for value in found.promoted:
        value.stop_gradient = True
    try:
        with (
            paddle.pir.core.program_guard(program, concrete.startup_program),
            paddle.enable_grad(),
            paddle.amp.auto_cast(False),
        ):
            is_trained = concrete.kwargs.get("is_train", True)
            rewriter = _writes.Rewriter(program, concrete.outputs, found.writes, is_trained=is_trained)
            concrete.outputs = rewriter.rewrite()
    except _writes.RefusalError as refusal:
        if OpcodeExecutorBase.call_stack:
            raise FallbackError(str(refusal)) from None  # SOT then runs the function in dygraph.
        raise
    for tensor in rewriter.written():
        found.lasting[tensor.first] = _arguments.Written(str(tensor.write), not tensor.value.stop_gradient)


def _of_loaded(program: Any) -> _Record:
    """A graph from `paddle.jit.load` has its barriers already."""
    found = program._oarlock = _Record()
    for operator in program.global_block().ops:
        if (target := _barriers.committed(operator)) is not None:
            found.lasting[target] = _arguments.Written("an Oarlock op writes to a tensor", has_gradient=False)
    return found


def _guarded(run: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @functools.wraps(run)
    def guarded(self: Any, inputs: Any) -> Any:
        found = getattr(self._origin_main_program, "_oarlock", None) or _of_loaded(self._origin_main_program)
        if not len(found.lasting):
            return run(self, inputs)
        if found.arguments is None:
            given = [found.lasting.get(value) for value in self._inputs.var_list]
            held = list(zip(self._params, map(found.lasting.get, self._param_values), strict=True))
            found.arguments = _arguments.Arguments(given, held, found.function if run.__name__ == "sot_call" else None)
        return found.arguments.run(functools.partial(run, self), inputs)

    return guarded


_install()
