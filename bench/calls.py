"""What an op costs beyond its kernels: exporting it, and a warm call from C and from PyTorch."""

import os
import resource
import runpy
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import oarlock
import torch

HERE = Path(__file__).parent


@torch.library.custom_op("bench::empty", mutates_args=())
def empty(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, groups: int, eps: float) -> torch.Tensor:
    return torch.empty_like(x)


empty.register_autograd(lambda ctx, grad: (grad, None, None, None, None))


def microseconds(*calls: Callable[[], object]) -> list[float]:
    """The median of 101 turns of 100 calls, which the sides take in turn."""
    turns = [[timeit.timeit(call, number=100) * 1e4 for call in calls] for _ in range(101)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def from_c(folder: Path) -> float:
    config = [sys.executable, "-m", "oarlock", "config", "--cflags", "--libs"]
    flags = shlex.split(subprocess.check_output(config, text=True))
    subprocess.run(["cc", "-O2", HERE / "calls.c", *flags, "-o", folder / "calls"], check=True)
    return statistics.median(map(float, subprocess.check_output([folder / "calls", folder / "norm.oar"]).split()))


def main(folder: Path) -> None:
    os.environ["TRITON_CACHE_DIR"] = str(folder / "cache")
    norm = runpy.run_path(str(HERE.parent / "examples/group_norm/norm.py"))["norm"]
    start = time.perf_counter()
    oarlock.export(norm, folder / "norm.oar", examples=[(torch.ones(2, 32, 8, 8), torch.ones(32))])
    print(f"Exporting norm with a cold cache: {time.perf_counter() - start:.1f} s")
    print(f"A call from C, with its two tuned kernels: {from_c(folder):.2f} us")

    weight = torch.ones(1)
    for label, x in (
        ("", torch.ones(1, 1, 2, 2)),
        (" that records a gradient", torch.ones(1, 1, 2, 2).requires_grad_()),
    ):
        ours, theirs = microseconds(lambda x=x: norm(x, weight, groups=1), lambda x=x: empty(x, weight, None, 1, 1e-5))
        print(f"A call from PyTorch{label}: {ours:.1f} us; an empty custom op: {theirs:.1f} us")

    x, before = x.detach(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(1_000_000):
        norm(x, weight, groups=1)
    print(f"A million more calls add {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before} KiB to the peak")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
