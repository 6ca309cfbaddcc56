"""The driver's `utils`, and the launcher for a compiled kernel."""

import hashlib
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from .. import _native
from . import binary, counts
from .version import TRITON

_loaded: weakref.WeakValueDictionary[bytes, _native.Kernel] = weakref.WeakValueDictionary()


def load_binary(name: str, data: bytes, shared: int, device: object) -> tuple[object, object, int, int, int]:
    """Returns the module, the function, registers used, registers spilt, and the most threads in a block."""
    digest = hashlib.sha256(data).digest()
    kernel = _loaded.get(digest) or _loaded.setdefault(digest, binary.load(data))
    # Host code divides by the registers too.
    return kernel, kernel, 1, 0, sys.maxsize


def unload_module(module: object) -> None:
    """The code is unmapped when the last reference to it goes."""


def get_device_properties(device: object = None) -> dict[str, int]:
    """Figures that lead the usual occupancy sums to a few programs a thread."""
    return {
        "max_shared_mem": 1 << 20,
        "multiprocessor_count": _native.num_threads(),
        "max_num_regs": 1 << 10,
        "warpSize": 32,
    }


def describe_config(values: Mapping[str, Any]) -> str:
    """For profiles. A function or a type goes by its name."""
    values = {name: getattr(value, "value", value) for name, value in values.items()}
    text = ", ".join(f"{name}={getattr(value, '__name__', value)}" for name, value in values.items())
    return text.encode(errors="replace").decode()


def _config(source: Any) -> str:
    params = source.fn.params if hasattr(source, "fn") else []
    declared = [param for param in params if param.is_constexpr and (param.num,) in source.constants]
    return describe_config({param.name: source.constants[param.num,] for param in declared})


def make_launcher(source: Any, metadata: Any) -> Callable[..., None]:
    constants = getattr(source, "constants", {})

    def slot(path: tuple[int, ...], ty: Any) -> "_native._Slot":
        if ty == "constexpr" or path in constants:
            return "constant"
        if isinstance(ty, tuple):
            return tuple(slot((*path, index), item) for index, item in enumerate(ty))
        if ty.startswith("tensordesc"):
            return "descriptor_with_tf32" if TRITON >= (3, 7) else "descriptor"
        return "value"

    # A kernel read from an IR file has numbers for names.
    position = source.fn.arg_names.index if hasattr(source, "fn") else int
    slots = [(str(name), slot((position(name),), ty)) for name, ty in source.signature.items()]
    launcher = _native.Launcher(slots, bool(metadata.launch_cooperative_grid), _config(source))
    if metadata.takes_int64_address:
        return counts.refusing_counts(launcher, metadata.name, [name for name, _ in slots])
    return launcher
