"""`oarlock selftest`: runs `oarlock.ops` on each GPU, and compares with the CPU."""

from typing import Any

import numpy as np

from .. import _native, ops
from .._op import Op
from .array import DeviceArray
from .cases import calls

# Of the largest magnitude in a result. Sums are taken in another order, and float16 rounds between kernels.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2}


def selftest() -> int:
    """Prints a line for each call, and returns the exit status."""
    devices, failures = [], 0
    for backend in ("cuda", "hip"):
        try:
            devices += [((backend, index), *gpu) for index, gpu in enumerate(_native.gpus(backend))]
        except FileNotFoundError:
            pass
        except OSError as error:
            failures += 1
            print(f"{backend}: FAILED: {error}")
    if not devices:
        print("No GPU was found, so nothing was compared. `oarlock doctor` shows what is installed.")
        return int(failures > 0)
    for place, name, target in devices:
        print(f"GPU {place[1]}: {name} ({target})", flush=True)
        for dtype in _TOLERANCES:
            for op, arguments in calls(dtype):
                try:
                    outcome = f"ok, within {_compare(op, arguments, place, _TOLERANCES[dtype]):.0e}"
                except Exception as error:
                    failures += 1
                    outcome = f"FAILED: {error}"
                print(f"  {op.name:<33}{dtype:<9}{outcome}", flush=True)
    print(f"{failures} failed." if failures else "Every result matches the CPU's.")
    return int(failures > 0)


def _compare(op: Op, arguments: tuple[Any, ...], place: tuple[str, int], tolerance: float) -> float:
    """Returns the largest difference, as a part of the largest magnitude."""
    # Its int8 levels are rounded from values that may differ in the last bit.
    if op is ops.sageattn_qk_int8_pv_fp16_triton:
        tolerance = _TOLERANCES["float16"]
    moved = [DeviceArray.of(it, place) if isinstance(it, np.ndarray) else it for it in arguments]
    on_cpu, on_gpu = (it if isinstance(it, tuple) else (it,) for it in (op(*arguments), op(*moved)))
    worst = 0.0
    for number, (expected, result) in enumerate(zip(on_cpu, on_gpu, strict=True)):
        if expected is not None:
            wanted = expected.astype("float64")
            difference = float(np.abs(result.numpy() - wanted).max() / np.abs(wanted).max())
            if not difference <= (tolerance if expected.dtype.kind == "f" else 0):
                raise ArithmeticError(
                    f"result {number} differs from the CPU's by {difference:.1e} of its largest value"
                )
            worst = max(worst, difference)
    return worst
