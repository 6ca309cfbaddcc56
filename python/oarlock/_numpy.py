"""Calls an op on NumPy arrays."""

import importlib
from typing import Any

import numpy as np

from ._op import Op


def call(op: Op, arguments: tuple[Any, ...]) -> list[Any]:
    return op._native.call(arguments, _allocate)


def _allocate(shape: tuple[int, ...], dtype: str, like: object) -> Any:
    if dtype in np.sctypeDict:
        return np.empty(shape, dtype)
    try:
        return np.empty(shape, getattr(importlib.import_module("ml_dtypes"), dtype))
    except ImportError:
        raise TypeError(f"NumPy has no {dtype} for the op's result; install ml_dtypes") from None
