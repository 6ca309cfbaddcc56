"""The host's time for one warm call of a wrapper, plain and as an op: Liger's, and two that do next to nothing.

It runs on the GPU if there is one, and then exits with 1 if an op takes over half as long. The tensors are so small
that the device never makes the host wait. On the CPU, the times include the kernels.
"""

import functools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import oarlock
import torch
import triton
import triton.language as tl

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from liger_wrappers import CALLS, arguments

REPEATS, TURNS = 50, 41


@triton.jit
def multiply_kernel(x, y, out, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < size) * tl.load(y + at, at < size), at < size)


def multiply_into(x: torch.Tensor, y: torch.Tensor, out: torch.Tensor) -> None:
    multiply_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), BLOCK=1024)


def multiply(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    multiply_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), BLOCK=1024)
    return out


def cases(device: str) -> Iterator[tuple[str, Callable[..., object], Callable[..., object], list[object]]]:
    """Each has a name, an op, its plain function and the arguments."""
    for name, (function, *_) in CALLS.items():
        yield name, oarlock.op(function), function, arguments(name, functools.partial(torch.tensor, device=device))
    x, y, out = (torch.ones(1200, device=device) for _ in range(3))
    yield "multiply", oarlock.op(multiply), multiply, [x, y]
    yield "in place", oarlock.op(mutates=["out"])(multiply_into), multiply_into, [x, y, out]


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
    for name, op, function, given in cases(device):
        sides = [functools.partial(it, *given) for it in (op, function)]
        turns = [list(map(microseconds, sides)) for _ in range(TURNS)]
        ours, plain = map(statistics.median, zip(*turns, strict=True))
        ratios.append(ours / plain)
        print(f"{name:12} op {ours:6.1f}  plain {plain:6.1f}  ratio {ratios[-1]:.2f}", flush=True)
    return int(device == "cuda" and max(ratios) > 0.5)


if __name__ == "__main__":
    sys.exit(main())
