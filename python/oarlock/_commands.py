"""The commands for bundles and for C programs."""

import argparse
import json
import shlex
import sys
from pathlib import Path
from typing import Any

from . import BundleError, KernelError, _native
from ._signature import REQUIRED, Parameter

_PACKAGE = Path(__file__).parent


def add(commands: Any) -> None:
    """Each command's `run` default takes the parsed arguments."""
    for name, run, summary in (
        ("inspect", _inspect, "show a bundle's ops, signatures, variants and targets"),
        ("tune", _tune, "tune a bundle on zeros in the shapes of its examples, and store the results beside it"),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("bundle", type=Path)
        command.set_defaults(run=lambda args, run=run: _with_bundle(run, args.bundle))
    summary = "print the flags that build a C program against liboarlock"
    config = commands.add_parser("config", help=summary, description=summary)
    config.add_argument("--cflags", action="store_true", help="for the compiler")
    config.add_argument("--libs", action="store_true", help="for the linker")
    config.set_defaults(run=lambda args: _config(args, config))


def _config(args: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    if not (args.cflags or args.libs):
        parser.error("give --cflags, --libs or both")
    library = _PACKAGE / "lib"
    flags = [f"-I{_PACKAGE / 'include'}"] * args.cflags + [
        f"-L{library}",
        f"-Wl,-rpath,{library}",
        "-loarlock",
    ] * args.libs
    print(shlex.join(flags))


def _with_bundle(run: Any, path: Path) -> None:
    try:
        run(_native.Bundle(path.read_bytes(), path), path)
    except (BundleError, KernelError, OSError, ValueError) as error:
        sys.exit(f"oarlock: {error}")


def _tune(bundle: _native.Bundle, path: Path) -> None:
    ops = json.loads(bundle.describe())["ops"]
    if all(configs == 1 for op in ops for variant in op["variants"] for _, configs in variant["launches"]):
        print(f"{path} has no autotuned kernel.")
        return
    if not any(op["examples"] for op in ops):
        raise ValueError(f"every example of {path} has a size that is not known; call its ops once instead")
    backends = {
        target.split(":")[0] for it in json.loads(bundle.describe())["kernels"].values() for target in it["targets"]
    }
    places = [(backend, index) for backend in sorted(backends) for index in _devices(backend)]
    if not places:
        raise ValueError(f"{path} has code for {', '.join(sorted(backends))} only, and there is no such device")
    for place in places:
        bundle.tune(*place)
    results = Path(f"{path}.tuning")
    if not results.is_file():
        raise OSError(f"nothing was stored in {results}: it cannot be written, tuning is off, or no two configs differ")
    print(f"The results are in {results}")


def _devices(backend: str) -> list[int]:
    """One of each model."""
    try:
        return (
            [0] if backend == "cpu" else list({gpu: index for index, gpu in enumerate(_native.gpus(backend))}.values())
        )
    except FileNotFoundError:
        return []


def _inspect(bundle: _native.Bundle, path: Path) -> None:
    described = json.loads(bundle.describe())
    tools = ", ".join(f"{tool} {version}" for tool, version in described["made_by"].items())
    print(f"{path}: format {described['format']}, made by {tools}, sha256 {described['checksum']}")
    # The runtime's own kernel for GPUs is not one of the ops'.
    builds = [kernel["targets"] for name, kernel in described["kernels"].items() if name != "strided_copy"]
    for target in sorted({target for targets in builds for target in targets}):
        present = [targets[target] for targets in builds if target in targets]
        assemblers = {build["info"].get("ptxas") for kernel in present for build in kernel} - {None}
        notes = "".join(f", by ptxas {it} (needs a driver for CUDA {it.split('.')[0]})" for it in sorted(assemblers))
        print(f"target {target}: {len(present)} of {len(builds)} kernels, in {sum(map(len, present))} builds{notes}")
    for op in described["ops"]:
        _print_op(op)


def _print_op(op: dict[str, Any]) -> None:
    parameters = list(map(Parameter.from_json, op["signature"]["parameters"]))
    words: list[str] = []
    for it in parameters:
        words += ["*"] * (it.keyword_only and "*" not in words)
        words.append(f"{it.name}: {it.annotation}" + f" = {it.default!r}" * (it.default is not REQUIRED))
    print(f"\nop {op['signature']['name']}({', '.join(words)})")
    for label, names in (
        ("mutates", [it.name for it in parameters if it.mutated]),
        ("strided", [it.name for it in parameters if it.strided]),
        ("channels_last", [it.name for it in parameters if it.channels_last]),
        ("backward", [op["backward"]] * bool(op["backward"])),
    ):
        if names:
            print(f"  {label}: {', '.join(names)}")
    is_by_target = len({tuple(variant["targets"]) for variant in op["variants"]}) > 1
    for number, variant in enumerate(op["variants"], 1):
        launches = [name + f" ({configs} configs)" * (configs > 1) for name, configs in variant["launches"]]
        served = f" for {', '.join(variant['targets'])}" * is_by_target
        print(f"  variant {number}{served}: {', '.join(launches) or 'no launch'}")
        for it, accepted in zip(parameters, variant["accepts"], strict=True):
            if accepted not in ("an int", "a float"):
                print(f"    {it.name} is {accepted}")
        narrow = []
        for subject, low, high, allowed in variant["guards"]:
            if low in (0, -(2**31)) and high == 2**31 - 1:
                narrow.append(subject)
            else:
                print(f"    {subject} is {allowed}")
        if narrow:
            print(f"    within 32 bits: {', '.join(narrow)}")
