"""Compiles one kernel for one GPU target, with no GPU."""

import contextlib
import json
import re
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from .. import CompileError, _native
from . import ptxas

# The most shared memory that a block can have, in KiB. Triton asks the device; a target that is not here is checked
# when its code is loaded.
_SHARED_KIB = {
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
HIP_TARGETS = sorted(target for target in _SHARED_KIB if target.startswith("hip:"))
_MAX_THREADS = 1024
_TENSOR_MEMORY_COLUMNS = 512
# What the driver's allocations are aligned to.
_MAX_SCRATCH_ALIGNMENT = 256


class TooLarge(CompileError):
    """The kernel needs more than the target has, though another of its configs may fit."""


def is_target(target: str) -> bool:
    """ptxas tells which CUDA targets there are, but LLVM would abort on a processor that it does not know."""
    return target in HIP_TARGETS or re.fullmatch(r"cuda:[1-9][0-9]{1,2}", target) is not None


def _triton_target(target: str) -> GPUTarget:
    backend, architecture = target.split(":")
    if backend == "cuda":
        return GPUTarget("cuda", int(architecture), 32)
    return GPUTarget("hip", architecture, 64 if architecture.startswith("gfx9") else 32)


def _parameter_bytes(kind: Any) -> list[int]:
    if isinstance(kind, tuple):
        return [size for item in kind for size in _parameter_bytes(item)]
    if kind == "constexpr":
        return []
    return [8 if kind.startswith("*") else max(int(re.findall(r"\d+", kind)[0]) // 8, 1)]


def _check_fits(name: str, target: str, what: str, needed: int, limit: int | None) -> None:
    if limit is not None and needed > limit:
        raise TooLarge(f"kernel {name} needs {needed} {what}, but {target} has {limit}; give it a smaller config")


def compile(source: ASTSource, options: dict[str, Any], target: str) -> tuple[bytes, str]:
    """Returns the cubin or hsaco, and JSON that says how to launch it: `Build` in crates/gpu."""
    gpu = _triton_target(target)
    options, assembler = dict(options), None
    _check_fits(source.name, target, "threads", options.get("num_warps", 4) * gpu.warp_size, _MAX_THREADS)
    blocks = options.get("num_ctas", 1)
    _check_fits(
        source.name, target, "blocks in a cluster", blocks, 16 if gpu.backend == "cuda" and gpu.arch >= 90 else 1
    )
    # As on the CPU. Left unsaid, Triton 3.9 warns of a future default.
    options.setdefault("enable_fp_fusion", triton.knobs.language.default_fp_fusion)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_native.Span("compile", f"{source.name} for {target}"))
        if gpu.backend == "cuda":
            from triton.backends.nvidia.compiler import ptx_get_version

            assembler = ptxas.choose(gpu.arch)
            stack.enter_context(ptxas.used_by_triton(assembler))
            # Triton remembers things by the options, so they must tell one ptxas from another.
            options.setdefault("ptx_version", ptx_get_version(assembler.version))
        compiled = triton.compile(source, target=gpu, options=options)

    made = compiled.metadata._asdict()
    threads, limit = made["num_warps"] * made["warp_size"], _SHARED_KIB.get(target)
    _check_fits(source.name, target, "bytes of shared memory", made["shared"], limit and limit << 10)
    _check_fits(source.name, target, "columns of tensor memory", made.get("tmem_size") or 0, _TENSOR_MEMORY_COLUMNS)
    _check_fits(source.name, target, "threads", threads, _MAX_THREADS)
    if made.get("profile_scratch_size") or (made.get("global_scratch_align") or 0) > _MAX_SCRATCH_ALIGNMENT:
        raise CompileError(f"kernel {source.name} is instrumented by a Triton tool, so only Triton can launch it")
    info = {
        "name": made["name"],
        "parameters": _parameter_bytes(tuple(source.signature.values())),
        "threads": threads,
        "shared_bytes": made["shared"],
        "cluster": made["num_ctas"],
        "scratch_bytes": made.get("global_scratch_size") or 0,
        "cooperative": bool(made.get("launch_cooperative_grid")),
        "overlaps_previous": bool(made.get("launch_pdl")),
        "ptxas": assembler and assembler.version,
    }
    # A later Triton may pass parameters in another way.
    _native.check_gpu_build(compiled.kernel, json.dumps(info))
    return compiled.kernel, json.dumps(info)
