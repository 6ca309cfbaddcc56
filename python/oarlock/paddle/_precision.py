"""Finds out whether a call in a graph can run in float16, should Paddle's GPU predictor ask. See shim/precision.h."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._op import Op
from .._signature import Spec

_LETTERS = {"float32": "s", "float16": "h", "bfloat16": "b"}


class Half(NamedTuple):
    specs: tuple[Any, ...]
    results: list[Any]
    letters: str  # The dtypes of the inputs, and then of the outputs.


def in_half(op: Op, specs: Sequence[Any], results: list[Any]) -> Half | None:
    """An op that writes keeps its dtypes, since a cast would send the write to a copy."""
    halved = tuple(
        replace(it, dtype="float16") if isinstance(it, Spec) and it.dtype == "float32" else it for it in specs
    )
    if op._mutated or not any(isinstance(it, Spec) and it.dtype == "float32" for it in specs):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            theirs = op._infer(halved)
    except Exception:  # The op's own code may refuse a dtype in any way.
        return None
    if _shapes(theirs) != _shapes(results):
        return None
    pairs = [(ours[1], it[1]) for ours, it in zip(results, theirs, strict=True) if isinstance(it, tuple)]
    # Paddle can retype a result only from one of these floats to another.
    if any(ours != it and not {ours, it} <= _LETTERS.keys() for ours, it in pairs):
        return None
    dtypes = [it.dtype for it in halved if isinstance(it, Spec)] + [it for _, it in pairs]
    return Half(halved, theirs, "".join(_LETTERS.get(dtype, "i") for dtype in dtypes))


def _shapes(results: list[Any]) -> list[Any]:
    return [item[0] if isinstance(item, tuple) else item for item in results]
