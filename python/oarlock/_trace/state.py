"""What one trace has recorded so far."""

import contextlib
import contextvars
import dataclasses
import enum
import sys
import traceback
from collections.abc import Callable, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from .. import TraceError
from .._dtypes import DType
from .bounds import Interval, bounds, meet, restate
from .dialect_choice import reconsider
from .expr import Expr

if TYPE_CHECKING:
    from .._kernel import KernelSource
    from .autograd import Reverse, Tape
    from .dialects.own import Dialect
    from .kernels import Launch
    from .outside import Outside
    from .shadow import Follower
    from .tensor import TracedTensor
    from .watches import Watches


class LayoutError(TraceError):
    """The op cannot take tensors with these strides, though it may take others."""


class Restart(BaseException):
    """Ends a run of the function, past its own `except Exception`."""


@dataclasses.dataclass
class Choices:
    """What one run of the function finds out, and the next needs from its start."""

    # The numbers that it gets as plain ones.
    fixed: set[Expr] = dataclasses.field(default_factory=set)
    # By its code, the dialect of each op's function that does not have Oarlock's own.
    dialects: dict[object, str] = dataclasses.field(default_factory=dict)
    # The arguments that it gets with their own strides, and those that it gets a copy of.
    strided: set[int] = dataclasses.field(default_factory=set)
    cloned: set[int] = dataclasses.field(default_factory=set)
    # The tuners whose `best_config` it reads, by their function's code. Each keeps to its first config.
    untuned: set[CodeType] = dataclasses.field(default_factory=set)


class Role(enum.Enum):
    """Why a trace depends on a number."""

    BRANCH = "the op's own code needed its value"
    CONSTEXPR = "a kernel is compiled for its value"
    WIDTH = "a kernel takes it as an integer of one width"
    REQUIRE = "a call fails without it"
    # The plan does the right thing without it, too.
    UNGUARDED = "the trace goes on only with it"


class Condition(NamedTuple):
    expr: Expr
    low: int
    high: int
    role: Role
    # Of a requirement: text, and the numbers to put between.
    message: tuple[str | Expr, ...] = ()


class Place(NamedTuple):
    """An `argument` or a `buffer`."""

    kind: str
    number: int


class Buffer(NamedTuple):
    dtype: DType
    shape: tuple[Expr, ...]


class View(NamedTuple):
    place: Place
    dtype: DType
    # In bytes.
    offset: Expr
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]


class Transposed(NamedTuple):
    """As in `crates/runtime/src/plan/transposed.rs`."""

    result: int
    buffer: int
    order: tuple[int, ...]
    steps: list[int]


class Apart(NamedTuple):
    """A call fails if the two share memory."""

    first: View
    second: View
    message: str


class Copy(NamedTuple):
    """One that was made only because its source is not row-major."""

    step: int
    source: "TracedTensor"
    result: "TracedTensor"
    # Says, under guards, whether plain Python would have made a view instead. `None` if it never would.
    may_be_view: Callable[[], bool] | None
    # For errors: what made it and where, and how to write to the source.
    name: str
    line: str
    advice: str


