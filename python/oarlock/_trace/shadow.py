"""Follows the user's Python one instruction at a time, and tells listeners what each is about to work on.

Python has no hook for `is`, `type()` or the reading of a global, and shows a trace function no operands. So each frame
gets a shadow of its value stack. What the shadow cannot know without running something twice is `Unknown`.
"""

import contextlib
import dis
import functools
import inspect
import itertools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from .._dtypes import is_dtype
from .._frameworks import is_library, package_of

MISSING: Any = object()
# A function that a followed frame has just made.
LOCAL_FUNCTION: Any = object()
# Python's own placeholder beside a callable.
_NULL: Any = object()
# What the instruction's last call of a Python function returns.
_RETURNED: Any = object()
# Likewise, if that is a tensor with which the tracer has answered for a native function of PyTorch's.
_INTERCEPTED: Any = object()

# They report, and nothing that runs beneath them reaches a plan.
_MUTE = frozenset({"logging", "warnings", "_warnings", "importlib", "_frozen_importlib", "_pytest", "loguru"})

_PUSH_NOTHING = ("STORE_", "DELETE_", "POP_", "JUMP", "END_FOR", "RAISE", "RERAISE", "RETURN_V", "RETURN_C", "SETUP_")
_SKIPPED = {"PRECALL", "KW_NAMES", "NOP", "RESUME", "NOT_TAKEN", "MAKE_CELL", "COPY_FREE_VARS", "GEN_START"}
_CALLS = {"CALL", "CALL_KW", "CALL_METHOD", "CALL_FUNCTION", "CALL_FUNCTION_KW", "CALL_FUNCTION_EX"}
_GROWING = {"LIST_APPEND", "LIST_EXTEND", "SET_ADD", "SET_UPDATE", "MAP_ADD", "DICT_UPDATE", "DICT_MERGE"}
_ROTATIONS = {"ROT_TWO": 2, "ROT_THREE": 3, "ROT_FOUR": 4, "ROT_N": 0}
_PLAIN = (type(None), bool, int, float, str, bytes)


class Unknown:
    """A value that was computed from `parts`. `name` is that of the attribute, if it is one."""

    def __init__(self, parts: Sequence[Any] = (), name: str = "") -> None:
        self.parts, self.name = list(parts), name


class Listener:
    """`frame` is the one whose instruction is reported."""

    frame: FrameType

    def enter(self) -> None: ...
    def step(self) -> None: ...
    def load_global(self, name: str) -> None: ...
    def load_free(self, name: str, value: Any) -> None: ...
    def attribute(self, owner: Any, name: str) -> None: ...
    def item(self, container: Any, key: Any) -> None: ...
    def call(self, callee: Any, arguments: list[Any]) -> None: ...
    def cached_result(self, callee: Any, arguments: list[Any]) -> None: ...
    def identity(self, left: Any, right: Any) -> None: ...
    def membership(self, key: Any, container: Any) -> None: ...
    def comparison(self, left: Any, right: Any) -> None: ...
    def truth(self, value: Any) -> None: ...
    def raised(self, error: BaseException) -> None: ...

    def store(self, owner: Any, key: Any, value: Any) -> None:
        """To a global, an attribute or an item, or with no `owner` to a closure's variable."""

    def use(self, instruction: str, operands: list[Any]) -> None:
        """Any other instruction."""

    @property
    def line(self) -> str:
        return f"{self.frame.f_code.co_filename}:{self.frame.f_lineno}"


def has_type(value: Any, kinds: Any) -> bool:
    """`isinstance` that asks the value nothing."""
    return issubclass(type(value), kinds)


def is_plain(value: Any) -> bool:
    return type(value) in _PLAIN or (type(value) is tuple and all(map(is_plain, value)))


def leaves(values: Sequence[Any], depth: int = 4) -> Iterator[Any]:
    """The values, with the parts and items of each."""
    for value in values:
        yield value
        if type(value) is Unknown:
            yield from leaves(value.parts, depth)
        elif depth and has_type(value, (tuple, list, set, frozenset, dict)):
            yield from leaves(list(value), depth - 1)


