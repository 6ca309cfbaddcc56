"""Paddle on the emulated device. Paddle itself sees a CPU throughout, and only the program is told of a GPU.

Paddle has no hook for every call, so a tensor is on the default device unless it was moved or made elsewhere.
"""

import contextlib
import functools
import importlib
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import paddle
from paddle.base import framework

from .._frameworks import package_of
from . import device
from .device import calling_package, constant, do_nothing, refusal

_MARK = "_oarlock_is_on_device"
_SEE_THE_CPU = ("paddle", "oarlock", "triton")


def _answering(stock: Callable[..., Any], answer: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the program the answer, and Paddle the truth."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return (stock if calling_package() in _SEE_THE_CPU else answer)(*args, **kwargs)

    return call


class CUDAPlace(paddle.CPUPlace):
    def __init__(self, index: int = 0) -> None:
        super().__init__()
        device.check_index(index)

    is_gpu_place = _answering(constant(False), constant(True))
    is_cpu_place = _answering(constant(True), constant(False))
    get_device_id = gpu_device_id = constant(0)
    __repr__ = __str__ = _answering(constant("Place(cpu)"), constant("Place(gpu:0)"))


class Stream(device.Stream):
    stream_base = property(lambda self: self)
    raw_stream = device.Stream.cuda_stream


class _Current:
    is_device = True
    stream = Stream()


def _is_on_device(tensor: Any) -> bool:
    return bool(getattr(tensor, _MARK, _Current.is_device))


def _reading_gpu(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Of Paddle's functions that turn a device's name into a place."""

    def to_place(name: Any = None) -> Any:
        if isinstance(name, int):
            return CUDAPlace(name)
        if isinstance(name, str) and (match := re.fullmatch(r"(?:gpu|cuda)(?::(\d+))?", name.lower())):
            return CUDAPlace(int(match[1] or 0))
        return name if isinstance(name, CUDAPlace) else stock(name)

    return to_place


def _names_device(name: Any) -> bool | None:
    """`None` if it names no device, as a dtype does."""
    if isinstance(name, paddle.Tensor):
        return _is_on_device(name)
    if isinstance(name, str):
        return {"gpu": True, "cuda": True, "cpu": False}.get(name.lower().partition(":")[0])
    return isinstance(name, CUDAPlace) if isinstance(name, paddle.base.core.Place) else None


def _placed(result: Any, on_device: bool | None) -> Any:
    if on_device is not None:
        setattr(result, _MARK, on_device)
    return result


def _patch_tensors() -> None:
    tensor = paddle.Tensor
    stock_to, stock_place = tensor.to, tensor.place

    def to(self: Any, *args: Any, **kwargs: Any) -> Any:
        named = map(_names_device, [*args[:1], kwargs.get("device"), kwargs.get("other")])
        on_device = next((it for it in named if it is not None), _is_on_device(self))
        result = stock_to(self, *args, **kwargs)
        # A move copies, as a real one does: a kernel may go on to write either tensor.
        return _placed(result.clone() if result is self and on_device != _is_on_device(self) else result, on_device)

    def place(self: Any) -> Any:
        return CUDAPlace() if _is_on_device(self) else stock_place.__get__(self)

    tensor.to = _answering(stock_to, to)
    tensor.cpu = _answering(tensor.cpu, lambda self: to(self, "cpu"))
    tensor.cuda = lambda self, device_id=None, blocking=True: to(self, CUDAPlace(device_id or 0))
    tensor.pin_memory = lambda self, blocking=True: _placed(self.clone(), False)
    tensor.place = property(_answering(stock_place.__get__, place))
    tensor.device = property(
        _answering(tensor.device.fget, lambda self: paddle.device("cuda:0" if _is_on_device(self) else "cpu"))
    )
    tensor.is_cuda = property(_answering(constant(False), _is_on_device))
    tensor.is_cpu = property(_answering(constant(True), lambda self: not _is_on_device(self)))
    tensor.get_device = _answering(tensor.get_device, lambda self: 0 if _is_on_device(self) else -1)
    stock_make = paddle.to_tensor

    @functools.wraps(stock_make)
    def to_tensor(data: Any, dtype: Any = None, place: Any = None, *args: Any, **kwargs: Any) -> Any:
        named = kwargs.pop("device", place)
        return _placed(stock_make(data, dtype, named, *args, **kwargs), _names_device(named))

    paddle.to_tensor = to_tensor


def _set_device(device: Any) -> Any:
    place = paddle.device.device_to_place(device)
    _Current.is_device = isinstance(place, CUDAPlace)
    return place


def _get_device(input: Any = None) -> Any:
    if input is None:
        return "gpu:0" if _Current.is_device else "cpu"
    return 0 if _is_on_device(input) else -1


def _set_stream(stream: Stream) -> Stream:
    before, _Current.stream = _Current.stream, stream
    return before


@contextlib.contextmanager
def _stream_guard(stream: Stream | None = None) -> Iterator[None]:
    before = _set_stream(stream or _Current.stream)
    try:
        yield
    finally:
        _set_stream(before)


_PROPERTIES = device.Properties
_COUNTS = "memory_allocated memory_reserved max_memory_allocated max_memory_reserved mem_get_info"
_ANSWERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["is_compiled_with_cuda", "is_available", "is_initialized"], constant(True)),
    **dict.fromkeys(["synchronize", "empty_cache", "ipc_collect", "reset_peak_memory_stats"], do_nothing),
    **dict.fromkeys(["reset_max_memory_allocated", "reset_max_memory_reserved"], do_nothing),
    **dict.fromkeys(_COUNTS.split(), refusal("Paddle's counts of device memory")),
    **dict.fromkeys(["stream", "stream_guard"], _stream_guard),
    **dict.fromkeys(["manual_seed", "manual_seed_all"], paddle.seed),
    "device_count": constant(1),
    "current_device": constant(0),
    "get_all_device_type": lambda: ["gpu"],
    "get_available_device": lambda: ["gpu:0"],
    "get_device": _get_device,
    "set_device": _set_device,
    "get_device_name": constant(_PROPERTIES.name),
    "get_device_capability": constant(divmod(device.ARCH, 10)),
    "get_device_properties": lambda *args, **kwargs: _PROPERTIES(),
    "is_bf16_supported": constant(device.ARCH >= 80),
    "is_current_stream_capturing": constant(False),
    "current_stream": lambda *args, **kwargs: _Current.stream,
    "set_stream": _set_stream,
}


def patch(module: Any) -> None:
    converters = [module.device._convert_to_place, module.device.device_to_place, framework._get_paddle_place]
    # Paddle's modules have each imported these by name.
    for home in [home for name, home in sys.modules.items() if package_of(name) == "paddle" and home]:
        for stock in converters:
            if stock is vars(home).get(stock.__name__, ()):
                setattr(home, stock.__name__, _reading_gpu(stock))
    for home in module.device, module.device.cuda, module.cuda:
        answered = {name: _answering(getattr(home, name), it) for name, it in _ANSWERS.items() if hasattr(home, name)}
        for name, value in (answered | {"Stream": Stream, "Event": device.Event}).items():
            setattr(home, name, value)
    for name in "is_compiled_with_cuda", "get_device", "set_device":
        setattr(module, name, getattr(module.device, name))
    module.CUDAPlace, module.CUDAPinnedPlace = CUDAPlace, module.CPUPlace
    module.version.cuda = _answering(module.version.cuda, constant(device.CUDA_VERSION))
    importlib.import_module("paddle.device.cuda.graphs").CUDAGraph.__init__ = refusal("CUDA graphs")
    _patch_tensors()
