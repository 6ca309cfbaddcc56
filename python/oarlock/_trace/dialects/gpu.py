"""Answers a framework's questions about the GPU from the op's target, which need not be in this machine.

For the CPU, the answers are those of `oarlock run`.
"""

import functools
from collections.abc import Callable
from typing import Any

from ... import _targets
from ..._run import device as emulated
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
        if name != "multi_processor_count" and self._device.kind == "cpu":
            return getattr(emulated.Properties(), name)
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


def _capability(device: TracedDevice) -> tuple[int, int]:
    return _Properties(device).major, _Properties(device).minor


# The runtime makes the tensors' device current, and orders its launches on one stream.
QUERIES: dict[str, Callable[[TracedDevice], Any]] = {
    "is_available": lambda device: True,
    "current_device": lambda device: 0,
    "get_device_capability": _capability,
    "get_device_properties": _Properties,
    "get_device_name": lambda device: _Properties(device).name,
    **dict.fromkeys(["set_device", "synchronize", "empty_cache"], lambda device: None),
}
# Classes whose blocks select a device. They stay classes, since PyTorch passes one to `isinstance` to find any stream.
_SELECTORS = ("device", "device_index")


def patches(*modules: Any) -> list[Patch]:
    def answer(name: str, stock: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        device = TracedDevice(current())
        return stock(*args, **kwargs) if name == "is_available" and device.kind == "cpu" else QUERIES[name](device)

    selectors = [it for module in modules for name in _SELECTORS if isinstance(it := getattr(module, name, None), type)]
    return [
        *((it, name, functools.partial(answer, name)) for it in modules for name in QUERIES if hasattr(it, name)),
        *((it, name, _do_nothing) for it in selectors for name in ("__init__", "__enter__", "__exit__")),
    ]


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass
