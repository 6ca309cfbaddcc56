"""Operators that a program registers with `torch.library`: a Python kernel for CUDA serves the emulated device."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from .torch_placement import any_on_device
from .torch_tensors import emulating


def _emulated(kernel: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(kernel)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not any_on_device(args, kwargs):
            return kernel(*args, **kwargs)
        with emulating(True):
            return kernel(*args, **kwargs)

    return call


def _cpu_kernel(name: str) -> Any:
    try:
        return torch.library.get_kernel(name, "CPU")
    except RuntimeError:
        return None


def _choosing(kernel: Callable[..., Any], for_device: bool, with_keyset: bool, earlier: Any) -> Callable[..., Any]:
    """The dispatcher sees only CPU tensors, so each kernel passes the other side's on to the one that it replaced."""

    def call(keyset: Any, *args: Any, **kwargs: Any) -> Any:
        if earlier and any_on_device(args, kwargs) != for_device:
            return earlier.call_boxed(keyset, *args, **kwargs)
        return kernel(*[keyset] * with_keyset, *args, **kwargs)

    return call


def patch(module: Any) -> None:
    stock = module.library.Library.impl

    @functools.wraps(stock)
    def impl(self: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> Any:
        key = dispatch_key or self.dispatch_key
        is_pytorchs = str(getattr(fn, "__module__", "")).startswith(("torch._", "oarlock."))
        is_pytorchs &= not str(getattr(fn, "__module__", "")).startswith("torch._library.")
        if is_pytorchs or key == "Meta" or not callable(fn) or fn is module.library.fallthrough_kernel:
            return stock(self, op_name, fn, dispatch_key, **options)
        if key not in ("CPU", "CUDA"):
            return stock(self, op_name, _emulated(fn), {"AutogradCUDA": "AutogradCPU"}.get(key, key), **options)
        name = (op_name if isinstance(op_name, str) else op_name.name()).rpartition("::")[2]
        earlier = _cpu_kernel(f"{self.ns}::{name}")
        kernel = _choosing(_emulated(fn), key == "CUDA", options.get("with_keyset", False), earlier)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            return stock(self, op_name, kernel, "CPU", with_keyset=True, allow_override=True)

    module.library.Library.impl = impl
