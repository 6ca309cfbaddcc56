"""The `oarlock run` command."""

import argparse
import os
import re
import sys
from pathlib import Path
from typing import NoReturn

from .device import DEFAULT_TARGET, TARGET_VARIABLE

_STARTUP = Path(__file__).absolute().parent / "startup"
# Configs were chosen for a GPU, and compiling them all would take most of a test's time.
_DEFAULTS = {"OARLOCK_TUNE": "0"}
# Inductor would generate code for a real device.
_SETTINGS = {"TORCHDYNAMO_DISABLE": "1"}


def add(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    summary = "run a Python program that was written for CUDA, on the CPU"
    usage = "%(prog)s [--target TARGET] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"
    run = commands.add_parser("run", help=summary, description=summary, usage=usage)
    seen = "what the program sees: cuda:80 (the default), cuda:90 or the like; with cpu, Triton reports a CPU"
    run.add_argument("--target", type=_target, default=DEFAULT_TARGET, help=seen)
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    run.add_argument("-c", dest="code", nargs=argparse.REMAINDER, help="code to run, and its arguments")
    run.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT", help="a file to run, and its arguments")
    run.set_defaults(run=lambda args: _run(run, args))


def _target(text: str) -> str:
    if not re.fullmatch(r"cpu|cuda:[1-9][0-9]{1,2}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is neither cpu, nor a compute capability such as cuda:90")
    return text


def _python_arguments(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[str]:
    for flag, words in ("-m", args.module), ("-c", args.code):
        if words:
            # argparse ends an option's words at `--`, and gives the rest to the script.
            return [flag, *words, *args.script]
    words = args.script[1:] if args.script[:1] == ["--"] else args.script
    if not words:
        parser.error("name a script or a module, as in: oarlock run -m pytest tests")
    if not os.path.isfile(words[0]) and not os.path.isfile(os.path.join(words[0], "__main__.py")):
        advice = {"pytest": "; for a module, write -m pytest"}.get(words[0], "")
        advice = "; leave it out" if re.fullmatch(r"python[\d.]*", words[0]) else advice
        parser.error(f"there is no file {words[0]}{advice}")
    return ["--", *words]


def _run(parser: argparse.ArgumentParser, args: argparse.Namespace) -> NoReturn:
    """Becomes the program. The environment brings the emulation to it, and to each Python that it starts."""
    words = _python_arguments(parser, args)
    search = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    environment = {**_DEFAULTS, **os.environ, **_SETTINGS, TARGET_VARIABLE: args.target, "PYTHONPATH": search}
    os.execve(sys.executable, [sys.executable, *words], environment)