def module_of(callee: Any) -> str:
    """Where a callable is defined."""
    if has_type(callee, functools.partial):
        return module_of(callee.func)
    if type(callee) is MethodType:
        return module_of(callee.__func__)
    if type(callee) is FunctionType:
        return str(callee.__globals__.get("__name__"))
    if has_type(callee, type) or inspect.isroutine(callee):
        owner = getattr(callee, "__objclass__", None) or type(getattr(callee, "__self__", callee))
        return str(getattr(callee, "__module__", None) or owner.__module__)
    return module_of(inspect.getattr_static(type(callee), "__call__", type(callee)))


def name_of(callee: Any) -> str:
    return callee.name if type(callee) is Unknown else str(getattr(callee, "__name__", ""))


def receiver_of(callee: Any) -> Any:
    """What a method is bound to."""
    if type(callee) is Unknown:
        return callee.parts[0] if callee.name else None
    return getattr(callee, "__self__", None) if inspect.isroutine(callee) else None


def is_followed(callee: Any) -> bool:
    """Whether its own instructions will tell what it does with its arguments."""
    if callee is LOCAL_FUNCTION:
        return True
    if has_type(callee, type):
        constructor = callee.__init__ if type(callee.__init__) is FunctionType else callee
        return not is_library(module_of(constructor))
    is_native = type(callee) is Unknown or inspect.isbuiltin(callee) or hasattr(callee, "cache_parameters")
    return not is_native and not is_library(module_of(callee)) and not is_report(callee)


def is_report(callee: Any) -> bool:
    """Whether it prints, logs, or makes an exception."""
    is_exception = has_type(callee, type) and issubclass(callee, BaseException)
    return callee is print or is_exception or package_of(module_of(callee)) in _MUTE


def getter_of(owner: Any, name: str) -> Any:
    """The Python function that reading the attribute would run, if any."""
    found = inspect.getattr_static(owner, name, MISSING)
    if found is MISSING:
        fallback = vars(owner).get("__getattr__") if inspect.ismodule(owner) else None
        getter = fallback or getattr(type(owner), "__getattr__", None)
    elif has_type(found, property):
        getter = found.fget
    else:
        getter = found.func if has_type(found, functools.cached_property) else getattr(type(found), "__get__", None)
    return getter if type(getter) is FunctionType else None


@functools.lru_cache(1024)
def _instructions(code: CodeType) -> dict[int, tuple[dis.Instruction, int]]:
    """By offset, each with the offset of the next. A prefix stands for the instruction that it extends."""
    table: dict[int, tuple[dis.Instruction, int]] = {}
    offsets = []
    listed = list(dis.get_instructions(code))
    for instruction, following in itertools.zip_longest(listed, listed[1:]):
        offsets.append(instruction.offset)
        if instruction.opname != "EXTENDED_ARG":
            table |= dict.fromkeys(offsets, (instruction, following.offset if following else -1))
            offsets = []
    return table


class Follower:
    """Follows the calls that this thread makes within `active`."""

    def __init__(self, *listeners: Listener) -> None:
        self.listeners = listeners
        # Whether something may have run unseen.
        self.has_gaps = False
        self.muted_by: FrameType | None = None
        self._shadows: dict[FrameType, _Shadow] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        former, hook = sys.gettrace(), self._on_call
        # Python 3.12 reports instructions only if some frame has asked before the hook is set.
        sys._getframe().f_trace_opcodes = True
        sys.settrace(hook)
        try:
            yield
        finally:
            if sys.gettrace() in (hook, None):  # Python removes a hook that raises.
                self.has_gaps |= sys.gettrace() is None
                sys.settrace(former)
            else:  # `breakpoint()` has taken over.
                self.has_gaps = True
            self._shadows.clear()
            self.muted_by = None

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self.muted_by:
            return None
        module = frame.f_globals.get("__name__")
        if package_of(module) in _MUTE or frame.f_code.co_name == "__del__":
            self.muted_by = frame
        elif not is_library(module):
            if frame not in self._shadows:
                self._shadows[frame] = _Shadow(self, frame)
                self._shadows[frame].tell("enter")
            frame.f_trace, frame.f_trace_opcodes = self._on_event, True
        elif frame.f_back not in self._shadows:
            return None
        frame.f_trace_lines = False
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        shadow = self._shadows.get(frame)
        if self.muted_by is frame and (shadow or event == "return"):
            self.muted_by = None
        if event == "return" and frame.f_back in self._shadows:
            is_yield = bool(frame.f_code.co_flags & inspect.CO_GENERATOR)
            self._shadows[frame.f_back].returned.append(Unknown([argument]) if is_yield else argument)
        elif shadow and event in ("opcode", "exception"):
            try:
                shadow.step() if event == "opcode" else shadow.fail(argument[1].with_traceback(argument[2]))
            except Exception:  # An object of the user's may object to being looked at.
                self.has_gaps = True
        return self._on_event


