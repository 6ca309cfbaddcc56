"""Check `oarlock.ops` on a CUDA GPU, then time each op beside the fastest peer and the hardware's limit.

A ratio is the fastest peer's time over ours. Times are the device's: each side is captured in a CUDA graph that
rotates over enough inputs and outputs to overflow the L2 cache. Sides take turns, and the median counts. The limit is
the longer of the bytes at the measured copy bandwidth and the operations at the measured matmul rate. In the mean a
ratio counts for at most 2, so that one weak peer cannot carry it.

gpu_report.py turns the file that `--json` writes into the table and the chart of docs/ops.md.
"""

import argparse
import json
import runpy
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from gpu_case import GpuCase
from gpu_report import RATIO_CAP

HERE = Path(__file__).parent
ROTATED_BYTES, MOST_SETS, TURNS = 200e6, 48, 7


def flat(result: Any) -> tuple[torch.Tensor, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def captured(op: Callable[..., Any], sets: list[tuple[torch.Tensor, ...]]) -> Callable[[], float]:
    """Returns a function that measures the microseconds of one call."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(2):
            op(*sets[0])
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        outputs = [op(*inputs) for inputs in sets]
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def measure() -> float:
        graph.replay()
        start.record()
        for _ in range(3):
            graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3 / (3 * len(outputs))

    return measure


def ceilings() -> tuple[float, float]:
    """Bytes and half-precision operations per microsecond."""
    x, a = torch.randn(1 << 28, device="cuda"), torch.randn(8192, 8192, device="cuda").bfloat16()
    copy, product = captured(torch.neg, [(x,)]), captured(torch.mm, [(a, a)])
    return 2 * x.nbytes / min(copy() for _ in range(3)), 2 * 8192**3 / min(product() for _ in range(3))


def error_of(op: Callable[..., Any], case: GpuCase, inputs: tuple[torch.Tensor, ...]) -> float:
    wide = [x.detach().float().requires_grad_(x.requires_grad) if x.is_floating_point() else x for x in inputs]
    pairs = zip(flat(op(*inputs)), flat(case.torch(*wide)), strict=True)
    return torch.stack([(got.float() - want).norm() / want.float().norm() for got, want in pairs]).max().item()


def measure(case: GpuCase, args: argparse.Namespace, bandwidth: float, rate: float) -> dict[str, Any]:
    torch.manual_seed(0)
    first = case.inputs()
    error = error_of(case.ours, case, first)
    assert error < case.tolerance, f"relative error {error:.1e}"
    moved = case.bytes or sum(x.nbytes for x in first + flat(case.ours(*first)))
    sets = [first] + [case.inputs() for _ in range(min(int(ROTATED_BYTES // moved) + 1, MOST_SETS))]
    peers = dict(case.peers) if case.only_peers else {"torch": case.torch, **case.peers}
    if not case.only_peers and not args.no_compile:
        torch.compiler.reset()
        peers["torch.compile"] = torch.compile(case.torch, dynamic=False)
    timers = {"ours": captured(case.ours, sets)}
    for name, peer in peers.items():
        try:
            assert error_of(peer, case, first) < 0.05, "it gives another result"
            timers[name] = captured(peer, sets)
        except Exception as reason:  # a peer need not take every shape
            print(f"  {name} is left out of {case.name}: {' '.join(str(reason).split())[:90]}")
    turns = [{name: timer() for name, timer in timers.items()} for _ in range(TURNS)]
    times = {name: statistics.median(turn[name] for turn in turns) for name in timers}
    ratio = min(time for name, time in times.items() if name != "ours") / times["ours"]
    share = max(moved / bandwidth, case.flops / rate) / times["ours"]
    listed = "  ".join(f"{name} {time:.1f}" for name, time in times.items())
    print(f"{case.name:22} {ratio:5.2f}x {share:4.0%} of limit  us: {listed}", flush=True)
    return {"family": case.family, "ratio": ratio, "share": share, "error": error, "us": times}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="cases or families to run; default all")
    parser.add_argument("--cases", default=HERE / "gpu_ops.py", help="a file with CASES")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out: quick, but flattering")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--mean", type=float, default=0, help="fail below this geometric mean ratio")
    parser.add_argument("--floor", type=float, default=0, help="fail if any ratio is below this")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU, so nothing was timed.")
    cases = runpy.run_path(str(args.cases))["CASES"]
    if unknown := set(args.names) - {name for case in cases for name in (case.name, case.family)}:
        parser.error(f"no case or family named {', '.join(sorted(unknown))}")
    if (args.mean or args.floor) and args.no_compile:
        parser.error("--mean and --floor need a run against every peer")
    cases = [case for case in cases if not args.names or {case.name, case.family} & set(args.names)]

    bandwidth, rate = ceilings()
    card = torch.cuda.get_device_name()
    print(f"{card}, PyTorch {torch.__version__}: copy {bandwidth / 1e6:.2f} TB/s, matmul {rate / 1e6:.0f} TFLOP/s")
    results = {}
    for case in cases:
        try:
            results[case.name] = measure(case, args, bandwidth, rate)
        except Exception as error:  # one broken case must not hide the others
            print(f"{case.name:22} FAILED {type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
        torch.cuda.empty_cache()
    if args.json:
        args.json.parent.mkdir(parents=True, exist_ok=True)
        args.json.write_text(json.dumps({"card": card, "cases": results}, indent=1))

    def summary(family: str | None) -> tuple[float, float]:
        ratios = [result["ratio"] for result in results.values() if family in (None, result["family"])] or [1e-9]
        return statistics.geometric_mean(min(ratio, RATIO_CAP) for ratio in ratios), min(ratios)

    for family in dict.fromkeys(result["family"] for result in results.values()):
        print("{}: geometric mean {:.2f}x, worst {:.2f}x".format(family, *summary(family)))
    mean, worst = summary(None)
    print(f"{len(results)} of {len(cases)} ran; geometric mean {mean:.2f}x, worst {worst:.2f}x")
    return 0 if len(results) == len(cases) and mean >= args.mean and worst >= args.floor else 1


if __name__ == "__main__":
    sys.exit(main())
