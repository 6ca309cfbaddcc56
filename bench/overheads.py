"""Measure what is not a kernel's own speed: compile time, import time, launch cost and scaling."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable

import dots
import oarlock
import rows
import torch
import triton
from case import Op
from run import keep_freed_memory, one_turn, time_sides


def compile_time() -> None:
    """Our share is the last stage: from simplified TTIR to a binary in the cache."""
    x, scalars = torch.empty(16), (1024,) * 3 + (1024, 1, 1024, 1)
    jobs = {
        "softmax, BLOCK=128": (rows.softmax_kernel, x, x, 100, 128),
        "softmax, BLOCK=16384": (rows.softmax_kernel, x, x, 10000, 16384),
        "matmul": (dots.matmul_kernel, x, x, x, *scalars, 128, 128, 32),
        "attention": (dots.attention_kernel, x, x, x, x, 2048, 0.1, True, 128, 128, 64),
    }
    reports = []
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        triton.knobs.compilation.listener = lambda times, **_: reports.append(times)
        for name, (kernel, *args) in jobs.items():
            reports.clear()
            for _ in range(5):
                triton.jit(kernel.fn).warmup(*args, grid=(1,))
            ours = statistics.median(times.lowering_stages[-1][1] for times in reports) / 1e3
            total = statistics.median(times.total for times in reports) / 1e3
            print(f"compile {name}: {ours:.0f} ms ours, {total:.0f} ms with Triton's frontend")


def import_time() -> None:
    """Imports the modules that `import triton` takes from us a second time, in a new process."""
    source = (
        "import sys, time, triton\n"
        "for name in [name for name in sys.modules if name.startswith('oarlock')]: del sys.modules[name]\n"
        "start = time.perf_counter()\n"
        "import oarlock._backend.compiler, oarlock._backend.driver\n"
        "print(time.perf_counter() - start)"
    )
    seconds = [float(subprocess.check_output([sys.executable, "-c", source])) for _ in range(5)]
    print(f"import of the plugin: {statistics.median(seconds) * 1e3:.1f} ms")


def launch_cost() -> None:
    """Triton's own dispatch is the same call with a launcher that does nothing."""
    a, b, out = torch.ones(16), torch.ones(16), torch.ones(16)

    def launch() -> triton.compiler.CompiledKernel:
        return rows.add_kernel[(1,)](a, b, out, 16, BLOCK=16)

    kernel = launch()
    launchers: dict[Callable[..., None], list[float]] = {lambda *_: None: [], kernel.run: []}
    for _ in range(50):
        for launcher, times in launchers.items():
            kernel._run = launcher
            times.append(timeit.timeit(launch, number=500) / 500 * 1e6)
    dispatch, ours = map(statistics.median, launchers.values())
    print(f"tiny launch: {ours:.2f} us, of which {ours - dispatch:.2f} us over Triton's dispatch")


def alternation() -> None:
    x = torch.randn(512, 1000)
    sides = {"ours": rows.softmax, "torch": torch.tanh, "both": lambda x: (rows.softmax(x), torch.tanh(x))[1]}
    seconds = time_sides(sides, (x,))
    print(f"alternating with PyTorch: {seconds['both'] / (seconds['ours'] + seconds['torch']):.2f}x the two run apart")


def threads() -> None:
    def matmul_on(count: int) -> Callable[..., torch.Tensor]:
        def run(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
            oarlock.set_num_threads(count)
            return dots.matmul(a, b)

        return run

    before = oarlock.get_num_threads()
    seconds = time_sides({"one": matmul_on(1), "two": matmul_on(2)}, dots.matrices(1024, 1024, 1024))
    oarlock.set_num_threads(before)
    print(f"matmul on two threads: {seconds['one'] / seconds['two']:.2f}x the speed of one")


def growth() -> None:
    """The smaller size is already out of cache."""
    x = torch.randn(160_000, 1000)
    seconds = time_sides({"few": lambda x: rows.softmax(x[:16_000]), "many": rows.softmax}, (x,))
    print(f"softmax of ten times the rows: {seconds['many'] / seconds['few']:.1f}x the time")


def checking() -> None:
    def under(setting: str, op: Op) -> Op:
        def run(*inputs: torch.Tensor) -> torch.Tensor:
            os.environ["OARLOCK_CHECK"] = setting
            return op(*inputs)

        return run

    costs: dict[str, list[float]] = {"bounds": [], "1": []}
    for case in (*rows.CASES, *dots.CASES):
        sides = {setting: under(setting, case.triton) for setting in ("0", *costs)}
        inputs = case.inputs(*case.shape)
        seconds = {setting: one_turn(op, inputs) for setting, op in sides.items()}
        for setting, ratios in costs.items():
            ratios.append(seconds[setting] / seconds["0"])
    del os.environ["OARLOCK_CHECK"]
    for setting, ratios in costs.items():
        print(f"OARLOCK_CHECK={setting}: median {statistics.median(ratios):.1f}x the time, worst {max(ratios):.1f}x")


def main() -> None:
    runs = compile_time, import_time, launch_cost, alternation, threads, growth, checking
    measures = {run.__name__: run for run in runs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(measures)}; default all")
    names = parser.parse_args().names or measures
    if unknown := set(names) - set(measures):
        parser.error(f"no measure named {', '.join(sorted(unknown))}")
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        for name in names:
            measures[name]()


if __name__ == "__main__":
    main()
