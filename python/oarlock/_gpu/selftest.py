"""`oarlock selftest`: runs `oarlock.ops` on each GPU, and compares with the CPU."""

import concurrent.futures
import functools
import importlib.util
import os
from typing import Any

import numpy as np

from .. import _native, ops
from .._op import Op
from .array import DeviceArray
from .cases import calls
from .cases.draw import Call

# Of the largest magnitude in a result. Sums are taken in another order, and 16-bit types round between kernels.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 2e-2}


def selftest() -> int:
    """Prints a line for each op and dtype, and returns the exit status."""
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
    drawn = [(np.dtype(dtype).name, call) for dtype in _dtypes() for call in calls(dtype)]
    for place, name, target in devices:
        print(f"GPU {place[1]}: {name} ({target})", flush=True)
        # Nearly all of the time goes into compiling.
        with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            outcomes = pool.map(functools.partial(_outcome, place), [call for _, call in drawn])
            for (dtype, (op, arguments)), outcome in zip(drawn, outcomes, strict=True):
                failures += outcome.startswith("FAILED")
                print(f"  {op.name:<33}{dtype:<10}{list(arguments[0].shape)!s:<22}{outcome}", flush=True)
    print(f"{failures} failed." if failures else "Every result matches the CPU's.")
    return int(failures > 0)


def _dtypes() -> list[Any]:
    if not importlib.util.find_spec("ml_dtypes"):
        print("bfloat16 is left out, since NumPy has it only with `pip install ml_dtypes`.")
        return [np.float32, np.float16]
    return [np.float32, np.float16, importlib.import_module("ml_dtypes").bfloat16]


def _outcome(place: tuple[str, int], call: Call) -> str:
    try:
        return f"ok, within {compare(call[0], *call, place):.0e}"
    except Exception as error:
        return f"FAILED: {error}"


def compare(on_cpu: Op, on_gpu: Op, arguments: tuple[Any, ...], place: tuple[str, int]) -> float:
    """Returns the largest difference, as a part of the largest magnitude. Raises if that is too large."""
    tolerance = next(_TOLERANCES[it.dtype.name] for it in arguments if _is_float(it))
    # Its int8 levels are rounded from values that may differ in the last bit.
    if on_cpu is ops.sageattn_qk_int8_pv_fp16_triton:
        tolerance = max(tolerance, _TOLERANCES["float16"])
    moved = [DeviceArray.of(it, place) if isinstance(it, np.ndarray) else it for it in arguments]
    wanted, given = (it if isinstance(it, tuple) else (it,) for it in (on_cpu(*arguments), on_gpu(*moved)))
    worst = 0.0
    for number, (expected, result) in enumerate(zip(wanted, given, strict=True)):
        if expected is not None:
            wide = expected.astype("float64")
            difference = float(np.abs(result.numpy().astype("float64") - wide).max() / np.abs(wide).max())
            if not difference <= (tolerance if _is_float(expected) else 0):
                raise ArithmeticError(
                    f"result {number} differs from the CPU's by {difference:.1e} of its largest value"
                )
            worst = max(worst, difference)
    return worst


def _is_float(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name in _TOLERANCES
