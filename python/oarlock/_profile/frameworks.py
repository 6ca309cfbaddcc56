"""Supplies the NVTX calls that a framework's build lacks, and tells the recorder what the frameworks' profilers do.

`startup/sitecustomize.py` runs this file by itself in every recorded Python, which may be older than ours and have no
Oarlock. So it imports only the standard library.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

RECORDER = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "lib", "liboarlock_recorder.so")


@functools.lru_cache(maxsize=None)  # noqa: UP033 (Python 3.8 has no `cache`)
def recorder() -> Any:
    """`crates/recorder`. Its calls release the GIL, since some wait for a GPU."""
    import ctypes

    return ctypes.CDLL(os.environ.get("_OARLOCK_RECORDER", RECORDER))


def _is_recording() -> bool:
    return bool(os.environ.get("_OARLOCK_SPOOLS", "").strip())


def _has_other_tool() -> bool:
    return os.environ.get("NVTX_INJECTION64_PATH", "") not in ("", os.environ.get("_OARLOCK_RECORDER"))


def _replace(owner: Any, name: str, function: Callable[..., Any]) -> None:
    """`function` gets the stock one, or None, before the call's arguments. Replacing twice changes nothing."""
    stock = getattr(owner, name, None)
    if not hasattr(stock, "is_from_oarlock"):

        def replacement(*args: Any, **kwargs: Any) -> Any:
            return function(stock, *args, **kwargs)

        vars(functools.update_wrapper(replacement, stock or function))["is_from_oarlock"] = True
        setattr(owner, name, replacement)


def _supply_paddle(core: Any, ranges: Any, replace: bool) -> None:
    def nvprof_nvtx_push(name: str, *_color: object) -> None:
        ranges.range_push(name)

    def nvprof_nvtx_pop() -> None:
        ranges.range_pop()

    def set_capturing(is_on: bool, stock: Any) -> None:
        recorder().oarlock_recorder_set_capturing(is_on)
        if stock:
            stock()

    def request_operators(is_on: bool, stock: Any) -> None:
        # A GPU build sends its events to NVTX itself, which for the recorder would only repeat them.
        if stock and (_has_other_tool() or not _is_recording()):
            stock()
        else:
            recorder().oarlock_recorder_request_paddle(is_on)

    if replace or not hasattr(core, "nvprof_nvtx_push"):
        core.nvprof_nvtx_push, core.nvprof_nvtx_pop = nvprof_nvtx_push, nvprof_nvtx_pop
    vars(core).setdefault("nvprof_init", lambda *_: None)
    _replace(core, "nvprof_start", lambda stock: set_capturing(True, stock))
    _replace(core, "nvprof_stop", lambda stock: set_capturing(False, stock))
    _replace(core, "nvprof_enable_record_event", lambda stock: request_operators(True, stock))
    _replace(core, "nvprof_disable_record_event", lambda stock: request_operators(False, stock))
    recorder().oarlock_recorder_update()


def _supply_paddle_events(utils: Any, ranges: Any, replace: bool) -> None:
    def begin(stock: Any, event: Any) -> None:
        stock(event)
        # It makes none while Paddle's own profiler is off.
        if not utils._is_profiler_used and _is_recording() and event.event_type in utils._AllowedEventTypeList:
            event.event = utils._RecordEvent(event.name, event.event_type)

    _replace(utils.RecordEvent, "begin", begin)


def _supply_paddle_profiler(module: Any, ranges: Any, replace: bool) -> None:
    def start(stock: Any, profiler: Any) -> Any:
        if module.ProfilerTarget.GPU in profiler.targets and not profiler.timer_only:
            recorder().oarlock_recorder_leave_cupti_to(b"paddle.profiler")
        return stock(profiler)

    _replace(module.Profiler, "start", start)


def _supply_torch(nvtx: Any, ranges: Any, replace: bool) -> None:
    # A CPU build has a stub in place of the native module. A ROCm build calls ROCTX, which the recorder cannot hear.
    if replace or not isinstance(nvtx._nvtx, ModuleType) or importlib.import_module("torch.version").hip:
        calls = ModuleType("_nvtx")
        vars(calls).update(vars(nvtx._nvtx), rangePushA=ranges.range_push, rangePop=ranges.range_pop)
        vars(calls).update(rangeStartA=ranges.range_start, rangeEnd=ranges.range_end, markA=ranges.mark)
        nvtx._nvtx = calls
    recorder().oarlock_recorder_update()


