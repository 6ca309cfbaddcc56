"""`torch.utils.cpp_extension` refuses to build CUDA code, which could not run."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from . import device


def _refusing_cuda(build: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(build)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(build).bind(*args, **kwargs).arguments
        sources = given.get("sources", [])
        sources = [sources] if isinstance(sources, str) else sources
        if given.get("cuda_sources") or any(str(source).endswith(".cu") for source in sources):
            raise device.cannot_emulate(f"{given['name']}, which is a CUDA extension")
        return build(*args, **kwargs)

    return call


def patch(module: Any) -> None:
    module.load, module.load_inline = _refusing_cuda(module.load), _refusing_cuda(module.load_inline)
