"""Tells a trace which function the user's code is about to call. Some of its answers depend on who is asking."""

from typing import Any

from .. import TraceError
from . import dialects
from .dialect_choice import choose, framework_of
from .dtypes import TracedDType
from .outside import Outside
from .shadow import Listener, is_followed, leaves
from .state import Restart, Trace
from .tensor import TracedTensor


class Calls(Listener):
    def __init__(self, trace: Trace, outside: Outside) -> None:
        self._trace, self._outside = trace, outside
        self._dialects = dialects.imported()

    def step(self) -> None:
        self._trace.asks_for_class, self._trace.symbol_classes = False, {}

    def attribute(self, owner: Any, name: str) -> None:
        self._trace.asks_for_class = name == "__class__"

    def call(self, callee: Any, arguments: list[Any]) -> None:
        trace = self._trace
        trace.asks_for_class = callee is isinstance
        if hasattr(type(callee), "cache_clear") and hasattr(callee.__wrapped__, "__code__"):
            trace.caches[callee.__wrapped__.__code__] = callee
        if callee is isinstance or is_followed(callee):
            return
        kinds = {type(it) for it in leaves(arguments)}
        has_stand_in = bool(kinds & {TracedTensor, TracedDType}) or any(it.__name__ == "_Device" for it in kinds)
        for dialect in self._dialects:
            if has_stand_in and trace.dialect.name == "own" and framework_of(callee) == dialect.name:
                choose(trace, dialect.name)
            dialect.before_call(trace, callee, TracedTensor in kinds)

    def store(self, owner: Any, key: Any, value: Any) -> None:
        is_new = type(value) is TracedTensor and value.location.kind == "buffer"
        if is_new and self._trace.dialect.name != "own" and self._outside.is_known(owner):
            problem = "an op cannot keep a tensor between calls; make it outside, and pass it as a parameter"
            self._trace.refuse(TraceError(f"{self.line}: {problem}"))
            # The function's plain calls would find it there.
            raise Restart
