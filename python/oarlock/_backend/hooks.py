"""Every place where we wrap a part of Triton that has no plugin interface. Other backends keep stock behaviour."""

import contextlib
import contextvars
import functools
import importlib.machinery
import importlib.util
import os
import subprocess
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any


@functools.cache
def extend_compiler() -> None:
    """Lets launches take NumPy arrays and Paddle counts, and checks cache entries before Triton reads them."""
    from triton.compiler.errors import CompilationError

    from .. import _native
    from . import arguments, cache, counts

    # `triton.runtime.jit` and others are shadowed by functions of the same name.
    jit: Any = importlib.import_module("triton.runtime.jit")
    compiler: Any = importlib.import_module("triton.compiler.compiler")
    stock_binder, stock_manager = jit.create_function_from_signature, compiler.get_cache_manager
    stock_compile = jit.JITFunction._do_compile

    def create_binder(signature: Any, params: Any, backend: Any) -> Any:
        binder = stock_binder(signature, params, backend)
        if backend.target.backend == "cpu":
            binder.__globals__["specialize_impl"] = arguments.specialize
        return binder

    def compile_with_advice(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            with _native.Span("compile", kernel.__name__):
                return stock_compile(kernel, *args, **kwargs)
        except CompilationError as error:
            # Only the caller has the arguments, and wrapping it instead would slow every launch.
            launch = sys._getframe(1).f_locals
            if launch.get("device") == "cpu":
                error.message += counts.advice(launch.get("bound_args", {}))
            raise

    jit.JITFunction._do_compile = compile_with_advice
    jit.create_function_from_signature = create_binder
    compiler.get_cache_manager = lambda key: cache.CheckedManager(stock_manager(key))


@functools.cache
def extend_choice_of_ptxas(chosen: contextvars.ContextVar[Any]) -> None:
    """Triton's own setting holds for the whole process, and so for other threads and the user's own launches."""
    nvidia: Any = importlib.import_module("triton.backends.nvidia.compiler")
    stock_tool, stock_version = nvidia.get_ptxas, nvidia.get_ptxas_version
    nvidia.get_ptxas = lambda arch: chosen.get() or stock_tool(arch)
    nvidia.get_ptxas_version = lambda *arch: ptxas.banner if (ptxas := chosen.get()) else stock_version(*arch)

    def run(command: list[str], **options: Any) -> Any:
        refused = ptxas.unknown_options if (ptxas := chosen.get()) else ()
        return subprocess.run([word for word in command if word not in refused], **options)

    nvidia.subprocess = types.SimpleNamespace(**vars(subprocess) | {"run": run})


@functools.cache
def replaceable_driver() -> contextvars.ContextVar[Any]:
    """While the result is set, it is Triton's active driver. `set_active` would change that for every thread."""
    from triton.runtime import driver

    replacement: contextvars.ContextVar[Any] = contextvars.ContextVar("driver", default=None)
    stock = type(driver).active.fget
    type(driver).active = property(lambda config: replacement.get() or config._active or stock(config))
    return replacement


def _extend_autotuner() -> None:
    from triton.runtime import Autotuner, driver

    stock_run = Autotuner.run

    @functools.wraps(stock_run)
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        # The interpreter needs no driver, and there may be none.
        tuned_run = None if _interprets(self) else getattr(driver.active, "_oarlock_tuned_run", None)
        return tuned_run(self, args, kwargs) if tuned_run else stock_run(self, *args, **kwargs)

    Autotuner.run = run


def _parse_one_at_a_time() -> None:
    """Before 3.11.8 and 3.12.2, CPython may raise a SystemError if two threads are in `ast.parse`."""
    from triton.runtime.jit import JITCallable

    stock_parse, lock = JITCallable.parse, threading.RLock()

    def parse(self: Any) -> Any:
        with lock:
            return stock_parse(self)

    def renew_lock() -> None:
        nonlocal lock
        lock = threading.RLock()

    JITCallable.parse = parse
    os.register_at_fork(after_in_child=renew_lock)


def _add_language_extras() -> None:
    """Libraries look for `libdevice` under their target's name. The generic one serves an op's other targets too."""
    from triton.language import extra
    from triton.language.extra import libdevice

    if not hasattr(extra, "cpu"):
        name = f"{extra.__name__}.cpu"
        extra.cpu = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, is_package=True))
        vars(extra.cpu)["libdevice"] = libdevice
        sys.modules.update({name: extra.cpu, f"{name}.libdevice": libdevice})


def _extend_runtime() -> None:
    _add_language_extras()
    _extend_autotuner()
    _parse_one_at_a_time()


def _interprets(kernel: Any) -> bool:
    while hasattr(kernel, "fn") and not hasattr(kernel, "device_caches"):
        kernel = kernel.fn
    return not hasattr(kernel, "device_caches")


class _ImportWatcher:
    """Waits for one of the last imports that `import triton` makes."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "triton.testing":
            # A new list, since the import system is walking the old one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            _extend_runtime()


def extend_runtime_after_import() -> None:
    """The autotuner starts work before it asks for a driver, and does not exist yet when Triton loads plugins."""
    if "triton.testing" in sys.modules:
        _extend_runtime()
    else:
        sys.meta_path.insert(0, _ImportWatcher())


_diversion_lock = threading.Lock()
# For each diversion that is open, Triton's own `run` methods.
_diversions: list[dict[Any, Any]] = []


@contextlib.contextmanager
def diverted_launches(recorder: Callable[[], Any]) -> Iterator[None]:
    """Passes each launch to what `recorder` returns, if anything. Outside the block, launches pay nothing for this."""
    from triton.runtime.autotuner import Autotuner, Heuristics
    from triton.runtime.jit import JITFunction

    def divert(stock_run: Any) -> Any:
        def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return to.record(self, args, kwargs) if (to := recorder()) else stock_run(self, *args, **kwargs)

        return run

    def read_best_config(tuner: Any) -> Any:
        if to := recorder():
            return to.best_config(tuner)
        if "best_config" not in vars(tuner):
            raise AttributeError("best_config")
        return vars(tuner)["best_config"]

    with _diversion_lock:
        Autotuner.best_config = property(read_best_config, lambda tuner, config: vars(tuner).update(best_config=config))
        stock = _diversions[0] if _diversions else {kind: kind.run for kind in (JITFunction, Autotuner, Heuristics)}
        _diversions.append(stock)
        for kind, stock_run in stock.items():
            kind.run = divert(stock_run)
    try:
        yield
    finally:
        with _diversion_lock:
            _diversions.pop()
            if not _diversions:
                del Autotuner.best_config
                for kind, stock_run in stock.items():
                    kind.run = stock_run
