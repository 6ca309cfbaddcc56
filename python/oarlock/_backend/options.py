"""Launch options. Those of the GPU backends are all accepted, and most mean nothing here."""

import dataclasses
from typing import Any

from triton import knobs


@dataclasses.dataclass(frozen=True)
class Options:
    # What we act on. `arch` is the CPU level.
    arch: str
    enable_fp_fusion: bool
    launch_cooperative_grid: bool = False

    # What Triton's frontend reads.
    debug: bool = False
    sanitize_overflow: bool = True
    ir_override: str | None = None
    backend_name: str = "cpu"
    supported_fp8_dtypes: tuple[str, ...] = ("fp8e4b15", "fp8e4b8", "fp8e4nv", "fp8e5", "fp8e5b16")
    deprecated_fp8_dot_operand_dtypes: tuple[str, ...] = ()
    default_dot_input_precision: str = "ieee"
    allowed_dot_input_precisions: tuple[str, ...] = ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")
    max_num_imprecise_acc_default: int = 0
    num_warps: int = 4
    num_ctas: int = 1
    num_stages: int = 3
    warp_size: int = 32

    # What only a GPU needs.
    allow_flush_denorm: object = None
    clc: object = None
    enable_reflect_ftz: object = None
    extern_libs: object = None
    fpsan_homomorphic_casts: object = None
    instrumentation_mode: object = None
    kpack: object = None
    launch_pdl: object = None
    llvm_fn_attrs: object = None
    matrix_instr_nonkdim: object = None
    maxnreg: object = None
    min_shared_mem: object = None
    ptx_options: object = None
    ptx_version: object = None
    sched4reg: object = None
    schedule_hint: object = None
    waves_per_eu: object = None
    wgp_cu_mode: object = None

    def __post_init__(self) -> None:
        # A kernel that passes here should also launch on a GPU.
        assert self.num_warps > 0 and self.num_warps & (self.num_warps - 1) == 0, "num_warps must be a power of 2"

    def hash(self) -> str:
        return repr(self)


def parse(given: dict[str, Any], level: str) -> Options:
    chosen = {name: given[name] for name in Options.__dataclass_fields__ if given.get(name) is not None}
    fuse = chosen.get("enable_fp_fusion", knobs.language.default_fp_fusion)
    chosen["enable_fp_fusion"] = bool(fuse) and not getattr(knobs.language, "force_disable_fp_fusion", False)
    # Without `debug` the overflow checks are built and then thrown away, which only costs compile time.
    chosen["sanitize_overflow"] = bool(chosen.get("sanitize_overflow", True) and chosen.get("debug"))
    chosen["extern_libs"] = tuple(dict(chosen.get("extern_libs", ())).items())
    chosen["arch"] = level
    return Options(**chosen)