class _Shadow:
    """Of one frame. Only the top of the stack is relied on, since an exception cuts it to a depth that is not told."""

    def __init__(self, follower: Follower, frame: FrameType) -> None:
        self.follower, self.frame = follower, frame
        self.table = _instructions(frame.f_code)
        self.stack: list[Any] = []
        # What the present instruction's calls of Python functions have returned.
        self.returned: list[Any] = []
        self.last: dis.Instruction | None = None
        self.last_offset = -1
        # Whether the next call has any, in the versions that say so in an instruction of its own.
        self.has_keywords = False
        # Completes the last instruction, given the offset that it has led to.
        self.finish: Callable[[int], object] | None = None

    def tell(self, event: str, *details: Any) -> None:
        for listener in self.follower.listeners:
            listener.frame = self.frame
            getattr(listener, event)(*details)

    def fail(self, error: BaseException) -> None:
        if not (self.last and self.last.opname in ("FOR_ITER", "SEND") and has_type(error, StopIteration)):
            self.finish = None
            self.tell("raised", error)

    def step(self) -> None:
        offset = self.frame.f_lasti
        instruction, following = self.table[offset]
        if instruction is self.last and offset > self.last_offset:
            return
        finish, self.finish, self.last, self.last_offset = self.finish, None, instruction, offset
        self.tell("step")
        if finish:
            finish(offset)
        self.returned = []
        if instruction.opname not in _SKIPPED and not self._move(instruction):
            if instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs:
                self._jump(instruction, following)
            else:
                self._compute(instruction)
        if instruction.opname != "PRECALL":
            self.has_keywords = instruction.opname == "KW_NAMES"

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() if self.stack else Unknown() for _ in range(count)][::-1]

    def _move(self, instruction: dis.Instruction) -> bool:
        """Takes the instructions that only load or shuffle values."""
        name, argument, frame = instruction.opname, instruction.argval, self.frame
        if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            self.stack.append(argument)
        elif name == "LOAD_ASSERTION_ERROR" or (name, instruction.arg) == ("LOAD_COMMON_CONSTANT", 0):
            self.stack.append(AssertionError)
        elif name == "PUSH_NULL":
            self.stack.append(_NULL)
        elif name == "STORE_FAST_LOAD_FAST":
            self._pop(1)
            self.finish = lambda _: self.stack.append(frame.f_locals.get(argument[1], Unknown()))
        elif name.startswith("LOAD_FAST") or name == "LOAD_DEREF":
            for variable in argument if type(argument) is tuple else [argument]:
                self.stack.append(frame.f_locals.get(variable, Unknown()))
            if name == "LOAD_DEREF" and argument in frame.f_code.co_freevars:
                self.tell("load_free", argument, self.stack[-1])
        elif name in ("LOAD_GLOBAL", "LOAD_NAME"):
            scopes = [*[frame.f_locals] * (name == "LOAD_NAME"), frame.f_globals, frame.f_builtins]
            scope = next((scope for scope in scopes if argument in scope), {argument: Unknown()})
            self.stack += [*[_NULL] * (_effect(instruction) - 1), scope[argument]]
            if scope is frame.f_globals:
                self.tell("load_global", argument)
        elif name in ("COPY", "DUP_TOP", "DUP_TOP_TWO"):
            top = self._pop(instruction.arg or _effect(instruction))
            self.stack += top + top[: _effect(instruction)]
        elif name == "UNPACK_SEQUENCE" and self.stack and type(self.stack[-1]) is tuple:
            self.stack += reversed(self.stack.pop())
        elif name == "SWAP":
            first, *between, last = self._pop(argument)
            self.stack += [last, *between, first]
        elif name in _ROTATIONS:
            *below, last = self._pop(_ROTATIONS[name] or argument)
            self.stack += [last, *below]
        else:
            return False
        return True

    def _jump(self, instruction: dis.Instruction, following: int) -> None:
        name = instruction.opname
        if self.stack and ("IF_TRUE" in name or "IF_FALSE" in name):
            self.tell("truth", self.stack[-1])

        def finish(offset: int) -> None:
            effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=offset != following)
            # A loop that ends passes over the instructions that would drop its iterator.
            at = instruction.argval if name == "FOR_ITER" and offset != following else offset
            while 0 <= at < offset:
                skipped, at = self.table[at]
                effect += _effect(skipped)
            self._pop(-effect)
            self.stack += [Unknown(self.returned) for _ in range(effect)]

        self.finish = finish

    def _compute(self, instruction: dis.Instruction) -> None:
        name, effect = instruction.opname, _effect(instruction)
        is_attribute = name in ("LOAD_ATTR", "LOAD_METHOD")
        if name.startswith(_PUSH_NOTHING) or name in _GROWING:
            pushes = 0
        elif name == "LOAD_SUPER_ATTR":
            pushes = effect + 3
        elif is_attribute or name.startswith(("UNPACK_", "BEFORE_", "LOAD_SPECIAL")):
            pushes = effect + 1
        else:
            pushes = max(effect, 1)
        # Python 3.11 counts a call's arguments against its `PRECALL`.
        operands = self._pop(instruction.argval + 2 if name == "CALL" else pushes - effect)
        result = self._result(instruction, operands)

        def finish(offset: int) -> None:
            value = result() if type(result) is _Later else result
            if value is _INTERCEPTED:
                is_ours = self.returned and type(self.returned[-1]).__name__ == "TracedTensor"
                value = _RETURNED if is_ours else MISSING
            if value is _RETURNED and self.returned and self.returned[-1] is not NotImplemented:
                value = self.returned[-1]
            elif value is MISSING or value is _RETURNED:
                value = Unknown([*operands, *self.returned], instruction.argval if is_attribute else "")
            self.stack += [*[_NULL] * (pushes - 1), value] if is_attribute else [value] * pushes

        self.finish = finish

    def _result(self, instruction: dis.Instruction, operands: list[Any]) -> Any:
        """Tells the listeners of it. `MISSING` is a result that is not known."""
        name = instruction.opname
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            return self._attribute(operands[0], instruction.argval)
        if name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]"):
            return self._item(*operands)
        if name == "BINARY_SLICE":
            return self._item(operands[0], slice(*operands[1:]))
        if name in _CALLS:
            callee, *arguments = (it for it in operands[: -1 if name.endswith("KW") else None] if it is not _NULL)
            if name == "CALL_FUNCTION_EX" and type(arguments[0]) in (tuple, list):
                arguments[:1] = arguments[0]
            return self._call(callee, arguments, name.endswith("KW") or self.has_keywords)
        if name in ("BUILD_TUPLE", "BUILD_LIST", "BUILD_SET", "BUILD_SLICE"):
            return slice(*operands) if name == "BUILD_SLICE" else tuple(operands) if "TUPLE" in name else list(operands)
        if name in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"):
            return LOCAL_FUNCTION
        if name in ("IS_OP", "CONTAINS_OP", "COMPARE_OP"):
            self.tell({"IS_OP": "identity", "CONTAINS_OP": "membership"}.get(name, "comparison"), *operands)
            return _RETURNED if name == "COMPARE_OP" else Unknown()
        if name in ("TO_BOOL", "UNARY_NOT"):
            self.tell("truth", *operands)
            return Unknown()
        if name in ("STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR") or (
            name == "STORE_DEREF" and instruction.argval in self.frame.f_code.co_freevars
        ):
            value, *place = operands
            scope = self.frame.f_globals if name == "STORE_GLOBAL" else None
            self.tell("store", *(place if len(place) == 2 else [*(place or [scope]), instruction.argval]), value)
        elif name == "IMPORT_NAME":
            return _Later(
                sys.modules.get, instruction.argval if operands[1] else package_of(instruction.argval), MISSING
            )
        elif name == "IMPORT_FROM":
            return self._attribute(self.stack[-1], instruction.argval)
        elif name.startswith(("MATCH_", "GET_LEN")):
            if name == "MATCH_CLASS":
                self.tell("call", isinstance, operands[:2] if len(operands) == 3 else [*self.stack[-1:], operands[0]])
            self.tell("use", name, operands + self.stack[-2:])
        elif not name.startswith(("STORE_", "DELETE_", "POP_", "RETURN_", "YIELD_")):
            self.tell("use", name, operands)
            if name in _GROWING and len(self.stack) >= instruction.argval:
                grown = self.stack[-instruction.argval]
                is_spread = name in ("LIST_EXTEND", "SET_UPDATE") and has_type(operands[0], (tuple, list, frozenset))
                (grown.parts if type(grown) is Unknown else grown).extend(operands[0] if is_spread else operands)
            is_text = any(type(it) in (str, Unknown) for it in operands)
            return _RETURNED if name.startswith(("BINARY_", "INPLACE_", "UNARY_")) and not is_text else MISSING
        return MISSING

    def _attribute(self, owner: Any, name: str, default: Any = MISSING) -> Any:
        self.tell("attribute", owner, name)
        if type(owner) is Unknown or name == "__class__" or (has_type(owner, type) and name.endswith("name__")):
            return MISSING
        return _RETURNED if getter_of(owner, name) else getattr(owner, name, default)

    def _item(self, container: Any, key: Any, default: Any = MISSING) -> Any:
        self.tell("item", container, key)
        if type(getattr(type(container), "__getitem__", None)) is FunctionType:
            return _RETURNED
        if has_type(container, dict) and is_plain(key):
            return dict.get(container, key, default)
        is_index = has_type(container, (tuple, list)) and type(key) is int and -len(container) <= key < len(container)
        return container[key] if is_index else MISSING

    def _call(self, callee: Any, arguments: list[Any], has_keywords: bool) -> Any:
        if (callee is getattr or callee is hasattr) and len(arguments) > 1 and type(arguments[1]) is str:
            found = self._attribute(*arguments[:3])
            return found if callee is getattr else Unknown()
        if inspect.isbuiltin(callee) and has_type(callee.__self__, dict) and callee.__name__ == "get":
            return self._item(callee.__self__, *[*arguments, None][:2])
        if callee is operator.is_ or callee is operator.is_not:
            self.tell("identity", *arguments)
            return Unknown()
        # The shadow has no names for keywords, so a call that has any cannot be made again.
        self.tell("call", callee, [*arguments, Unknown()] if has_keywords else arguments)
        if callee is print:
            self.follower.muted_by = self.frame
        if callee is __import__ and len(arguments) == 1:
            return _Later(sys.modules.get, package_of(arguments[0]), MISSING)
        if callee is globals:
            return self.frame.f_globals
        is_one_known = len(arguments) == 1 and type(arguments[0]) is not Unknown
        if is_one_known and (callee is type or callee is vars or (callee is str and is_dtype(arguments[0]))):
            return callee(*arguments)
        if is_cached_call(callee, arguments) and not has_keywords:
            return _Later(self._cached_result, callee, arguments)
        if inspect.isbuiltin(callee) and callee.__module__ == "torch":
            return _INTERCEPTED
        function = callee.__func__ if type(callee) is MethodType else callee
        return _RETURNED if type(function) is FunctionType or function is LOCAL_FUNCTION else MISSING

    def _cached_result(self, callee: Any, arguments: list[Any]) -> Any:
        self.tell("cached_result", callee, arguments)
        return callee(*arguments)


class _Later(functools.partial[Any]):
    """Gives an instruction's result once it has run."""


def is_cached_call(callee: Any, arguments: list[Any]) -> bool:
    """Whether making it again would only look up its result."""
    is_cache = type(callee) is type(_instructions) and callee.cache_parameters()["maxsize"] != 0
    return is_cache and all(map(is_plain, arguments))


def _effect(instruction: dis.Instruction) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg)
