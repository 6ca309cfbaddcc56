"""`oarlock optimize`."""

import argparse
import importlib.util
import sys
import warnings
from typing import Any


def add(commands: Any) -> None:
    summary = "rewrite a saved Paddle model to run faster, and check it against the original"
    command = commands.add_parser("optimize", help=summary, description=summary)
    command.add_argument("model", help="the path that it was saved as, one of its files, or its folder")
    command.add_argument("-o", "--output", required=True, help="the path to save the new model as")
    command.add_argument(
        "--target", nargs="+", action="extend", help="where it will run, such as cpu or cuda:90 (default: cpu)"
    )
    command.add_argument("--quantize", choices=["int8"], help="round the weights of linear layers")
    command.add_argument("--inputs", metavar="FILE.npz", help="check on these arrays, not on generated ones")
    command.add_argument(
        "--tolerance", type=float, default=1e-3, help="the largest error, over the largest output (default: 0.001)"
    )
    command.add_argument("--no-check", action="store_true", help="for a model that cannot run on this CPU")
    command.set_defaults(run=_run)


def _show(step: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{step}", end="…" * bool(step), file=sys.stderr, flush=True)


def _run(args: argparse.Namespace) -> None:
    if not importlib.util.find_spec("paddle"):
        sys.exit("oarlock: optimize needs Paddle; install it with `pip install paddlepaddle`")
    _show("Loading Paddle")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No ccache found")
        from .paddle._optimizer import optimize_saved
    from . import BundleError, CompileError

    try:
        report = optimize_saved(
            args.model,
            args.output,
            targets=args.target and [it for given in args.target for it in given.split(",") if it],
            quantize=bool(args.quantize),
            inputs=args.inputs,
            check=not args.no_check,
            tolerance=args.tolerance,
            progress=_show,
        )
    except (ValueError, OSError, BundleError, CompileError) as error:
        sys.exit(f"oarlock: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        _show("")
    print(report)
