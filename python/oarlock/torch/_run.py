"""Hands PyTorch's tensors to the runtime."""

from typing import Any

import torch

from .._op import Op


def run(op: Op, arguments: tuple[Any, ...]) -> list[Any]:
    return op._native.call(arguments, _allocate)


def _allocate(shape: tuple[int, ...], dtype: str, like: torch.Tensor) -> torch.Tensor:
    return torch.empty(shape, dtype=getattr(torch, dtype), device=like.device)
