"""Supplies the NVTX calls that a framework's build lacks.

`startup/sitecustomize.py` runs this file by itself in every recorded Python, which may be older than ours and have no
Oarlock. So it imports only the standard library.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _do_nothing(*_: object) -> None:
    """Paddle's switches are for CUDA's own profiler."""


def _supply_paddle(core: Any, ranges: Any, replace: bool) -> None:
    def nvprof_nvtx_push(name: str, *_color: object) -> None:
        ranges.range_push(name)

    def nvprof_nvtx_pop() -> None:
        ranges.range_pop()

    if replace or not hasattr(core, "nvprof_nvtx_push"):
        core.nvprof_nvtx_push, core.nvprof_nvtx_pop = nvprof_nvtx_push, nvprof_nvtx_pop
    for switch in ("init", "start", "stop", "enable_record_event", "disable_record_event"):
        vars(core).setdefault(f"nvprof_{switch}", _do_nothing)


def _supply_torch(nvtx: Any, ranges: Any, replace: bool) -> None:
    # A CPU build has a stub in place of the native module. A ROCm build calls ROCTX, which the recorder cannot hear.
    if replace or not isinstance(nvtx._nvtx, ModuleType) or importlib.import_module("torch.version").hip:
        calls = ModuleType("_nvtx")
        vars(calls).update(vars(nvtx._nvtx), rangePushA=ranges.range_push, rangePop=ranges.range_pop)
        vars(calls).update(rangeStartA=ranges.range_start, rangeEnd=ranges.range_end, markA=ranges.mark)
        nvtx._nvtx = calls


_SUPPLIERS = {"paddle.base.core": _supply_paddle, "paddle.fluid.core": _supply_paddle, "torch.cuda.nvtx": _supply_torch}


class _Finder:
    """Lets the other finders find a framework's module, and passes it to an action as soon as it has run."""

    def __init__(self, actions: dict[str, Callable[[ModuleType], None]]) -> None:
        self.oarlock_actions = actions

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.oarlock_actions:
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self.oarlock_actions[name])
        return spec  # type: ignore[no-any-return]


class _Loader:
    def __init__(self, stock: Any, then: Callable[[ModuleType], None]) -> None:
        self.stock, self.then = stock, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stock, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.stock
        self.stock.exec_module(module)
        self.then(module)


def after_import(actions: dict[str, Callable[[ModuleType], None]]) -> None:
    """Each module of these names that is imported from now on is passed to its action, unless it has one already."""
    # The class differs between the two ways of running this file.
    taken = {name for finder in sys.meta_path for name in getattr(finder, "oarlock_actions", ())}
    if actions := {name: action for name, action in actions.items() if name not in taken}:
        sys.meta_path.insert(0, _Finder(actions))


def supply(get_ranges: Callable[[], Any], replace_imported: bool = False) -> None:
    """`get_ranges` returns something with the functions of `oarlock.nvtx`.

    NVTX looks for a tool only once. So a recording that begins late replaces even the calls that a framework has.
    """
    for name, supplier in _SUPPLIERS.items():
        if sys.modules.get(name):
            supplier(sys.modules[name], get_ranges(), replace_imported)

    def supply_new(name: str, module: ModuleType) -> None:
        _SUPPLIERS[name](module, get_ranges(), False)

    after_import({name: functools.partial(supply_new, name) for name in _SUPPLIERS})
