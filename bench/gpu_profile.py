"""Measure how much a recording slows a step that the GPU bounds, and what it adds to a launch.

Each is timed in new processes, with and without `oarlock profile` by turns, since CUPTI stays in a process for good.
"""

import argparse
import json
import runpy
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

UNET = Path(__file__).parents[1] / "examples" / "profile" / "unet.py"
WAYS = {"plain": [], "recorded": ["--"], "recorded with --no-operators": ["--no-operators", "--"]}


def measure(batch: int) -> dict[str, float]:
    """Microseconds."""
    import torch
    from oarlock import ops

    unet = runpy.run_path(str(UNET))

    def median(call: Callable[[], object], calls: int) -> float:
        times = []
        for _ in range(9):
            unet["wait"]()
            start = time.perf_counter()
            for _ in range(calls):
                call()
            unet["wait"]()
            times.append((time.perf_counter() - start) / calls * 1e6)
        return statistics.median(times)

    x = torch.ones(1, 256, device="cuda" if unet["ON_GPU"] else "cpu")
    times = {"PyTorch's launch": median(x.neg_, 2000), "Oarlock's launch": median(lambda: ops.rms_norm(x), 2000)}
    for name in ["eager step", "graph step"][: 1 + unet["ON_GPU"]]:
        times[name] = median(unet["make_step"](batch, name == "graph step"), 3)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=16, help="enough that the eager step takes the graph's time")
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return print(json.dumps(measure(args.batch)))
    results: dict[str, list[dict[str, float]]] = {way: [] for way in WAYS}
    for way, options in [*WAYS.items()] * args.turns:
        recorder = [sys.executable, "-m", "oarlock", "profile", *options] if options else []
        command = [*recorder, sys.executable, __file__, "--measure", f"--batch={args.batch}"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode or "no GPU times" in done.stderr or "were dropped" in done.stderr:
            sys.exit(done.stderr)
        results[way].append(json.loads(done.stdout.splitlines()[-1]))
    for case in results["plain"][0]:
        least = {way: min(turn[case] for turn in turns) for way, turns in results.items()}
        plain = least.pop("plain")
        costs = (f"{way} {it - plain:+.2f} us ({it / plain - 1:+.1%})" for way, it in least.items())
        print(f"{case}: {plain:.2f} us; {'; '.join(costs)}")


if __name__ == "__main__":
    main()
