"""The devices that ops are built for, by names such as `cpu:avx2`, `cuda:90` and `hip:gfx942`."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from . import _native
from ._frameworks import DLPACK_GPUS, FRAMEWORKS

_LEVELS = ("baseline", "avx2", "avx512", "avx512bf16", "neon")
_X86 = [f"cpu:{level}" for level in _LEVELS if level != "neon"]

# The most shared memory that a block can have, in KiB. A target that is not here is checked when its code is loaded.
SHARED_KIB = {
    **dict.fromkeys(["cuda:70", "cuda:72"], 96),
    **dict.fromkeys(["cuda:75"], 64),
    **dict.fromkeys(["cuda:80", "cuda:87"], 163),
    **dict.fromkeys(["cuda:86", "cuda:89", "cuda:120", "cuda:121"], 99),
    **dict.fromkeys(["cuda:90", "cuda:100", "cuda:101", "cuda:103", "cuda:110"], 227),
    **dict.fromkeys(["hip:gfx908", "hip:gfx90a", "hip:gfx942"], 64),
    **dict.fromkeys(["hip:gfx1030", "hip:gfx1100", "hip:gfx1101", "hip:gfx1102", "hip:gfx1103"], 64),
    **dict.fromkeys(["hip:gfx1150", "hip:gfx1151", "hip:gfx1200", "hip:gfx1201"], 64),
    **dict.fromkeys(["hip:gfx950"], 160),
    **dict.fromkeys(["hip:gfx1250"], 320),
}
_HIP_TARGETS = sorted(target for target in SHARED_KIB if target.startswith("hip:"))
# What every GPU has, and what the CPU claims so that no config is pruned.
_LEAST_SHARED_KIB, _CPU_SHARED_KIB = 48, 1024

# The processor counts of common devices. A device with another count gets the plans of the next lower one.
_PROCESSORS = {
    "cuda:80": (1, 14, 56, 108),
    "cuda:86": (1, 28, 56, 72, 82),
    "cuda:89": (1, 24, 58, 128, 142),
    "cuda:90": (1, 16, 60, 78, 114, 132),
    "cuda:100": (1, 18, 70, 148),
    "hip:gfx90a": (1, 104, 110),
    "hip:gfx942": (1, 38, 228, 304),
    "hip:gfx950": (1, 32, 256),
}
_OTHER_GPUS, _CPU_THREADS = (1, 16, 40, 80), (1, 2, 4, 8, 16, 32, 64)


class Device(NamedTuple):
    """What an op is traced for."""

    target: str
    processors: int
    shared_bytes: int


def kind_of(target: str) -> str:
    return target.partition(":")[0]


def arch_of(target: str) -> int | str:
    kind, _, arch = target.partition(":")
    return int(arch) if kind == "cuda" else arch


def warp_size(target: str) -> int:
    return 64 if target.startswith("hip:gfx9") else 32


def has_portable_ptx(target: str) -> bool:
    """From sm_90 on, Triton builds for `sm_90a` and the like, which no other GPU runs."""
    return kind_of(target) == "cuda" and int(arch_of(target)) < 90


def processor_counts(target: str) -> tuple[int, ...]:
    return _CPU_THREADS if kind_of(target) == "cpu" else _PROCESSORS.get(target, _OTHER_GPUS)


def shared_sizes(target: str) -> tuple[int, ...]:
    """In bytes and in rising order. The target's own is the last; later GPUs that run its code may have less."""
    own = _CPU_SHARED_KIB if kind_of(target) == "cpu" else SHARED_KIB.get(target, _LEAST_SHARED_KIB)
    later = [it for name, it in SHARED_KIB.items() if kind_of(name) == "cuda" and _is_later(name, target)]
    return tuple(sorted({kib << 10 for kib in (own, *later) if kib <= own}))


def _is_later(cuda: str, target: str) -> bool:
    return has_portable_ptx(target) and int(arch_of(cuda)) > int(arch_of(target))


def typical_device(target: str) -> Device:
    return Device(target, processor_counts(target)[-1], shared_sizes(target)[-1])


def expand(targets: Iterable[str]) -> list[str]:
    """Checks what a user typed, and gives each level of `cpu`."""
    expanded = []
    for given in [targets] if isinstance(targets, str) else targets:
        target = str(given).strip().lower()
        # ptxas tells which CUDA targets there are, but LLVM would abort on a processor that it does not know.
        is_gpu = target in _HIP_TARGETS or re.fullmatch(r"cuda:[1-9][0-9]{1,2}", target)
        if target not in ("cpu", *(f"cpu:{level}" for level in _LEVELS)) and not is_gpu:
            raise ValueError(
                f"unknown target {given!r}; there are cpu, {', '.join(f'cpu:{it}' for it in _LEVELS)}, "
                f"cuda: with a compute capability, as in cuda:80, and {', '.join(_HIP_TARGETS)}"
            )
        expanded += _X86 if target == "cpu" else [target]
    if not expanded:
        raise ValueError("targets is empty")
    return sorted(set(expanded))


def serving(tensors: Iterable[Any]) -> list[str]:
    """The CPU, and each GPU that one of the tensors is on."""
    places = {place for place in map(_gpu_of, tensors) if place}
    return ["cpu", *sorted({_native.gpus(backend)[index][1] for backend, index in places})]


def _gpu_of(tensor: Any) -> tuple[str, int] | None:
    """A backend and a device's number. Both frameworks call a GPU of AMD's CUDA too."""
    packages = {ancestor.__module__.partition(".")[0] for ancestor in type(tensor).__mro__}
    place = getattr(tensor, "place", None)
    if "torch" in packages and getattr(tensor, "is_cuda", False):
        import torch

        return "hip" if torch.version.hip else "cuda", tensor.get_device()
    if "paddle" in packages and hasattr(place, "is_gpu_place") and tensor.place.is_gpu_place():
        import paddle

        return "hip" if paddle.is_compiled_with_rocm() else "cuda", tensor.place.gpu_device_id()
    if "oarlock" in packages and isinstance(place, tuple):
        return place
    if packages.isdisjoint(FRAMEWORKS) and hasattr(tensor, "__dlpack_device__"):
        kind, index = tensor.__dlpack_device__()
        return (DLPACK_GPUS[kind], index) if kind in DLPACK_GPUS else None
    return None
