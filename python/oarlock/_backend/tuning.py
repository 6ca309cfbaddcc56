"""`triton.autotune` for a CPU: configs that run the same code share a measurement, and results are kept on disk."""

import contextlib
import json
import math
import os
import platform
import sys
import threading
import time
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from triton import knobs
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import Heuristics
from triton.runtime.cache import triton_key
from triton.runtime.jit import JITFunction, TensorWrapper

from .. import CompileError, _native
from . import cache
from .arguments import is_instance
from .loading import describe_config
from .version import build_id

_QUIET_SECONDS = 2.0
_UNUSABLE = [math.inf] * 3
_GPU_OPTIONS = {"num_warps", "num_stages", "num_ctas", "maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack"}

# Two searches at once would spoil each other's timings, and the stock tuner keeps a call's state on itself.
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def run(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Stands in for `Autotuner.run`."""
    named = dict(zip(tuner.arg_names, args, strict=False), **kwargs)
    config = tuner.configs[0]
    if len(tuner.configs) > 1:
        values = [named[name] for name in tuner.keys if name in named]
        key = (
            *[value if type(value) is int else _by_value(value) for value in values],
            *[str(value.dtype) for value in named.values() if hasattr(value, "dtype")],
        )
        if (config := tuner.cache.get(key)) is None:
            with _lock:
                config = tuner.cache.get(key) or _Search(tuner, args, kwargs, named, key).choose()
    tuner.best_config = config
    if config.pre_hook:
        config.pre_hook(named | config.all_kwargs())
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())


def _by_value(value: Any) -> object:
    """Paddle's counts, with no axis or (once divided) one, would hash by their identity."""
    return value.item() if is_instance(value, "paddle", "Tensor") and list(value.shape) in ([], [1]) else value


def _may_measure() -> bool:
    if (setting := os.environ.get("OARLOCK_TUNE", "").strip()) not in ("", "0", "1"):
        raise ValueError(f"OARLOCK_TUNE must be 0 or 1, not {setting!r}")
    return setting != "0"


class _Search:
    """Finds the best config for one key."""

    def __init__(
        self, tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any], named: dict[str, Any], key: tuple[Any, ...]
    ) -> None:
        self.tuner, self.args, self.kwargs, self.named, self.key = tuner, args, kwargs, named, key
        self.kernel = tuner.fn
        while not isinstance(self.kernel, JITFunction):
            self.kernel = self.kernel.fn
        self.constexprs = {param.name for param in self.kernel.params if param.is_constexpr}

    def choose(self) -> Any:
        tuner = self.tuner
        _use_portable_hooks(tuner)
        tuner.nargs = dict(zip(tuner.arg_names, self.args, strict=False))
        was_tuning = _native.set_tuning(True)
        try:
            configs = list(tuner.prune_configs(self.kwargs))
            # A warm-up only compiles, and its tensors may have no memory.
            if self.kwargs.get("warmup"):
                return configs[0]
            return tuner.cache.setdefault(self.key, configs[0] if len(configs) == 1 else self._fastest(configs))
        finally:
            tuner.nargs = None
            _native.set_tuning(was_tuning)

    def _fastest(self, configs: list[Any]) -> Any:
        tuner, start = self.tuner, time.perf_counter()
        entry = self._disk_entry(configs)
        stored = entry.read() if entry else None
        if stored:
            timings = json.loads(stored)
        elif not _may_measure():
            return self._first_usable(configs)
        else:
            with _native.Span("tune", self.kernel.__name__):
                timings = self._measure(configs)
        if entry and not stored and min(timings) != _UNUSABLE:
            entry.write(json.dumps(timings, default=float).encode())
        best = configs[timings.index(min(timings))]
        tuner.configs_timings = dict(zip(configs, timings, strict=True))
        tuner.bench_time = time.perf_counter() - start
        # Also after a stored result, so that a first call does the same whatever the disk holds.
        tuner.pre_hook(self.named | best.all_kwargs(), reset_only=True)
        if knobs.autotuning.print and not stored:
            print(f"Tuned {self.kernel.__name__} for {self.key} in {tuner.bench_time:.2f} s; the best config is {best}")
        if listener := getattr(knobs.autotuning, "listener", None):
            listener(
                fn=self.kernel,
                key=self.key,
                best_config=best,
                configs_timings=tuner.configs_timings,
                duration=None if stored else tuner.bench_time,
                cache_hit=bool(stored),
            )
        return best

    def _disk_entry(self, configs: list[Any]) -> cache.Entry | None:
        # Triton's own default is off, so only the variable tells a wish from silence.
        if "TRITON_CACHE_AUTOTUNING" in os.environ and not self.tuner.cache_results:
            return None
        # Checked timings would mislead other runs, and a stored result would leave the other configs unchecked.
        if _native.is_checked():
            return None
        # A kernel's own key is often too coarse to outlive the process.
        problem = [
            (name, str(value) if name in self.constexprs else str(getattr(value, "shape", None)))
            for name, value in self.named.items()
        ]
        machine = (platform.machine(), _native.selected_level(), _native.last_level_cache_bytes())
        code = (build_id(), triton_key(), self.kernel.cache_key, [str(config) for config in configs])
        return cache.Entry("tuning.bin", code, machine, _native.num_threads(), self.key, problem)

    def _first_usable(self, configs: list[Any]) -> Any:
        best = configs[0]
        for config in configs:
            with contextlib.suppress(CompileError, CompileTimeAssertionFailure):
                self._identify(config)
                best = config
                break
        self.tuner.pre_hook(self.named | best.all_kwargs(), reset_only=True)
        return best

    def _measure(self, configs: list[Any]) -> list[Any]:
        """Of configs that differ only in what a GPU would heed, the first is compiled and stands for the rest."""
        firsts: dict[object, Any] = {}
        chosen = [firsts.setdefault(self._cpu_part(config), config) for config in configs]
        distinct = list(firsts.values())
        self._compile_ahead(distinct)
        timings = dict(zip(map(id, distinct), self._time(distinct), strict=True))
        return [timings[id(config)] for config in chosen]

    def _cpu_part(self, config: Any) -> object:
        """What the kernel is passed for this config. A heuristic may compute it from a GPU's options."""
        if config.pre_hook:
            config.pre_hook(self.named | config.all_kwargs())
        options, inner = config.all_kwargs(), self.tuner.fn
        while isinstance(inner, Heuristics):
            for name, heuristic in inner.values.items():
                options[name] = heuristic(self.named | options)
            inner = inner.fn
        # A pre-hook may do so too, and another kind of decorator is not known.
        is_opaque = config.pre_hook or inner is not self.kernel
        ignored = () if is_opaque else _GPU_OPTIONS - set(self.kernel.arg_names)
        kept = [(name, value) for name, value in sorted(options.items()) if name not in ignored]
        return config.pre_hook, *[(name, _identity(value)) for name, value in kept]

    def _compile_ahead(self, configs: list[Any]) -> None:
        """On all threads, and before any timing. A config that fails here does so again when it is tried."""
        # A pre-hook may set a descriptor's block shape, which is compiled in, and all configs share the descriptor.
        if any(hasattr(value, "block_shape") for value in self.named.values()):
            configs = [config for config in configs if not config.pre_hook]
        if (threads := min(_native.num_threads(), len(configs))) < 2:
            return
        pool = ThreadPoolExecutor(threads)
        try:
            options = [self.kwargs | config.all_kwargs() | {"warmup": True} for config in configs]
            compiles = [pool.submit(self.tuner.fn.run, *self.args, **it) for it in options]
            with contextlib.closing(_show_progress(f"Compiling {self.kernel.__name__}", compiles)) as steps:
                for step in steps:
                    step.exception()
        finally:
            pool.shutdown(cancel_futures=True)

    def _time(self, configs: list[Any]) -> list[Any]:
        timings, measured = [], {}
        with contextlib.closing(_show_progress(f"Tuning {self.kernel.__name__}", configs)) as steps:
            for config in steps:
                try:
                    work = self._identify(config)
                except (CompileError, CompileTimeAssertionFailure):
                    # If every config fails, the launch itself raises this again.
                    timings.append(_UNUSABLE)
                    continue
                if work not in measured:
                    with _native.Span("trial", self.kernel.__name__, describe_config(config.kwargs)):
                        timing = self.tuner._bench(*self.args, config=config, **self.kwargs)
                    measured[work] = list(timing) if isinstance(timing, list | tuple) else [timing] * 3
                timings.append(measured[work])
        return timings

    def _identify(self, config: Any) -> tuple[object, ...]:
        """Compiles a config and launches it on an empty grid, to learn its binary, grid and run-time arguments."""
        if conflicts := self.kwargs.keys() & config.kwargs.keys():
            raise ValueError(f"Conflicting meta-parameters: {', '.join(conflicts)} are both passed and tuned")
        grid, sizes = self.kwargs["grid"], []

        def empty_grid(meta: dict[str, Any]) -> tuple[int]:
            sizes.extend(grid(meta) if callable(grid) else grid)
            return (0,)

        if config.pre_hook:
            config.pre_hook(self.named | config.all_kwargs())
        options = self.kwargs | config.all_kwargs() | {"grid": empty_grid}
        compiled = self.tuner.fn.run(*self.args, **options)
        passed = {name: config.kwargs.get(name) for name in self.tuner.arg_names if name not in self.constexprs}
        return compiled.function, tuple(map(_by_value, sizes)), repr(passed)


