"""What `nvtx.range` returns. A thread's ranges form a stack, so one whose code can be suspended must stay off it."""

import contextlib
import dis
import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from types import CodeType, FrameType
from typing import Any, TypeVar, cast

from . import _native

Function = TypeVar("Function", bound=Callable[..., Any])

_SUSPENDABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# Functions that enter a context on behalf of their caller.
_ENTERING = {"__enter__", "__aenter__", "enter_context", "enter_async_context"}


def is_being_compiled() -> bool:
    """`torch.compile` reads this code, and answers the last question itself. A graph has no place for a range."""
    dynamo = sys.modules.get("torch._dynamo")
    return dynamo is not None and bool(dynamo.torch.compiler.is_dynamo_compiling())


class Range:
    __slots__ = ("_args", "_ids", "_kwargs", "_msg")

    def __init__(self, msg: str, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        self._msg, self._args, self._kwargs = msg, args, kwargs
        self._ids: list[int | None] = []

    def _name(self) -> str:
        return self._msg.format(*self._args, **self._kwargs) if self._args or self._kwargs else self._msg

    def __enter__(self) -> None:
        if is_being_compiled():
            return
        if _may_be_suspended(sys._getframe(1)):
            self._ids.append(_native.range_start(self._name()))
        else:
            _native.range_push(self._name())
            self._ids.append(None)

    def __exit__(self, *_error: object) -> None:
        if is_being_compiled():
            return
        if (range_id := self._ids.pop()) is None:
            _native.range_pop()
        else:
            _native.range_end(range_id)

    def __call__(self, function: Function) -> Function:
        def again() -> Range:
            return Range(self._msg, self._args, self._kwargs)

        def call(*args: Any, **kwargs: Any) -> Any:
            with again():
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with again():
                return await function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            with again():
                return (yield from function(*args, **kwargs))

        async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            with again(), contextlib.suppress(StopAsyncIteration):
                async with contextlib.aclosing(function(*args, **kwargs)) as inner:
                    item = await anext(inner)
                    while True:
                        try:
                            step = inner.asend((yield item))
                        except GeneratorExit:
                            raise
                        except BaseException as error:
                            step = inner.athrow(error)
                        item = await step

        kinds: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
            (inspect.iscoroutinefunction, coroutine),
            (inspect.isgeneratorfunction, generator),
            (inspect.isasyncgenfunction, async_generator),
        ]
        called = function, type(function).__call__
        wrapper = next((wrapper for is_kind, wrapper in kinds if any(map(is_kind, called))), call)
        return cast(Function, functools.wraps(function)(wrapper))


def _may_be_suspended(frame: FrameType) -> bool:
    """Whether the context that this frame is entering can span an `await` or a `yield`."""
    code, caller = frame.f_code, frame.f_back
    if caller is None or not (code.co_flags & _SUSPENDABLE or code.co_name in _ENTERING):
        return False
    if code.co_flags & _SUSPENDABLE and not _block_suspends(code, frame.f_lasti):
        return False
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return True
    # A `contextmanager` yields only to the `with` block that uses it.
    is_context_manager = caller.f_globals is vars(contextlib) and caller.f_code.co_name == "__enter__"
    return _may_be_suspended(caller) if code.co_name in _ENTERING or is_context_manager else True


@functools.lru_cache(maxsize=4096)
def _block_suspends(code: CodeType, offset: int) -> bool:
    """Whether the `with` block that begins at this instruction has an `await` or a `yield`. True if in doubt."""
    bytecode = dis.Bytecode(code)
    instructions = {instruction.offset: instruction for instruction in bytecode}
    yields = [at for at, instruction in instructions.items() if instruction.opname in ("YIELD_VALUE", "YIELD_FROM")]
    opening = instructions.get(offset)
    if opening and opening.opname == "SETUP_WITH":  # Python 3.10
        return any(offset < at < opening.argval for at in yields)
    if not opening or opening.opname != "BEFORE_WITH":
        return True

    def handlers(at: int) -> list[int]:
        """Where an exception at this offset goes, and then any that those raise."""
        entries = getattr(bytecode, "exception_entries", [])
        found: list[int] = []
        while (entry := next((it for it in entries if it.start <= at < it.end), None)) and entry.target not in found:
            found.append(at := entry.target)
        return found

    own = handlers(offset + 2)
    return not own or any(own[0] in handlers(at) for at in yields)
