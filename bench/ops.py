"""Check oarlock.ops, then time each beside Paddle, PyTorch and torch.compile.

With no names it runs every case and writes the table of docs/ops.md. The method is that of run.py.
"""

import argparse
import functools
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

# First, since it clears variables that the libraries read as they load.
import run

# isort: split
import oarlock
import torch
import triton
from ops_cases import CASES, TRAINING, Case, paddle

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 2e-2}
TURNS, TURN_SECONDS = 5, 0.08
# The idle workers of Paddle's OpenMP runtime spin for 0.2 s, and the others for less.
SETTLE_SECONDS = {"paddle": 0.22}
# A side that takes this many times as long as the fastest peer gets no more turns.
HOPELESS = 3

Side = Callable[[], tuple]


def as_tuple(results) -> tuple:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def widen(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def in_f32(job: Callable, cast: Callable, narrow, wide) -> Callable:
    """The way round a half-precision op that is slow or missing."""

    def widened(*inputs):
        results = job(*(cast(x, wide) if x.dtype == narrow else x for x in inputs))
        return tuple(cast(result, narrow) for result in as_tuple(results))

    return widened


def to_paddle(tensor: torch.Tensor) -> paddle.Tensor:
    return paddle.to_tensor(widen(tensor).numpy()).astype(str(tensor.dtype).removeprefix("torch."))


def sides_of(case: Case, compiled: bool) -> dict[str, Side]:
    inputs = case.inputs()
    paddle_inputs = [to_paddle(x) for x in inputs]
    jobs = {"ours": case.ours, "torch": case.torch, **case.others, "paddle": case.paddle}
    if compiled:
        torch.compiler.reset()
        jobs["torch.compile"] = torch.compile(case.torch, dynamic=False)
    if case.dtype != torch.float32:
        jobs["torch f32"] = in_f32(case.torch, torch.Tensor.to, case.dtype, torch.float32)
        jobs["paddle"] = in_f32(case.paddle, paddle.cast, paddle_inputs[0].dtype, paddle.float32)
    if case is TRAINING:
        for x, paddle_x in zip(inputs, paddle_inputs, strict=True):
            x.requires_grad, paddle_x.stop_gradient = True, False
        grad = torch.randn_like(inputs[0])
        paddle_grad = to_paddle(grad)

        def train(name, job, *xs):
            return (
                paddle.grad(job(*xs), xs, paddle_grad) if name == "paddle" else torch.autograd.grad(job(*xs), xs, grad)
            )

        jobs = {name: functools.partial(train, name, job) for name, job in jobs.items()}
    return {
        name: functools.partial(job, *(paddle_inputs if name == "paddle" else inputs)) for name, job in jobs.items()
    }


def check(case: Case, sides: dict[str, Side]) -> None:
    """Every side does the same job."""
    tolerance, wanted = case.tolerance or TOLERANCES[case.dtype], as_tuple(sides["ours"]())
    for name, side in sides.items():
        for got, want in zip(as_tuple(side()), wanted, strict=True):
            got = torch.from_numpy(got.astype("float32").numpy()) if name == "paddle" else got.float()
            assert got.shape == want.shape, f"{case.name}: {name} gives {got.shape}, not {want.shape}"
            error = (got - want).abs_().max() / got.abs().max()
            assert error <= tolerance, f"{case.name}: {name} differs from ours by {error:.1e}"


def one_turn(name: str, side: Side) -> tuple[float, float]:
    """The median time, and how many cores were busy."""
    side()
    samples, cpu = [], time.process_time()
    while sum(samples) < TURN_SECONDS:
        start = time.perf_counter()
        side()
        samples.append(time.perf_counter() - start)
    cores = (time.process_time() - cpu) / sum(samples)
    time.sleep(SETTLE_SECONDS.get(name, 0.05))
    return statistics.median(samples), cores


def time_sides(sides: dict[str, Side]) -> dict[str, tuple[float, float]]:
    turns = {name: [] for name in sides}
    for turn in range(TURNS):
        for name, side in sides.items():
            turns[name].append(one_turn(name, side))
        if turn > 0:
            best = {name: min(turns[name])[0] for name in sides if name != "ours"}
            sides = {name: side for name, side in sides.items() if best.get(name, 0) < HOPELESS * min(best.values())}
    return {name: tuple(map(statistics.median, zip(*each, strict=True))) for name, each in turns.items()}


def row(case: Case, times: dict[str, tuple[float, float]]) -> tuple[str, float]:
    def cell(*names: str) -> str:
        seconds, cores = min(times[name] for name in names)
        return f"{seconds * 1e3:#.3g}".rstrip(".") + "†" * (cores < 1.2 < oarlock.get_num_threads())

    eager = [name for name in times if name not in ("ours", "paddle", "torch.compile")]
    ratio = min(seconds for name, (seconds, _) in times.items() if name != "ours") / times["ours"][0]
    compiled = cell("torch.compile") if "torch.compile" in times else ""
    dtype = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}[case.dtype]
    cells = [case.name, f"{case.size}, {dtype}", cell("ours"), cell("paddle"), cell(*eager), compiled, f"{ratio:.2f}"]
    return f"| {' | '.join(cells)} |", ratio


def machine() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    level = triton.runtime.driver.active.get_current_target().arch
    return (
        f"{cpu[1] if cpu else 'Unknown CPU'}, level `{level}`, {oarlock.get_num_threads()} threads. "
        f"Triton {triton.__version__}, Paddle {paddle.__version__}, PyTorch {torch.__version__}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="cases to run, or the starts of their names")
    parser.add_argument("--check", action="store_true", help="compile and check every side, but time none")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out: quick, but flattering")
    args = parser.parse_args()
    if unknown := [name for name in args.names if not any(case.name.startswith(name) for case in CASES)]:
        parser.error(f"no case starts with {', '.join(unknown)}; there are {', '.join(case.name for case in CASES)}")

    run.keep_freed_memory()
    paddle.set_device("cpu")
    paddle.base.core.set_num_threads(oarlock.get_num_threads())
    lines = [machine(), "", "| Case | Size | Ours | Paddle | PyTorch | `torch.compile` | Ratio |", "|---" * 7 + "|"]
    print(*lines, sep="\n")
    ratios = {}
    for case in CASES:
        if case.name.startswith(tuple(args.names) or ""):
            torch.manual_seed(0)
            sides = sides_of(case, compiled=not args.no_compile)
            check(case, sides)
            if args.check:
                print(f"{case.name}: all sides agree", flush=True)
                continue
            line, ratios[case.name] = row(case, time_sides(sides))
            lines.append(line)
            print(line, flush=True)
    if not ratios:
        return
    mean = statistics.geometric_mean(min(ratio, run.RATIO_CAP) for ratio in ratios.values())
    worst = min(ratios, key=ratios.__getitem__)
    lines += ["", f"The geometric mean is {mean:.2f}, and the lowest ratio is {ratios[worst]:.2f}, of {worst}."]
    print(*lines[-2:], sep="\n")
    if not args.names and not args.no_compile:
        table = "\n".join(["<!-- ops -->", *lines, "<!-- /ops -->"])
        PAGE.write_text(re.sub("<!-- ops -->.*<!-- /ops -->", lambda _: table, PAGE.read_text(), flags=re.DOTALL))


if __name__ == "__main__":
    main()