def _identity(value: object) -> object:
    return repr(value) if isinstance(value, int | float | str | tuple | list) else id(value)


def _show_progress(title: str, configs: list[Any]) -> Generator[Any, None, None]:
    """Yields the configs, and keeps a line on the terminal once the search has become slow."""
    start, shown = time.perf_counter(), False
    try:
        for index, config in enumerate(configs):
            if time.perf_counter() - start > _QUIET_SECONDS and sys.stderr and sys.stderr.isatty():
                print(f"\r{title}: config {index + 1} of {len(configs)}", end="", file=sys.stderr, flush=True)
                shown = True
            yield config
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _use_portable_hooks(tuner: Any) -> None:
    """The stock hooks for `reset_to_zero` and `restore_value` call methods that only PyTorch's tensors have."""
    saved: list[tuple[Any, Any]] = []

    def tensors(named: dict[str, Any], names: list[str]) -> list[Any]:
        values = [named[name] for name in names if named[name] is not None]
        return [value.base if isinstance(value, TensorWrapper) else value for value in values]

    def before(named: dict[str, Any], reset_only: bool = False) -> None:
        for tensor in tensors(named, tuner.reset_to_zero):
            _overwrite(tensor, 0)
        if not reset_only:
            saved[:] = [(tensor, _copy(tensor)) for tensor in tensors(named, tuner.restore_value)]

    def after(named: dict[str, Any], exception: object) -> None:
        while saved:
            _overwrite(*saved.pop())

    if not tuner.user_defined_pre_hook:
        tuner.pre_hook = before
    if not tuner.user_defined_post_hook:
        tuner.post_hook = after


def _copy(tensor: Any) -> Any:
    return tensor.copy() if is_instance(tensor, "numpy", "ndarray") else tensor.detach().clone()


def _overwrite(tensor: Any, value: Any) -> None:
    # Detached, because a kernel's own writes are not autograd's business either.
    view = tensor if is_instance(tensor, "numpy", "ndarray") else tensor.detach()
    # Paddle cannot assign to a tensor with no axes.
    (view if view.ndim else view[None])[...] = value
