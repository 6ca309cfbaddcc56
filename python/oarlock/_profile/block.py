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
# Each with the variable that says whether it is running.
_OTHER_PROFILERS = [
    (b"torch.profiler", "torch.autograd.profiler", "_is_profiler_enabled"),
    (b"paddle.profiler", "paddle.profiler.utils", "_is_profiler_used"),
]
_lock = threading.RLock()


@contextlib.contextmanager
def profile(
    path: str | os.PathLike[str] | None = None,
    *,
    window: str | None = None,
    skip: int = 0,
    count: int | None = None,
    capture_range: bool = False,
    max_ranges: int = DEFAULT_MAX_RANGES,
    operators: bool = True,
    gpu: bool = True,
) -> Generator[None, None, None]:
    """Records this process and those it starts, then writes `path` (`.json` or `.html`) and prints a table.

    With a `window`, it skips `skip` occurrences of the range of that name, and records for the next `count`.
    With `capture_range`, it records from each `nvprof_start` or `cudaProfilerStart` to its stop.
    `operators` are those of PyTorch and Paddle, and `gpu` is the time of every kernel and copy on a device.
    """
    recording = Recording(
        path,
        window=window,
        skip=skip,
        count=count,
        capture_range=capture_range,
        max_ranges=max_ranges,
        operators=operators,
        gpu=gpu,
    )
    # After an error or Ctrl-C, a GPU may be in a collective that never ends.
    wait_for_gpu = False
    try:
        _begin(recording)
        yield
        wait_for_gpu = recording.gpu
    finally:
        _end(recording, wait_for_gpu)


def _begin(recording: Recording) -> None:
    with _lock:
        variables = recording.variables(os.environ)
        for name in variables:
            _saved.setdefault(name, os.environ.get(name))
        _recordings.append(recording)
        os.environ.update(variables)
        frameworks.supply(lambda: _native, replace_imported=True)
        for profiler, module, is_on in _OTHER_PROFILERS:
            if getattr(sys.modules.get(module), is_on, False):
                frameworks.recorder().oarlock_recorder_leave_cupti_to(profiler)
        _refresh()
        _catch_termination()


def _refresh() -> None:
    recorder = frameworks.recorder()
    _native.refresh_listeners()
    recorder.oarlock_recorder_update()
    recorder.oarlock_recorder_update_gpu()


def _end(recording: Recording, wait_for_gpu: bool) -> None:
    with _lock:
        # A forked child leaves the block too, but the recording is its parent's.
        if recording not in _recordings:
            return
        frameworks.recorder().oarlock_recorder_flush_gpu(wait_for_gpu)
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
        _refresh()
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
            _end(recording, wait_for_gpu=False)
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
