"""The emulated device, as every framework sees it. Work is done when it is queued, so nothing ever waits."""

import dataclasses
import itertools
import os
import sys
import time
import uuid
from collections.abc import Callable
from typing import Any, NoReturn

from .. import EmulationError, get_num_threads
from .._frameworks import package_of

TARGET_VARIABLE = "_OARLOCK_EMULATED_TARGET"
DEFAULT_TARGET = "cuda:80"
# Read once, since a test may clear the environment.
IS_EMULATED = TARGET_VARIABLE in os.environ
TARGET = os.environ.get(TARGET_VARIABLE, DEFAULT_TARGET)
ARCH = int((DEFAULT_TARGET if TARGET == "cpu" else TARGET).partition(":")[2])
# For a framework that was built without CUDA.
CUDA_VERSION = "12.8"


def cannot_emulate(what: str) -> EmulationError:
    return EmulationError(f"oarlock run cannot emulate {what}: that needs a real GPU")


def refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise cannot_emulate(what)

    return refuse


def do_nothing(*args: object, **kwargs: object) -> None:
    pass


def constant(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def check_index(index: int | None) -> None:
    if index is not None and index > 0:
        raise EmulationError(f"oarlock run emulates one device, so there is none with the index {index}")


def calling_package() -> str:
    """The package whose code called the function that calls this one."""
    return package_of(sys._getframe(2).f_globals.get("__name__"))


def total_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@dataclasses.dataclass(frozen=True)
class Properties:
    """Processors and memory are this machine's. The limits, which do not bind a CPU, are an A100's."""

    name: str = "Oarlock emulated device"
    major: int = ARCH // 10
    minor: int = ARCH % 10
    multi_processor_count: int = dataclasses.field(default_factory=get_num_threads)
    total_memory: int = dataclasses.field(default_factory=total_memory)
    warp_size: int = 32
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 49152
    shared_memory_per_block_optin: int = 166912
    shared_memory_per_multiprocessor: int = 167936
    L2_cache_size: int = 40 << 20
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    gcnArchName: str = name
    uuid: object = dataclasses.field(default_factory=lambda: uuid.UUID(int=0))


class Event:
    def __init__(self, *args: object, **kwargs: object) -> None:
        self._seconds: float | None = None

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        """In milliseconds."""
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("both events must be recorded before the time between them is asked for")
        return (end_event._seconds - self._seconds) * 1e3

    def query(self) -> bool:
        return True

    wait = synchronize = do_nothing


class Stream:
    _handles = itertools.count()
    event_class = Event

    def __init__(self, *args: object, priority: int = 0, **kwargs: object) -> None:
        self._handle, self._priority = next(self._handles), priority

    @property
    def cuda_stream(self) -> int:
        """The first stream that is made is the default one, whose handle is 0."""
        return self._handle

    def record_event(self, event: Event | None = None) -> Event:
        event = event or self.event_class()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    wait_event = wait_stream = synchronize = do_nothing
