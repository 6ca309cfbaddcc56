"""The commands that check a machine."""

import argparse
import importlib.util
import sys
from typing import Any


def add(commands: Any) -> None:
    summary = "check the CPU, Triton, ptxas and each GPU library"
    doctor = commands.add_parser("doctor", help=summary, description=summary)
    doctor.add_argument("--json", action="store_true", help="print JSON, with each path that was tried")
    doctor.set_defaults(run=_doctor)
    summary = "run oarlock.ops on each GPU, and compare with the CPU's results"
    commands.add_parser("selftest", help=summary, description=summary).set_defaults(run=_selftest)


def _doctor(args: argparse.Namespace) -> None:
    from .doctor import doctor

    sys.exit(doctor(args.json))


def _selftest(args: argparse.Namespace) -> None:
    if not importlib.util.find_spec("numpy"):
        sys.exit("oarlock: selftest needs NumPy: pip install numpy")
    from .selftest import selftest

    sys.exit(selftest())
