"""The host's time for one warm call of a Liger wrapper, plain and as an op.

It runs on the GPU if there is one, and then exits with 1 if an op takes over half as long. The tensors are so small
that the device never makes the host wait. On the CPU, the times include the kernels.
"""

import functools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import oarlock
import torch

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from liger_wrappers import CALLS, arguments

REPEATS, TURNS = 50, 41


def microseconds(call: Callable[[], object]) -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(REPEATS):
        call()
    return (time.perf_counter() - start) / REPEATS * 1e6


def main() -> int:
    device, ratios = "cuda" if torch.cuda.is_available() else "cpu", []
    print(f"{device}: microseconds on the host, the median of {TURNS}")
    for name, (function, *_) in CALLS.items():
        given = arguments(name, functools.partial(torch.tensor, device=device))
        sides = [functools.partial(it, *given) for it in (oarlock.op(function), function)]
        turns = [list(map(microseconds, sides)) for _ in range(TURNS)]
        ours, plain = map(statistics.median, zip(*turns, strict=True))
        ratios.append(ours / plain)
        print(f"{name:12} op {ours:6.1f}  plain {plain:6.1f}  ratio {ratios[-1]:.2f}", flush=True)
    return int(device == "cuda" and max(ratios) > 0.5)


if __name__ == "__main__":
    sys.exit(main())
