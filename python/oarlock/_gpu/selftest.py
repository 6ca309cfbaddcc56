"""`oarlock selftest`: runs `oarlock.ops` on each GPU, and compares with the CPU."""

from typing import Any

import numpy as np

from .. import _native, ops
from .._op import Op
from .array import DeviceArray

# Of the largest magnitude in a result. Sums are taken in another order, and float16 rounds between kernels.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2}


def calls(dtype: str) -> list[tuple[Op, tuple[Any, ...]]]:
    """At least one of each op. Sizes leave tiles part empty."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> Any:
        return rng.standard_normal(shape).astype(dtype)

    def several(count: int, *shape: int) -> list[Any]:
        return [normal(*shape) for _ in range(count)]

    weights = rng.integers(0, 256, (80, 96), np.uint8), rng.uniform(1e-3, 2e-3, 80).astype("float32"), normal(80)
    rotary = (*several(2, 2, 3, 21, 64), normal(5), *several(2, 16, 64))
    norm = normal(2, 12, 20, 20), normal(12), normal(12), 1e-5, 3
    assert ops.group_norm._backward
    return [
        (ops.group_norm, norm),
        (ops.group_norm._backward, (normal(2, 12, 20, 20), *norm)),
        (ops.rms_norm, (normal(3, 7, 320), normal(320))),
        (ops.adaptive_layer_norm, (normal(2, 7, 320), *several(2, 2, 320))),
        (ops.fused_adaLN_scale_residual, (*several(2, 2, 7, 320), *several(3, 2, 320))),
        (ops.quantize_weight_int8, (normal(96, 80),)),
        (ops.weight_only_int8, (normal(1, 96), *weights)),
        (ops.weight_only_int8, (normal(37, 96), *weights)),
        (ops.attention, (*several(3, 1, 2, 150, 64), "HND", True)),
        (ops.sageattn_qk_int8_pv_fp16_triton, tuple(several(3, 1, 2, 150, 64))),
        (ops.fused_rotary_emb, (normal(2, 5, 3 * 128), *several(4, 128), normal(5, 1, 64, 2))),
        (ops.partial_rotary_emb, rotary),
        (ops.ln_partial_rotary_emb, (*rotary, *several(4, 64))),
        (ops.split_concat, (normal(2, 5, 96), normal(2, 3, 96))),
        (ops.triton_split, (normal(2, 9, 48), (4, 5))),
    ]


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
