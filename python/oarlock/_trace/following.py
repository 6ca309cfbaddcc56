"""Traces a function of the user's, with the checks that its plan does what it would do in plain Python."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from .. import TraceError
from .calls import Calls
from .expr import evaluate
from .kernels import Launch
from .outside import Outside
from .shadow import Follower
from .stand_ins import StandIns
from .state import Trace
from .watches import never_holding


def trace_closely(new_trace: Callable[[], Trace], run: Callable[[Trace], None], body: Callable[..., Any]) -> Trace:
    # A thread has one trace function, so a debugger gets a run of its own.
    if (debugger := sys.gettrace()) and "cov" not in str(getattr(debugger, "__module__", type(debugger).__module__)):
        run(trace := new_trace())
        while trace.is_stale:
            run(trace := new_trace())

    def follow() -> tuple[Trace, Outside]:
        while True:
            trace = new_trace()
            trace.outside = outside = Outside(body, trace.refuse)
            trace.follower = follower = Follower(stand_ins := StandIns(trace, outside), outside, Calls(trace, outside))
            run(trace)
            trace.choices.fixed |= stand_ins.to_fix
            if not trace.is_stale:
                break
        outside.finish()
        trace.watches = never_holding() if follower.has_gaps else {}
        if trace.refusal and not isinstance(trace.error, TraceError):
            trace.error = trace.refusal
        return trace, outside

    first, outside = follow()
    if first.error or not outside.needs_second_run():
        first.watches |= outside.lasting_watches(None)
        return first
    second, again = follow()
    try:
        second.watches |= again.lasting_watches(outside)
        if second.error or _effects(first) != _effects(second):
            raise TraceError(
                f"{first.name}{place_of(body)} did something else when it was run again on the same arguments, but a "
                "plan repeats one run; compute what varies, such as a draw, a count or the time, outside the op, and "
                "pass it as a parameter"
            ) from second.error
    except TraceError as error:
        second.error = error
    return second


def place_of(body: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(body), "__code__", None)
    return f" ({code.co_filename}:{code.co_firstlineno})" if code else ""


def _effects(trace: Trace) -> list[object]:
    """What the plan does in the call that was traced. A cache may have made a constant of what was a symbol."""
    values = dict(trace.values)

    def numbers(exprs: Any) -> list[str]:
        return [repr(evaluate(expr, values) + 0) for expr in exprs]

    effects: list[object] = [(buffer.dtype, numbers(buffer.shape)) for buffer in trace.buffers]
    effects += [result and (result[0], numbers(result[1])) for result in trace.results]
    effects += [trace.structure and (trace.structure[0], numbers(trace.structure[1]))]
    for step in trace.steps:
        if not isinstance(step, Launch):
            effects.append(step)
        for config in step.configs if isinstance(step, Launch) else ():
            # A constant 1 is compiled in.
            passed = {path: repr(value) for path, value in config.kernel.constexprs.items()}
            passed |= {it.path: numbers([it.value])[0] + str(it.place or "") for it in config.operands}
            effects.append((config.kernel.function.cache_key, passed, numbers(config.grid), config.zeroed))
    return effects
