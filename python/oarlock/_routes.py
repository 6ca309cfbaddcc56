"""Works out how native code can repeat a call with other arguments of the same kinds, with no binding or flattening."""

import inspect
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ._overloads import flatten_value

if TYPE_CHECKING:
    from ._op import Op

# By a tensor's class, its framework's warm path.
native_callers: dict[type, Any] = {}
# They are tried in turn, and an argument that counts by its identity may be a new object in each call.
_MOST_ROUTES = 32


class _Given(NamedTuple):
    """Stands for one of the caller's arguments while they are bound."""

    place: int


def add_route(op: "Op", overload: "Op", leaves: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """After `overload` has taken this call of `op` as `leaves`."""
    kinds = (*map(type, args), *kwargs)
    if len(op._routes) >= _MOST_ROUTES or kinds in overload._unrouted:
        return
    if route := _route(op, leaves, args, kwargs):
        op._routes.add(op, overload, native_callers[type(leaves[overload._tensors[0]])], *route)
    else:
        overload._unrouted.add(kinds)


def _route(
    op: "Op", leaves: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[list[dict[str, Any]], list[str], list[int | dict[str, Any]]] | None:
    """The patterns, keywords and sources of `routes.rs`. Nested arguments have none."""
    given = [*args, *kwargs.values()]
    patterns: list[dict[str, Any]] = [{"class": type(it)} for it in given]
    sources: list[int | dict[str, Any]] = []
    for it in _in_order(op, len(args), list(kwargs)):
        value = given[it.place] if type(it) is _Given else it
        kind, own = flatten_value(value) if op._interface else ("", [value])
        is_passed = len(own) == 1 and own[0] is value
        if not is_passed and kind != "dtype" and kind[0] != "constant":
            return None
        if type(it) is _Given and is_passed:
            sources.append(it.place)
        else:
            sources += [{"fixed": leaf} for leaf in own]
        if type(it) is _Given and kind == "ints":
            if not all(type(item) is int for item in value):
                return None
            patterns[it.place] = {"ints": type(value)}
        elif type(it) is _Given and not is_passed:
            patterns[it.place] = {"class": type(value)} if kind == ("constant", "device") else {"same": value}
    routed = [given[it] if isinstance(it, int) else it["fixed"] for it in sources]
    is_right = len(routed) == len(leaves) and all(map(operator.is_, routed, leaves))
    return (patterns, list(kwargs), sources) if is_right else None


def _in_order(op: "Op", count: int, keywords: list[str]) -> Iterator[Any]:
    """A `_Given` or a default for each parameter, and for each item of `*args` and `**kwargs`."""
    bound = op._bind(*map(_Given, range(count)), **{name: _Given(count + at) for at, name in enumerate(keywords)})
    passings = [it.passing for it in op._interface.formals] if op._interface else [None] * len(bound)
    for passing, value in zip(passings, bound, strict=True):
        if passing == inspect.Parameter.VAR_KEYWORD:
            yield from value.values()
        elif passing == inspect.Parameter.VAR_POSITIONAL:
            yield from value
        else:
            yield value
