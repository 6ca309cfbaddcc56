"""Answers a framework's questions about the GPU from the op's target, which need not be in this machine."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NoReturn

from ... import _targets
from ..blame import missing_attribute
from ..device import TracedDevice
from ..state import current
from .patches import Patch

_FIGURES = {
    "multi_processor_count": "processors",
    "shared_memory_per_block_optin": "shared_memory",
}


class _Properties:
    def __init__(self, device: TracedDevice) -> None:
        self._device = device

    def __getattr__(self, name: str) -> Any:
        if name in _FIGURES:
            return getattr(self._device, _FIGURES[name])
        kind, arch = self._device.kind, self._device.arch
        # AMD's gfx942 is 9.4, and its gfx1100 is 11.0.
        major, minor = divmod(arch, 10) if kind == "cuda" else (int(arch[3:-2]), int(arch[-2], 16))
        known = {"major": major, "minor": minor, "warp_size": _targets.warp_size(f"{kind}:{arch}")}
        known |= {"shared_memory_per_block": 48 << 10} if kind == "cuda" else {"gcnArchName": arch}
        if kind == "hip" and name == "shared_memory_per_block":
            return self._device.shared_memory
        if name not in known:
            raise missing_attribute(name, f"a plan serves every card of its target, so it cannot know their `{name}`")
        return known[name]


def _name(device: TracedDevice) -> NoReturn:
    raise missing_attribute("name", "a plan serves every card of its target, so it cannot know their name")


def _capability(device: TracedDevice) -> tuple[int, int]:
    return _Properties(device).major, _Properties(device).minor


# The runtime makes the tensors' device current, and orders its launches on one stream.
QUERIES: dict[str, Callable[[TracedDevice], Any]] = {
    "is_available": lambda device: True,
    "current_device": lambda device: 0,
    "get_device_capability": _capability,
    "get_device_properties": _Properties,
    "get_device_name": _name,
    "device": lambda device: contextlib.nullcontext(),
    "device_index": lambda device: contextlib.nullcontext(),
}


def patches(*modules: Any) -> list[Patch]:
    def answer(name: str, stock: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        device = TracedDevice(current())
        return stock(*args, **kwargs) if device.kind == "cpu" else QUERIES[name](device)

    return [
        (module, name, functools.partial(answer, name))
        for module in modules
        for name in QUERIES
        if hasattr(module, name)
    ]
