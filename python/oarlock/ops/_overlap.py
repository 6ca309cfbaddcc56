"""Programmatic dependent launch: on sm_90 and later, a kernel starts while the one before it drains."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


def overlapped() -> dict[str, bool]:
    """The launch options of a kernel that calls `await_inputs` before it touches memory."""
    return {"launch_pdl": True} if tl.target_info.cuda_capability_geq(9) else {}


@triton.jit
def await_inputs() -> None:
    """Waits for all earlier work, and then lets the next kernel start."""
    if tl.target_info.cuda_capability_geq(9):
        gdc_wait()
        gdc_launch_dependents()
