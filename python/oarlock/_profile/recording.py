"""A recording: the spool that its processes write to, the variables that lead them there, and its end."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .. import _native
from .frameworks import RECORDER

DEFAULT_MAX_RANGES = 2_000_000
SPOOLS = "_OARLOCK_SPOOLS"

_PACKAGE = Path(__file__).absolute().parent.parent
STARTUP = str(_PACKAGE / "_profile" / "startup")
# Each names the one tool of its kind.
_TOOL_SLOTS = ("NVTX_INJECTION64_PATH", "CUDA_INJECTION64_PATH")
_ALL = 2**63
_MOST_WINDOW_BYTES = 1024

# If its input ends with no line, the recording's owner has died, and it finishes the recording instead.
# It is a grandchild, so that a program which waits for all its children does not wait for it.
_WATCH = 'trap "" HUP INT TERM; exec 3<&0; { read -r line <&3 || exec "$@"; } &'
_RESCUE = "import sys; sys.path[0] = sys.argv[1]; from oarlock._profile.recording import rescue; rescue(*sys.argv[2:])"


def check_output(path: str | os.PathLike[str]) -> Path:
    output = Path(path)
    if output.suffix.lower() not in (".json", ".html"):
        raise ValueError(f"the output's name must end in .json or .html, and {output} does not")
    if output.is_dir():
        raise ValueError(f"the output {output} is a folder")
    # The program may change its working directory.
    return output.absolute()


def write(trace: _native.Trace, output: Path) -> None:
    """An earlier file stays whole until the new one is."""
    target = output.resolve()
    part = target.with_name(f"{target.name}.{os.getpid()}.part")
    try:
        trace.write(part, output.stem if output.suffix.lower() == ".html" else None)
        part.replace(target)
    finally:
        with contextlib.suppress(OSError):
            part.unlink()


def _finish(spool: Path, output: Path | None) -> str:
    try:
        _native.close_spool(spool)
        trace = _native.Trace(spool)
    except OSError as error:
        raise OSError(f"cannot read the recording {spool}: {error}") from None
    if output:
        try:
            write(trace, output)
        except OSError as error:
            raise OSError(f"cannot write {output}: {error}; `oarlock report {spool}` reads the recording") from None
    spool.unlink()
    return trace.table() + (f"The trace is in {output}\n" if output else "")


def rescue(spool: str, output: str) -> None:
    try:
        if os.path.exists(spool):
            print(_finish(Path(spool), Path(output) if output else None), end="", file=sys.stderr)
    except OSError as error:
        sys.exit(f"oarlock: {error}")


def _check_count(name: str, value: int, least: int) -> None:
    if not isinstance(value, int) or not least <= value <= _ALL:
        raise ValueError(f"{name} must be a whole number from {least}, not {value!r}")


def _check_window(pattern: str | None, skip: int, count: int | None) -> tuple[str, int, int] | None:
    if pattern is None:
        if skip or count is not None:
            raise ValueError("skip and count need a window: the name of the range whose occurrences they count")
        return None
    if not isinstance(pattern, str) or not 0 < len(pattern.encode()) <= _MOST_WINDOW_BYTES:
        raise ValueError(f"the window must be a range's name, of 1 to {_MOST_WINDOW_BYTES} bytes")
    count = _ALL if count is None else count
    _check_count("skip", skip, 0)
    _check_count("count", count, 1)
    return pattern, skip, count


def _find_rocprofiler(environment: Mapping[str, str]) -> Path | None:
    """ROCm ends a program that names a tool where it cannot load this library."""
    roots = [Path(it) for it in (environment.get("FLAGS_rocm_dir"), environment.get("ROCM_PATH"), "/opt/rocm") if it]
    files = (folder / "librocprofiler-sdk.so.1" for root in roots for folder in (root, root / "lib"))
    return next(filter(os.path.isfile, files), None)


class Recording:
    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        *,
        window: str | None,
        skip: int,
        count: int | None,
        capture_range: bool,
        max_ranges: int,
        operators: bool,
        gpu: bool,
    ) -> None:
        self.gpu = gpu
        self.output = None if path is None else check_output(path)
        checked_window = _check_window(window, skip, count)
        if checked_window and capture_range:
            raise ValueError("a window and a capture range cannot both bound the recording")
        _check_count("the most ranges", max_ranges, 1)
        if not os.path.isfile(RECORDER):
            raise OSError(f"{RECORDER} is missing; install Oarlock again")
        # Beside the output, where it can be found if the machine itself goes down.
        beside = self.output or Path(tempfile.gettempdir(), "oarlock")
        if "\n" in str(beside):
            raise ValueError("the output's path must not hold a line break")
        with contextlib.ExitStack() as undo:
            try:
                descriptor, name = tempfile.mkstemp(".spool", f"{beside.name}.", beside.parent)
                os.close(descriptor)
                self.spool = Path(name)
                undo.callback(self.spool.unlink)
                _native.create_spool(
                    self.spool, max_ranges, checked_window, bool(capture_range), bool(operators), bool(gpu)
                )
            except OSError as error:
                raise OSError(f"cannot write in {beside.parent}: {error.strerror or error}") from None
            rescuer = [sys.executable, "-c", _RESCUE, str(_PACKAGE.parent), name, str(self.output or "")]
            self.watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCH, "oarlock", *rescuer],
                bufsize=0,
                stdin=subprocess.PIPE,
                # Its end tells that the watcher has ended.
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            self.watcher.wait()
            undo.pop_all()

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """What must be set in that environment. A recording that is already under way goes on too."""
        library = environment.get("_OARLOCK_RECORDER", RECORDER)
        variables = {
            SPOOLS: "\n".join(filter(None, [environment.get(SPOOLS), str(self.spool)])),
            "_OARLOCK_RECORDER": library,
            "PYTHONPATH": os.pathsep.join(filter(None, [STARTUP, environment.get("PYTHONPATH")])),
        }
        # Another tool, such as `nsys`, keeps its place. Oarlock's own calls reach both.
        variables |= {slot: environment.get(slot) or library for slot in _TOOL_SLOTS[: 2 if self.gpu else 1]}
        if self.gpu and (rocprofiler := _find_rocprofiler(environment)):
            others = [it for it in environment.get("ROCP_TOOL_LIBRARIES", "").split(":") if it not in ("", library)]
            # Of several, some releases read only those that a colon follows.
            variables["ROCP_TOOL_LIBRARIES"] = ":".join([*others, library, ""]) if others else library
            variables["ROCPROFILER_REGISTER_LIBRARY"] = environment.get(
                "ROCPROFILER_REGISTER_LIBRARY", str(rocprofiler)
            )
        return variables

    def finish(self) -> str:
        """Writes the output, and returns the table. If it is interrupted, the watcher does so instead."""
        try:
            table = _finish(self.spool, self.output)
        except OSError:
            self.watcher.communicate(b"\n")
            raise
        except BaseException:
            self.watcher.communicate()
            raise
        self.watcher.communicate(b"\n")
        return table

    def discard(self) -> None:
        self.spool.unlink()
        self.watcher.communicate(b"\n")

    def let_go(self) -> None:
        """In a forked child, whose copy of the pipe would hide its parent's death from the watcher."""
        if self.watcher.stdin:
            self.watcher.stdin.close()
