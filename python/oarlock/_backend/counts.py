"""Paddle's counts are int64 tensors: `x.numel()` has no axis, and `x.numel() // 2` has one.

The first kind is passed by value. The second looks like any tensor of one element, and is passed as a pointer. Where
either guess is wrong the launch must fail, and say how to pass the other thing.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .arguments import is_instance

# Paddle's `reshape` would copy a tensor with no axes, and the kernel's stores would be lost.
_AS_POINTER = "triton.reinterpret(tensor, tl.int64)"
_ADVICE = {
    0: f"has no axes, so it was passed as a number; for a pointer pass {_AS_POINTER}",
    1: "has one axis, so it was passed as a pointer; for a count pass .item()",
}


def _rank_as_count(value: Any) -> int | None:
    """`None` if the value cannot be a count."""
    is_count = is_instance(value, "paddle", "Tensor") and value.dtype.name == "INT64" and list(value.shape) in ([], [1])
    return value.ndim if is_count else None


def _ranks(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, int]]:
    for name, value in named:
        if isinstance(value, tuple):
            yield from _ranks((f"{name}[{index}]", item) for index, item in enumerate(value))
        elif (rank := _rank_as_count(value)) is not None:
            yield name, rank


def advice(named: dict[str, Any]) -> str:
    """What to add to an error of Triton's frontend, which refuses most mix-ups of numbers and pointers."""
    return "".join(f"\nNote: the Paddle tensor {name} {_ADVICE[rank]}" for name, rank in _ranks(named.items()))


def takes_int64_address(ttir: str) -> bool:
    """A cast, which a store implies, is the one way to use a pointer as a number that the frontend allows."""
    return re.search(r'"tt\.ptr_to_int".*!tt\.ptr<i64>', ttir) is not None


def refusing_counts(launch: Callable[..., None], kernel: str, names: list[str]) -> Callable[..., None]:
    """Wraps the launcher of a kernel that `takes_int64_address`."""

    def checked(*call: Any) -> None:
        for name, rank in _ranks(zip(reversed(names), reversed(call), strict=False)):
            if rank:
                raise TypeError(
                    f"argument {name} of {kernel}: this Paddle tensor may be a count, and the kernel may use its "
                    f"address as a number; for a count pass .item(), and for a pointer {_AS_POINTER}"
                )
        launch(*call)

    return checked
