"""Group norm and SiLU on a GPU: `oarlock.ops.group_norm` beside PyTorch, eager and compiled."""

import statistics
import sys
from collections.abc import Callable

import torch
import torch.nn.functional as F
from oarlock import ops

Norm = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
GROUPS = 32
LAYERS = [
    ("UNet", (2, 320, 128, 128), torch.contiguous_format),
    ("UNet, channels_last", (2, 640, 64, 64), torch.channels_last),
    ("VAE", (1, 128, 1024, 1024), torch.contiguous_format),
]


def with_oarlock(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return ops.group_norm(x, weight, bias, num_group=GROUPS, activation="silu")


def with_torch(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return F.silu(F.group_norm(x, GROUPS, weight, bias))


def microseconds(norm: Norm, inputs: list[torch.Tensor], weight: torch.Tensor, bias: torch.Tensor) -> float:
    """The GPU's time for one call. A graph leaves the host's out."""
    norm(inputs[0], weight, bias)
    graph, times = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        results = [norm(x, weight, bias) for x in inputs]
    for _ in range(9):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / len(results))
    return statistics.median(times)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This example needs a GPU, and PyTorch finds none.")
    compiled = torch.compile(with_torch, dynamic=False)
    print(f"Group norm and SiLU in float16 on {torch.cuda.get_device_name()}, in microseconds")
    print(f"{'':42}{'PyTorch':>9}{'compiled':>10}{'Oarlock':>9}")
    for name, shape, memory_format in LAYERS:
        x = torch.randn(shape, device="cuda", dtype=torch.float16).contiguous(memory_format=memory_format)
        weight, bias = torch.randn(2, shape[1], device="cuda", dtype=torch.float16)
        got, want = with_oarlock(x, weight, bias), with_torch(x.float(), weight.float(), bias.float())
        torch.testing.assert_close(got.float(), want, rtol=1e-3, atol=1e-4)
        assert got.is_contiguous(memory_format=memory_format)
        # More than the L2 cache holds.
        inputs = [x.clone() for _ in range(100_000_000 // x.nbytes + 2)]
        eager, fused, ours = (microseconds(it, inputs, weight, bias) for it in (with_torch, compiled, with_oarlock))
        print(f"{name:21}{list(shape)!s:21}{eager:9.1f}{fused:10.1f}{ours:9.1f}{min(eager, fused) / ours:7.2f}x")


if __name__ == "__main__":
    main()
