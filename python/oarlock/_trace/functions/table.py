"""The table of the tensor methods and framework functions that can be traced. The docs' list is made from it."""

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, TypeVar

from ... import TraceError
from ..dialect_choice import reconsider
from ..shadow import leaves
from ..state import current
from ..tensor import METHODS, TracedTensor

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The functions here use Paddle's names for their parameters.
_KEYWORDS = {"input": "x", "other": "y", "dim": "axis", "dims": "axis", "keepdims": "keepdim", "size": "shape"}
_KEYWORDS |= {"start_dim": "start_axis", "end_dim": "stop_axis", "tensors": "x", "fill_value": "value", "perm": "axis"}
_KEYWORDS |= {"sizes": "shape", "exponent": "y", "src": "y", "repeat_times": "shape", "shape_or_dtype": "shape"}
# A plan has one device, and its own order of work.
_IGNORED = {"name", "device", "place", "layout", "pin_memory", "non_blocking", "blocking"}
_IGNORED |= {"requires_grad", "stop_gradient", "_stacklevel"}
_signature = functools.cache(inspect.signature)


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    group: str
    function: Callable[..., Any]
    # Whether it needs no tensor.
    is_factory: bool = False
    is_property: bool = False
    # Whether Oarlock's own dialect has it in full, so that it says nothing about the function's.
    is_own: bool = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        trace = current()
        if not self.is_own:
            reconsider(trace)
        for value in leaves([*args, *kwargs.values()]):
            is_tensor = hasattr(type(value), "shape") and hasattr(type(value), "__len__")
            if is_tensor and (type(value) is not TracedTensor or value.trace is not trace):
                raise TraceError(f"`{self.name}` has a tensor from outside the op; make that a parameter")
        out = kwargs.pop("out", None)
        kwargs = {_KEYWORDS.get(key, key): value for key, value in kwargs.items() if key not in _IGNORED}
        try:
            _signature(self.function).bind(*args, **kwargs)
        except TypeError as error:
            raise TraceError(f"this call of `{self.name}` cannot be traced: {error}") from None
        result = self.function(*args, **kwargs)
        if out is None:
            return result
        if len(out.sizes) != len(result.sizes) or out.sizes != result.sizes:
            raise TraceError(f"`{self.name}` cannot resize its `out`")
        return out.copy_(result)

    def bound_to(self, tensor: TracedTensor) -> Any:
        return self(tensor) if self.is_property else MethodType(lambda *args, **kwargs: self(*args, **kwargs), tensor)


# By a dotted path such as `torch.cat`.
FUNCTIONS: dict[str, Entry] = {}


def supports(group: str, names: str, **options: bool) -> Callable[[_Function], _Function]:
    """`x.sum` is a method, `torch.sum` a function, `*.sum` that of both frameworks, and `sum` all three."""

    def register(function: _Function) -> _Function:
        for spelling in names.split():
            owner, _, name = spelling.rpartition(".")
            entry = Entry(name, group, function, **options)
            if owner in ("", "x"):
                METHODS[name] = entry
            if name.startswith("__"):
                setattr(TracedTensor, name, _operator(entry))
            elif owner != "x":
                paths = [f"{it}{owner[1:]}" for it in ("torch", "paddle")] if owner[:1] in ("", "*") else [owner]
                FUNCTIONS.update({f"{path}.{name}": entry for path in paths})
        return function

    return register


def _operator(entry: Entry) -> Callable[..., Any]:
    def method(tensor: TracedTensor, *others: Any) -> Any:
        is_stranger = entry.group != "Views" and any(it is None or isinstance(it, str) for it in others)
        return NotImplemented if is_stranger else entry(tensor, *others)

    return method


def framework_functions(framework: Any) -> Iterator[tuple[Any, str, Entry]]:
    """Each one's module and name, if this release has it."""
    for path, entry in FUNCTIONS.items():
        package, *modules, name = path.split(".")
        if package == framework.__name__:
            owner = operator.attrgetter(".".join(modules))(framework) if modules else framework
            if inspect.isroutine(getattr(owner, name, None)):
                yield owner, name, entry


def markdown() -> str:
    """The table in `docs/wrappers.md`."""
    groups: dict[str, set[str]] = {}
    for entry in (*FUNCTIONS.values(), *METHODS.values()):
        groups.setdefault(entry.group, set()).update([entry.name] * (not entry.name.startswith("__")))
    rows = (f"| {group} | {', '.join(f'`{it}`' for it in sorted(names))} |" for group, names in sorted(groups.items()))
    return "\n".join(["| Kind | Functions, methods and attributes |", "|---|---|", *rows])
