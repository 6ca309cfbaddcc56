"""What one trace has recorded so far."""

import contextvars
import dataclasses
import enum
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import TraceError
from .._dtypes import DType
from .bounds import Interval, bounds, meet, restate
from .expr import Expr

if TYPE_CHECKING:
    from .._kernel import KernelSource
    from .kernels import Launch
    from .outside import Outside
    from .tensor import TracedTensor
    from .watches import Watches


class LayoutError(TraceError):
    """The op cannot take tensors with these strides, though it may take others."""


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
    # Which of the target's `kind` and `arch` the function asked for. The trace holds for targets that agree in those.
    asked: set[str] = dataclasses.field(default_factory=set)
    # For each parameter, the JSON of what the trace is fixed to.
    accepts: list[object] = dataclasses.field(default_factory=list)
    # What each variable was in this run.
    values: dict[Expr, Any] = dataclasses.field(default_factory=dict)
    conditions: list[Condition] = dataclasses.field(default_factory=list)
    known: dict[Expr, Interval] = dataclasses.field(default_factory=dict)
    buffers: list[Buffer] = dataclasses.field(default_factory=list)
    # The buffers whose address the function asked for, and was told that it is a multiple of 16.
    aligned: set[int] = dataclasses.field(default_factory=set)
    # A step that is a place sets all of it to zero.
    steps: list["Place | Launch"] = dataclasses.field(default_factory=list)
    kernels: dict[str, "KernelSource"] = dataclasses.field(default_factory=dict)
    # `None`, an in-place argument, or a buffer, with the shape that it is returned in.
    results: list[tuple[Place, tuple[Expr, ...]] | None] = dataclasses.field(default_factory=list)
    # The positions of the results that have axis 1 innermost.
    channels_last: list[int] = dataclasses.field(default_factory=list)
    # Whether launches are left out, when only the results matter.
    skips_launches: bool = False
    # The numbers that were put into text.
    formatted: list[Any] = dataclasses.field(default_factory=list)
    # The numbers that the function gets as plain ones, and those that it turns out to need so.
    fixed: frozenset[Expr] = frozenset()
    to_fix: set[Expr] = dataclasses.field(default_factory=set)
    copies: list[Copy] = dataclasses.field(default_factory=list)
    apart: list[Apart] = dataclasses.field(default_factory=list)
    # The buffers that were made like a tensor that may not be row-major, until the function asks for their layout.
    made_like: dict[Place, "TracedTensor"] = dataclasses.field(default_factory=dict)
    # Finds what the function reads besides its arguments. Oarlock's own ops read nothing that changes.
    outside: "Outside | None" = None
    # The values that the plan holds for.
    watches: "Watches" = dataclasses.field(default_factory=dict)
    # Why the trace is of no use, even if the function catches the error and goes on.
    refusal: Exception | None = None
    error: Exception | None = None

    def refuse(self, error: Exception) -> None:
        self.refusal = self.refusal or error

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
        return *formulas, *self.channels_last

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


def current(user: str = "a traced tensor") -> Trace:
    if (trace := active.get()) is None:
        raise TraceError(f"{user} can be used only inside an @oarlock.op function, while it is called")
    return trace
