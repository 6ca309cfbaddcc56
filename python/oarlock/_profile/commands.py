"""`oarlock profile` and `oarlock report`."""

import argparse
import glob
import os
import resource
import signal
import sys
from pathlib import Path
from typing import NoReturn

from .. import _native
from .recording import DEFAULT_MAX_RANGES, Recording, check_output, write

_FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_SENT_BY_KERNEL = 0x80


def add(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    summary = "run a command, and record the ranges, operators and GPU kernels of all its processes"
    usage = "%(prog)s [options] -- COMMAND ..."
    profile = commands.add_parser("profile", help=summary, description=summary, usage=usage)
    profile.add_argument("-o", "--output", metavar="FILE", help="a .json trace for Perfetto, or an .html page")
    profile.add_argument("--window", metavar="NAME", help="the range that --skip and --count count; * is any text")
    profile.add_argument("--skip", type=int, default=0, metavar="N", help="begin after this many occurrences")
    profile.add_argument("--count", type=int, metavar="M", help="stop after this many more (default: never)")
    bounds = "record only from each nvprof_start or cudaProfilerStart to its stop"
    profile.add_argument("--capture-range", action="store_true", help=bounds)
    without = "leave out the operators of PyTorch and Paddle"
    profile.add_argument("--no-operators", dest="operators", action="store_false", help=without)
    profile.add_argument("--no-gpu", dest="gpu", action="store_false", help="leave CUPTI and rocprofiler-sdk alone")
    limit = "drop the ranges after this many, and likewise operators and GPU work (default: %(default)s)"
    profile.add_argument("--max-ranges", type=int, default=DEFAULT_MAX_RANGES, metavar="N", help=limit)
    profile.add_argument("words", nargs=argparse.REMAINDER, metavar="COMMAND", help="the program and its arguments")
    profile.set_defaults(run=lambda args: _profile(profile, args))

    summary = "print a trace's table and write its page, or compare two traces"
    report = commands.add_parser("report", help=summary, description=summary)
    what = report.add_mutually_exclusive_group(required=True)
    changes = "say what got faster or slower from one trace to another"
    what.add_argument("--diff", type=Path, nargs=2, metavar=("BEFORE", "AFTER"), help=changes)
    what.add_argument(
        "trace", type=Path, nargs="?", help="a .json trace, or the .spool file of a recording that was cut off"
    )
    report.add_argument("-o", "--output", metavar="FILE", help=".html or .json (default: the trace's name, as .html)")
    report.set_defaults(run=lambda args: _report(report, args))


def _profile(parser: argparse.ArgumentParser, args: argparse.Namespace) -> NoReturn:
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not words or not words[0]:
        parser.error("name a command to run, as in: oarlock profile -o run.json -- python train.py")
    try:
        options = "window", "skip", "count", "capture_range", "max_ranges", "operators", "gpu"
        recording = Recording(args.output, **{name: getattr(args, name) for name in options})
    except (OSError, ValueError) as error:
        parser.error(str(error))
    # These stay blocked to the end, so that a second Ctrl-C cannot spoil the trace.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})
    try:
        environment = {**os.environ, **recording.variables(os.environ)}
        # Python ignores these two for itself.
        defaults = (signal.SIGPIPE, signal.SIGXFSZ)
        child = os.posix_spawnp(words[0], words, environment, setsigmask=mask, setsigdef=defaults)
    except OSError as error:
        recording.discard()
        parser.exit(127 if isinstance(error, FileNotFoundError) else 126, f"cannot run {words[0]}: {error.strerror}\n")
    status = _wait(child)
    try:
        print(recording.finish(), end="", file=sys.stderr, flush=True)
    except BrokenPipeError:
        pass
    except OSError as error:
        print(f"oarlock profile: {error}", file=sys.stderr)
        status = status or 1
    _exit_as(status)


def _wait(child: int) -> int:
    """Returns the exit status, or the negated signal."""
    while True:
        received = signal.sigwaitinfo({*_FORWARDED, signal.SIGCHLD})
        if received.si_signo == signal.SIGCHLD:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
        # A key at the terminal has signalled the command too.
        elif received.si_code != _SENT_BY_KERNEL or received.si_signo == signal.SIGHUP:
            os.kill(child, received.si_signo)


def _exit_as(status: int) -> NoReturn:
    if status < 0:
        # Our own core would overwrite the command's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)


def _read(parser: argparse.ArgumentParser, path: Path) -> _native.Trace:
    source = path
    if not source.exists():
        spools = sorted(source.parent.glob(f"{glob.escape(source.name)}.*.spool"), key=os.path.getmtime)
        if not spools:
            parser.error(f"there is no file {source}")
        source = spools[-1]
        print(f"There is no {path} yet, so this reads its recording, {source}", file=sys.stderr)
    try:
        return _native.Trace(source)
    except OSError as error:
        advice = "; a page cannot be read back, so record to a .json file" * (source.suffix.lower() == ".html")
        parser.exit(1, f"cannot read {source}: {error}{advice}\n")


def _report(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    if args.diff:
        if args.output:
            parser.error("--diff prints its table, and takes no -o")
        before, after = (_read(parser, path) for path in args.diff)
        print(before.diff(after), end="")
        return
    trace = _read(parser, args.trace)
    print(trace.table(), end="")
    try:
        output = check_output(args.output or args.trace.with_suffix(".html"))
        write(trace, output)
    except ValueError as error:
        parser.error(str(error))
    except OSError as error:
        parser.exit(1, f"cannot write {output}: {error}\n")
    print(f"The {'page' if output.suffix.lower() == '.html' else 'trace'} is in {output}")