@dataclasses.dataclass(eq=False)
class Trace:
    name: str
    target: str
    choices: Choices
    dialect: "Dialect"
    # The function whose dialect that is. It is `None` in Oarlock's own code.
    speaker: Callable[..., Any] | None = None
    # Whether the choices have changed since this run began.
    is_stale: bool = False
    # Which of the target's `kind` and `arch` the function asked for. The trace holds for targets that agree in those.
    asked: set[str] = dataclasses.field(default_factory=set)
    # For each parameter, the JSON of what the trace is fixed to.
    accepts: list[object] = dataclasses.field(default_factory=list)
    # What each variable was in this run.
    values: dict[Expr, Any] = dataclasses.field(default_factory=dict)
    conditions: list[Condition] = dataclasses.field(default_factory=list)
    known: dict[Expr, Interval] = dataclasses.field(default_factory=dict)
    buffers: list[Buffer] = dataclasses.field(default_factory=list)
    # All of each buffer and argument, in the order of its memory.
    wholes: dict[Place, "TracedTensor"] = dataclasses.field(default_factory=dict)
    # The buffers whose address the function asked for, and was told that it is a multiple of 16.
    aligned: set[int] = dataclasses.field(default_factory=set)
    # A step that is a place sets all of it to zero.
    steps: list["Place | Launch"] = dataclasses.field(default_factory=list)
    kernels: dict[str, "KernelSource"] = dataclasses.field(default_factory=dict)
    # By their ids, the config of each such tuner's last launch.
    best_configs: dict[int, Any] = dataclasses.field(default_factory=dict)
    # `None`, an in-place argument, or a buffer, with the shape that it is returned in.
    results: list[tuple[Place, tuple[Expr, ...]] | None] = dataclasses.field(default_factory=list)
    # How they are nested, and the numbers that go with them, unless they are all that is returned.
    structure: tuple[str, tuple[Expr, ...]] | None = None
    # The positions of the results that have axis 1 innermost.
    channels_last: list[int] = dataclasses.field(default_factory=list)
    transposed: list[Transposed] = dataclasses.field(default_factory=list)
    # Whether launches are left out, when only the results matter.
    skips_launches: bool = False
    # The numbers that were put into text.
    formatted: list[Any] = dataclasses.field(default_factory=list)
    copies: list[Copy] = dataclasses.field(default_factory=list)
    apart: list[Apart] = dataclasses.field(default_factory=list)
    # The buffers that were made like a tensor that may not be row-major, until the function asks for their layout.
    made_like: dict[Place, "TracedTensor"] = dataclasses.field(default_factory=dict)
    # Finds what the function reads besides its arguments. Oarlock's own ops read nothing that changes.
    outside: "Outside | None" = None
    follower: "Follower | None" = None
    # Whether the present call is of `isinstance`, and the classes that numbers claim during it.
    asks_for_class: bool = False
    symbol_classes: dict[type, type] = dataclasses.field(default_factory=dict)
    # The `functools` caches that it has called, by their function's code, and those that hold something of the target.
    caches: dict[CodeType, Any] = dataclasses.field(default_factory=dict)
    spoilt_caches: set[Any] = dataclasses.field(default_factory=set)
    # Whether it applies an autograd function, and how many are running.
    has_function: bool = False
    open_functions: int = 0
    # Only a backward op that is made from those has one.
    tape: "Tape | None" = None
    # Closed when the run ends.
    cleanup: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)
    # The values that the plan holds for.
    watches: "Watches" = dataclasses.field(default_factory=dict)
    # Why the trace is of no use, even if the function catches the error and goes on.
    refusal: Exception | None = None
    error: Exception | None = None

    def refuse(self, error: Exception) -> None:
        reconsider(self)
        self.refusal = self.refusal or error

    def restart(self) -> NoReturn:
        self.is_stale = True
        raise Restart

    def take_strided(self, argument: int) -> None:
        if argument not in self.choices.strided:
            self.choices.strided.add(argument)
            self.restart()

    def setting(self, read: Callable[..., Any], *arguments: Any) -> Any:
        """A framework's, which the plan then holds for."""
        if self.outside:
            self.outside.watch_known(read, "a setting", read, *arguments)
        return read(*arguments)

    def open_caches(self) -> list[Any]:
        """Those that will keep what the running code returns."""
        frames = traceback.walk_stack(sys._getframe()) if self.caches else ()
        return [self.caches[frame.f_code] for frame, _ in frames if frame.f_code in self.caches]

    def note_question(self, *about: str) -> None:
        """The function has asked something of its target."""
        self.asked.update(about)
        self.spoilt_caches.update(self.open_caches())

    def record(self, inputs: Sequence[Any], outputs: Sequence[Any], reverse: "Reverse | None", name: str = "") -> None:
        if self.tape and not self.open_functions:
            self.tape.record(inputs, outputs, reverse, name)

    def refuse_gradient(self, changed: "TracedTensor", name: str, *sources: Any) -> None:
        if self.tape and not self.open_functions:
            self.tape.refuse(changed, name, sources)

    def guard_caught_failures(self) -> None:
        """A function that gets past a failed requirement or a division by zero has branched on it."""
        self.conditions = [
            it._replace(role=Role.BRANCH) if it.role in (Role.REQUIRE, Role.UNGUARDED) and it.high == 0 else it
            for it in self.conditions
        ]

    def result_formulas(self) -> tuple[object, ...]:
        formulas = (
            it and (it if it[0].kind == "argument" else (self.buffers[it[0].number].dtype, it[1]))
            for it in self.results
        )
        return (
            *formulas,
            *self.channels_last,
            *((it.result, it.order) for it in self.transposed),
            self.structure and self.structure[0],
        )

    def assume(self, condition: Condition) -> None:
        expr, low, high = condition[:3]
        parts = restate(expr, low, high)
        spans = [(part, bounds(part, self.known), (first, last)) for part, first, last in parts]
        if all(meet(possible, wanted) == possible for _, possible, wanted in spans):
            return
        self.conditions.append(condition)
        if condition.role is not Role.UNGUARDED:
            self.known |= {part: meet(possible, wanted) for part, possible, wanted in spans}


active: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("trace", default=None)


def intercepting_trace() -> Trace | None:
    """The active one, unless a module is being imported or a message logged."""
    trace = active.get()
    return None if trace and trace.follower and trace.follower.muted_by else trace


def current() -> Trace:
    if (trace := active.get()) is None:
        raise TraceError("a traced tensor can be used only inside an @oarlock.op function, while it is called")
    return trace
