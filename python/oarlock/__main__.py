"""The `oarlock` command."""

import argparse
import os
from pathlib import Path

from . import _commands, _optimize_command
from ._gpu import commands as _gpu_commands
from ._profile import commands as _profile_commands
from ._run import commands as _run_commands


def _main() -> None:
    parser = argparse.ArgumentParser(prog="oarlock", description="Tools for Triton kernels on the CPU.")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "run a script, and list what fell off the fast path in each of its kernels"
    command = commands.add_parser("explain", help=summary, description=summary)
    command.add_argument("--dump", type=Path, metavar="FOLDER", help="write each IR and the assembly there")
    command.add_argument("script", type=Path)
    command.add_argument("arguments", nargs=argparse.REMAINDER, help="passed to the script")
    _run_commands.add(commands)
    _optimize_command.add(commands)
    _commands.add(commands)
    _profile_commands.add(commands)
    _gpu_commands.add(commands)
    args = parser.parse_args()
    if "run" in args:
        args.run(args)
        return
    if not args.script.is_file():
        command.error(f"there is no file {args.script}")
    if os.environ.get("OARLOCK_CHECK", "").strip() not in ("", "0"):
        command.error("checked mode runs other code than usual; unset OARLOCK_CHECK")
    if args.dump:
        # The script may change the working directory.
        args.dump = args.dump.resolve()
        try:
            args.dump.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            command.error(f"cannot make the folder {args.dump}: {error.strerror}")

    from ._explain import explain

    explain(args.script, args.arguments, args.dump)


if __name__ == "__main__":
    _main()
