"""The host's time for one warm call on a GPU, beside PyTorch's own operator. Exits with 1 if ours is ever longer.

The tensors are small and the batches short, so the device never makes the host wait. Sides take turns.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from oarlock import ops
from torch.nn import functional

CALLS, TURNS = 100, 41


def microseconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def pairs() -> dict[str, tuple[Callable[[], object], Callable[[], object]]]:
    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device="cuda", dtype=torch.float16)

    x, gain = normal(8, 4096), normal(4096)
    small, large, weight, bias = normal(2, 320, 16, 16), normal(2, 320, 128, 128), normal(320), normal(320)
    q, k, v = normal(1, 32, 1, 128), normal(1, 8, 4096, 128), normal(1, 8, 4096, 128)
    return {
        "rms_norm": (lambda: ops.rms_norm(x, gain, epsilon=1e-6), lambda: functional.rms_norm(x, (4096,), gain, 1e-6)),
        "group_norm, 16 x 16": (
            lambda: ops.group_norm(small, weight, bias, 1e-5, 32),
            lambda: functional.group_norm(small, 32, weight, bias, 1e-5),
        ),
        "group_norm, 128 x 128": (
            lambda: ops.group_norm(large, weight, bias, 1e-5, 32),
            lambda: functional.group_norm(large, 32, weight, bias, 1e-5),
        ),
        "attention, decoding": (
            lambda: ops.attention(q, k, v),
            lambda: functional.scaled_dot_product_attention(q, k, v, enable_gqa=True),
        ),
    }


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit(f"This needs a GPU, and PyTorch {torch.__version__} finds none.")
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: microseconds on the host, the median of {TURNS}"
    )
    losses = 0
    for default_device in None, "cuda":
        torch.set_default_device(default_device)
        for name, sides in pairs().items():
            turns = [list(map(microseconds, sides)) for _ in range(TURNS)]
            ours, theirs = map(statistics.median, zip(*turns, strict=True))
            losses += ours > theirs
            print(f"{name:24} default device {default_device!s:5} ours {ours:5.1f}  PyTorch {theirs:5.1f}", flush=True)
    return int(losses > 0)


if __name__ == "__main__":
    sys.exit(main())