def _torch_has_gpu() -> bool:
    return bool(sys.modules["torch"].cuda.is_available())


def _supply_torch_switches(module: Any, ranges: Any, replace: bool) -> None:
    def set_capturing(is_on: bool, stock: Any) -> None:
        recorder().oarlock_recorder_set_capturing(is_on)
        if _torch_has_gpu():
            stock()

    _replace(module, "start", lambda stock: set_capturing(True, stock))
    _replace(module, "stop", lambda stock: set_capturing(False, stock))


def _supply_emit_nvtx(module: Any, ranges: Any, replace: bool) -> None:
    def enter(stock: Any, emitter: Any) -> Any:
        # PyTorch's own needs a GPU, and gives the recorder nothing new but shapes.
        is_repeat = _is_recording() and not _has_other_tool() and not emitter.record_shapes
        if not emitter.enabled or emitter.entered or (_torch_has_gpu() and not is_repeat):
            return stock(emitter)
        emitter.entered = emitter.is_from_oarlock = True
        recorder().oarlock_recorder_request_torch(True)
        return emitter

    def leave(stock: Any, emitter: Any, *error: object) -> Any:
        if not hasattr(emitter, "is_from_oarlock"):
            return stock(emitter, *error)
        recorder().oarlock_recorder_request_torch(False)
        return False

    _replace(module.emit_nvtx, "__enter__", enter)
    _replace(module.emit_nvtx, "__exit__", leave)


def _supply_cupti(module: Any, ranges: Any, replace: bool) -> None:
    """It is imported only to profile."""
    recorder().oarlock_recorder_leave_cupti_to(b"the cupti package")


def _supply_proton(module: Any, ranges: Any, replace: bool) -> None:
    """It would load Triton's copy of CUPTI, which the driver refuses once another has subscribed."""
    import atexit
    import ctypes
    import shutil
    import tempfile

    recorder().oarlock_recorder_leave_cupti_to(b"Proton")
    attached = recorder().oarlock_recorder_attached_cupti
    attached.restype = ctypes.c_char_p
    # It opens only this name, which NVIDIA's wheels lack.
    theirs = os.path.join(os.environ.get("TRITON_CUPTI_LIB_PATH", ""), "libcupti.so")
    if (path := attached()) and (ours := os.path.realpath(os.fsdecode(path))) != os.path.realpath(theirs):
        folder = os.environ["TRITON_CUPTI_LIB_PATH"] = tempfile.mkdtemp(prefix="oarlock-cupti-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        os.symlink(ours, os.path.join(folder, "libcupti.so"))


_SUPPLIERS: dict[str, Callable[[Any, Any, bool], None]] = {
    "paddle.base.core": _supply_paddle,
    "paddle.fluid.core": _supply_paddle,
    "paddle.profiler.utils": _supply_paddle_events,
    "paddle.profiler.profiler": _supply_paddle_profiler,
    "torch.cuda.nvtx": _supply_torch,
    "torch.cuda.profiler": _supply_torch_switches,
    "torch.autograd.profiler": _supply_emit_nvtx,
    "triton.profiler": _supply_proton,
    "cupti": _supply_cupti,
}


def _supply(name: str, module: Any, get_ranges: Callable[[], Any], replace: bool) -> None:
    # Under `paddle.enable_compat`, PyTorch's names lead to proxies of Paddle's modules.
    if type(module) is not ModuleType:
        return
    try:
        _SUPPLIERS[name](module, get_ranges(), replace)
    except (AttributeError, OSError) as error:
        # Another release of the framework must still import.
        print(f"oarlock: warning: {name} may be missing from the profile: {error}", file=sys.stderr)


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
    for name in _SUPPLIERS:
        _supply(name, sys.modules.get(name), get_ranges, replace_imported)

    def supply_new(name: str, module: ModuleType) -> None:
        _supply(name, module, get_ranges, False)

    after_import({name: functools.partial(supply_new, name) for name in _SUPPLIERS})
