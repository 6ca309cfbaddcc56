"""Compiles one kernel for one GPU target, with no GPU."""

import contextlib
import json
import re
from typing import Any

import triton
from triton.compiler import make_backend

from .. import CompileError, _native, _targets
from .._active_target import triton_target
from .._kernel import Assumptions, Build, KernelSource, descriptor_rank, descriptor_words, word_layout
from . import counts, ptxas
from .writes import written_parameters

_MAX_THREADS = 1024
_TENSOR_MEMORY_COLUMNS = 512
# What the driver's allocations are aligned to.
_MAX_SCRATCH_ALIGNMENT = 256
_TENSOR_MAP_BYTES = 128
# Triton numbers these element types as the hardware does, and the driver in another order.
_DRIVER_ELEMENTS = {8: 10, 9: 8, 10: 9}


class TooLarge(CompileError):
    """The kernel needs more than the target has, though another of its configs may fit."""


def compile(kernel: KernelSource, target: str, assumes: Assumptions) -> Build:
    """The code is a cubin or hsaco, and its JSON is `Build` in crates/gpu."""
    gpu, name = triton_target(target), kernel.function.__name__
    options, assembler = dict(kernel.options), None
    _check_fits(name, target, "threads", options.get("num_warps", 4) * gpu.warp_size, _MAX_THREADS)
    blocks = options.get("num_ctas", 1)
    _check_fits(name, target, "blocks in a cluster", blocks, 16 if gpu.backend == "cuda" and gpu.arch >= 90 else 1)
    # As on the CPU. Left unsaid, Triton 3.9 warns of a future default.
    options.setdefault("enable_fp_fusion", triton.knobs.language.default_fp_fusion)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_native.Span("compile", f"{name} for {target}"))
        if gpu.backend == "cuda":
            from triton.backends.nvidia.compiler import ptx_get_version

            assembler = ptxas.choose(gpu.arch)
            stack.enter_context(ptxas.used_by_triton(assembler))
            # Triton remembers things by the options, so they must tell one ptxas from another.
            options.setdefault("ptx_version", ptx_get_version(assembler.version))
        compiled = triton.compile(kernel.ast_source(target, assumes), target=gpu, options=options)

    made = compiled.metadata._asdict()
    threads, limit = made["num_warps"] * made["warp_size"], _targets.SHARED_KIB.get(target)
    _check_fits(name, target, "bytes of shared memory", made["shared"], limit and limit << 10)
    _check_fits(name, target, "columns of tensor memory", made.get("tmem_size") or 0, _TENSOR_MEMORY_COLUMNS)
    _check_fits(name, target, "threads", threads, _MAX_THREADS)
    if made.get("profile_scratch_size") or (made.get("global_scratch_align") or 0) > _MAX_SCRATCH_ALIGNMENT:
        raise CompileError(f"kernel {name} is instrumented by a Triton tool, so only Triton can launch it")
    tensor_maps = made.get("tensordesc_meta") or []
    if tensor_maps and gpu.backend != "cuda":
        raise CompileError(f"kernel {name}: on {target}, make tensor descriptors in the kernel, not on the host")
    passed = kernel.passed_types(assumes.ones)
    parameters = [(index, size) for index, kind in passed.items() for size in _parameter_bytes(kind, bool(tensor_maps))]
    # The earliest form in which functions are inlined, unless Triton was told to keep only binaries.
    files = {path.rpartition(".")[2]: path for path in compiled.metadata_group.values()}
    stage = next(files[it] for it in ("ttir", "ttgir", "source") if it in files)
    written = {parameters[position][0] for position in written_parameters(stage, make_backend(gpu))}
    info = {
        "name": made["name"],
        "parameters": [size for _, size in parameters],
        "descriptors": list(map(_tensor_map_layout, tensor_maps)) or word_layout(passed),
        "written": sorted(index for index in written if passed[index].startswith(("*", "tensordesc"))),
        "threads": threads,
        "shared_bytes": made["shared"],
        "cluster": made["num_ctas"],
        "scratch_bytes": made.get("global_scratch_size") or 0,
        "cooperative": bool(made.get("launch_cooperative_grid")),
        "overlaps_previous": bool(made.get("launch_pdl")),
        "ptxas": assembler and assembler.version,
    }
    # Gluon has no TTIR.
    if "ttir" in files:
        info["flops"] = counts.flops(files["ttir"], make_backend(gpu), [*passed.values()], bool(tensor_maps))
    # A later Triton may pass parameters in another way.
    _native.check_gpu_build(compiled.kernel, json.dumps(info))
    ptx = compiled.asm.get("ptx") if _targets.has_portable_ptx(target) else None
    return Build(assumes, compiled.kernel, json.dumps(info), _without_debug_info(ptx) if ptx else None)


def _check_fits(name: str, target: str, what: str, needed: int, limit: int | None) -> None:
    if limit is not None and needed > limit:
        raise TooLarge(f"kernel {name} needs {needed} {what}, but {target} has {limit}; give it a smaller config")


def _parameter_bytes(kind: str, has_tensor_maps: bool) -> list[int]:
    if rank := descriptor_rank(kind):
        return [_TENSOR_MAP_BYTES, *[4] * rank, *[8] * rank] if has_tensor_maps else descriptor_words(kind)
    return [8 if kind.startswith("*") else max(int(re.findall(r"\d+", kind)[0]) // 8, 1)]


def _tensor_map_layout(made: dict[str, Any]) -> object:
    layout = {
        "element": _DRIVER_ELEMENTS.get(made["elem_type"], made["elem_type"]),
        "element_bytes": made["elem_size"],
        "swizzle": made["swizzle"],
        "block": made["block_size"],
        "is_fp4": bool(made["fp4_padded"]),
    }
    return {"tensor_map": layout}


def _without_debug_info(ptx: str) -> bytes:
    """Line tables, comments and indents are over half of it."""
    code = re.sub(r"\.section\s+\.debug_\w+\s*\{[^}]*\}", "", ptx)
    lines = (
        " ".join(line.partition("//")[0].split()) if '"' not in line else line.strip() for line in code.splitlines()
    )
    return "".join(f"{line}\n" for line in lines if line and not re.match(r"\.(loc|file)\s", line)).encode()
