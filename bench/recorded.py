"""Measure how much a recording slows the benchmark's kernels. Calls with and without it take turns."""

import argparse
import os
import statistics
import time
from collections.abc import Callable

import dots
import oarlock
import rows
import torch
from oarlock import _native
from run import keep_freed_memory

TURN_SECONDS = 0.004


def one_turn(call: Callable[[], object], is_recorded: bool, calls: int) -> float:
    # With NVTX=0 a launch takes the same path as it does outside a recording.
    os.environ["NVTX"] = str(int(is_recorded))
    _native.refresh_listeners()
    # The first call after a change of listeners has more to do.
    call()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls


def compare(call: Callable[[], object], seconds: float) -> tuple[float, float]:
    """Returns the time unrecorded, and the median ratio of a recorded turn to its unrecorded neighbour."""
    call()
    calls = 1 + int(TURN_SECONDS / one_turn(call, True, 1))
    pairs, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end or len(pairs) % 2:
        order = [True, False] if len(pairs) % 2 else [False, True]
        pairs.append({is_recorded: one_turn(call, is_recorded, calls) for is_recorded in order})
    return statistics.median(pair[False] for pair in pairs), statistics.median(
        pair[True] / pair[False] for pair in pairs
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="cases or families to run; default all")
    parser.add_argument("--seconds", type=float, default=5, help="for each case")
    args = parser.parse_args()
    keep_freed_memory()
    ratios = []
    with oarlock.profile():
        a, b, out = torch.ones(16), torch.ones(16), torch.ones(16)
        plain, ratio = compare(lambda: rows.add_kernel[(1,)](a, b, out, 16, BLOCK=16), args.seconds)
        print(f"tiny launch: {plain * 1e6:.2f} us, and {plain * (ratio - 1) * 1e6:.2f} us more when recorded")
        for case in [*rows.CASES, *dots.CASES]:
            if not args.names or {case.name, case.family} & set(args.names):
                inputs = case.inputs(*case.shape)
                plain, ratio = compare(lambda: case.triton(*inputs), args.seconds)  # noqa: B023
                ratios.append(ratio)
                print(f"{case.name:20} {plain * 1e3:8.3f} ms  {ratio - 1:+.1%}", flush=True)
    print(f"geometric mean of {len(ratios)}: {statistics.geometric_mean(ratios) - 1:+.2%}")


if __name__ == "__main__":
    main()
