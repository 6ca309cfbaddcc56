"""Timing: the device interface that `triton.testing.do_bench` asks for, and a quicker measure for tuning."""

import statistics
import time
from collections.abc import Callable, Sequence

from .. import _native

# `measure` stops at whichever comes first.
_BUDGET_MS = 25
_MAX_RUNS = 50
# A first run this long has drowned any cost of being first.
_LONG_RUN_MS = 200


def _now_ms() -> float:
    return time.perf_counter() * 1e3


class Event:
    def __init__(self, enable_timing: bool = True) -> None:
        self._ms = 0.0

    def record(self) -> None:
        self._ms = _now_ms()

    def elapsed_time(self, end: "Event") -> float:
        return end._ms - self._ms


def synchronize() -> None:
    """A launch has ended when it returns."""


def eviction_buffer() -> bytearray:
    return bytearray(min(2 * _native.last_level_cache_bytes(), 256 << 20))


def evict(buffer: bytearray) -> None:
    """Reads the buffer, since a large fill may bypass the caches."""
    buffer.find(1)


def measure(call: Callable[[], object], quantiles: Sequence[float] | None = None, **_: object) -> float | list[float]:
    """Times a few runs in milliseconds, with warm caches. Returns the quantiles, or else the mean."""

    def run() -> float:
        start = _now_ms()
        call()
        return _now_ms() - start

    times = [run()]
    if times[0] < _LONG_RUN_MS:
        times = [run(), run()]
        while sum(times) < _BUDGET_MS and len(times) < _MAX_RUNS:
            times.append(run())
    if quantiles is None:
        return statistics.fmean(times)
    times.sort()
    return [times[int(quantile * (len(times) - 1))] for quantile in quantiles]
