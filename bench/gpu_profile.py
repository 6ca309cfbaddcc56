"""Measure how much a recording slows a step that the GPU bounds, and what it adds to a launch.

CUPTI stays in a process for good, so each way has a process of its own. They take turns, and the median counts.
"""

import argparse
import json
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path

UNET = Path(__file__).parents[1] / "examples" / "profile" / "unet.py"
WAYS = {"plain": [], "recorded": ["--"], "recorded with --no-operators": ["--no-operators", "--"]}


def serve(batch: int) -> None:
    """Answers each line of its input with the microseconds of each case."""
    import torch
    from oarlock import ops

    unet = runpy.run_path(str(UNET))
    x = torch.ones(1, 256, device="cuda" if unet["ON_GPU"] else "cpu")
    cases = {"PyTorch's launch": (x.neg_, 2000), "Oarlock's launch": (lambda: ops.rms_norm(x), 2000)}
    for name in ["eager step", "graph step"][: 1 + unet["ON_GPU"]]:
        cases[name] = unet["make_step"](batch, name == "graph step"), 3
    for _ in sys.stdin:
        times = {}
        for name, (call, calls) in cases.items():
            unet["wait"]()
            start = time.perf_counter()
            for _ in range(calls):
                call()
            unet["wait"]()
            times[name] = (time.perf_counter() - start) / calls * 1e6
        print(json.dumps(times), flush=True)


def start(options: list[str], batch: int) -> subprocess.Popen[str]:
    recorder = [sys.executable, "-m", "oarlock", "profile", *options] if options else []
    command, pipe = [*recorder, sys.executable, __file__, "--serve", f"--batch={batch}"], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)


def measure(process: subprocess.Popen[str]) -> dict[str, float]:
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    times: dict[str, float] = json.loads(process.stdout.readline() or sys.exit(process.communicate()[1]))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=16, help="raise it until an eager step takes the graph's time")
    parser.add_argument("--turns", type=int, default=11)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(args.batch)
    processes = {way: start(options, args.batch) for way, options in WAYS.items()}
    # The first turn waits for them to start.
    _, *turns = ({way: measure(it) for way, it in processes.items()} for _ in range(1 + args.turns))
    for process in processes.values():
        report = process.communicate()[1]
        if process.returncode or "no GPU times" in report or "were dropped" in report:
            sys.exit(report)
    for case in turns[0]["plain"]:
        times = {way: statistics.median(turn[way][case] for turn in turns) for way in WAYS}
        plain = times.pop("plain")
        costs = (f"{way} {it - plain:+.2f} us ({it / plain - 1:+.1%})" for way, it in times.items())
        print(f"{case}: {plain:.2f} us; {'; '.join(costs)}")


if __name__ == "__main__":
    main()
