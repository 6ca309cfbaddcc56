"""`oarlock.profile`: a recording of this process, for as long as a `with` block lasts."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Generator

from .. import _native
from . import frameworks
from .recording import DEFAULT_MAX_RANGES, SPOOLS, STARTUP, Recording

# This process's own, which may end in any order if threads began them.
_recordings: list[Recording] = []
# The variables as they were before the first of those.
_saved: dict[str, str | None] = {}
# A `struct sigaction`. Python does not see a handler that native code has set, as Paddle does.
_native_handler = ctypes.create_string_buffer(256)
_lock = threading.RLock()


@contextlib.contextmanager
def profile(
    path: str | os.PathLike[str] | None = None,
    *,
    window: str | None = None,
    skip: int = 0,
    count: int | None = None,
    max_ranges: int = DEFAULT_MAX_RANGES,
) -> Generator[None, None, None]:
    """Records this process and those it starts, then writes `path` (`.json` or `.html`) and prints a table.

    With a `window`, it skips `skip` occurrences of the range of that name, and records for the next `count`.
    """
    recording = Recording(path, window, skip, count, max_ranges)
    try:
        _begin(recording)
        yield
    finally:
        _end(recording)


def _begin(recording: Recording) -> None:
    with _lock:
        variables = recording.variables(os.environ)
        # Another tool keeps NVTX's one slot, and our ranges go to both.
        if os.environ.get("NVTX_INJECTION64_PATH"):
            del variables["NVTX_INJECTION64_PATH"]
        if not _recordings:
            _saved.update({name: os.environ.get(name) for name in variables})
        _recordings.append(recording)
        os.environ.update(variables)
        _native.refresh_listeners()
        frameworks.supply(lambda: _native, replace_imported=True)
        _catch_termination()


def _end(recording: Recording) -> None:
    with _lock:
        # A forked child leaves the block too, but the recording is its parent's.
        if recording not in _recordings:
            return
        _recordings.remove(recording)
        os.environ[SPOOLS] = os.environ.get(SPOOLS, "").replace(str(recording.spool), "")
        while _saved and not _recordings:
            name, value = _saved.popitem()
            if name == "PYTHONPATH":
                # The block may have added folders of its own.
                kept = [it for it in os.environ.get(name, "").split(os.pathsep) if it != STARTUP]
                value = value if value and STARTUP in value else os.pathsep.join(kept) or value
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        _native.refresh_listeners()
        if not _recordings:
            _release_termination()
    print(recording.finish(), end="", file=sys.stderr, flush=True)


def _handler_is(handler: object) -> bool:
    """Only the main thread may change it."""
    return threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is handler


def _catch_termination() -> None:
    if _handler_is(signal.SIG_DFL):
        ctypes.CDLL(None).sigaction(signal.SIGTERM, None, _native_handler)
        signal.signal(signal.SIGTERM, _terminate)


def _release_termination() -> None:
    if _handler_is(_terminate):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        ctypes.CDLL(None).sigaction(signal.SIGTERM, _native_handler, None)


def _terminate(number: int, frame: object) -> None:
    """Dies as the process would have, but with its traces already written."""
    try:
        for recording in _recordings[::-1]:
            _end(recording)
    finally:
        _release_termination()
        signal.raise_signal(number)


def _leave_to_parent() -> None:
    global _lock
    _lock = threading.RLock()
    for recording in _recordings:
        recording.let_go()
    _recordings.clear()
    _saved.clear()
    _release_termination()


os.register_at_fork(after_in_child=_leave_to_parent)
