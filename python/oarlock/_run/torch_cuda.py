"""`torch.cuda` and `torch.accelerator` for the emulated device."""

import collections
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from . import device
from .device import constant, do_nothing, refusal
from .torch_placement import Allocation, is_on_device
from .torch_tensors import CUDA, is_cuda

# PyTorch's own classes, to derive from before they are replaced.
_Event: Any = torch.Event
_Stream: Any = torch.Stream
_Generator: Any = torch.Generator


class Event(device.Event, _Event):
    device = CUDA

    def __new__(cls, *args: object, **kwargs: object) -> "Event":
        made: Event = _Event.__new__(cls, "cpu")
        return made


class Stream(device.Stream, _Stream):
    device, device_index, event_class = CUDA, 0, Event
    stream_id = native_handle = property(lambda self: self._handle)
    priority = property(lambda self: self._priority)
    priority_range = staticmethod(constant((0, -1)))
    is_capturing = constant(False)

    def __new__(cls, *args: object, **kwargs: object) -> "Stream":
        made: Stream = _Stream.__new__(cls, "cpu")
        return made

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __hash__(self) -> int:
        return self._handle

    def __enter__(self) -> "Stream":
        _streams.outer = (*_streams.outer, _streams.current)
        _streams.current = self
        return self

    def __exit__(self, *error: object) -> None:
        _streams.current, _streams.outer = _streams.outer[-1], _streams.outer[:-1]


class _Streams(threading.local):
    default = current = Stream()
    outer: tuple[Stream, ...] = ()


_streams = _Streams()


class _GeneratorType(type(_Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Generator)


class Generator(_Generator, metaclass=_GeneratorType):
    """It is the CPU's, whichever device it names."""

    def __new__(cls, device: Any = "cpu") -> "Generator":
        made: Generator = _Generator.__new__(cls, "cpu" if is_cuda(device) else device)
        made._device = CUDA if is_cuda(device) else torch.device(device)
        return made

    device = property(lambda self: self._device)


class _TensorType(type):
    """Of `torch.cuda.FloatTensor` and its kin."""

    dtype: torch.dtype

    def __call__(cls, *args: Any, device: object = None) -> Any:
        if args and isinstance(args[0], torch.Tensor):
            return args[0].to(CUDA, cls.dtype)
        return getattr(torch, cls.__name__)(*args).cuda()

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Tensor) and instance.dtype == cls.dtype and is_on_device(instance)


def _tensor_type(name: str) -> type:
    return _TensorType(name, (), {"__module__": "torch.cuda", "dtype": getattr(torch, name).dtype, "is_cuda": True})


def _select(device: Any) -> int:
    """Returns the index of the device that was selected before."""
    if isinstance(device, int) and device < 0:
        return -1
    if device is not None and not is_cuda(getattr(device, "idx", device)):
        raise ValueError(f"Expected a cuda device, but got: {device}")
    return 0


def _set_device(device: Any) -> None:
    _select(device)


def _properties(device: Any = None) -> Any:
    _select(device)
    return _Properties()


def _set_stream(stream: Stream | None) -> None:
    _streams.current = stream or _streams.current


def _memory_stats(device: object = None) -> dict[str, int]:
    """Counts the tensors that the program has seen, and so not an operator's temporaries."""
    figures = {"current": Allocation.allocated, "peak": Allocation.peak}
    kinds = ("active", "allocated", "requested", "reserved")
    return collections.OrderedDict((f"{kind}_bytes.all.{it}", figures[it]) for kind in kinds for it in figures)


def _reset_peak(device: object = None) -> None:
    Allocation.peak = Allocation.allocated


def _memory_info(*args: object, **kwargs: object) -> tuple[int, int]:
    return max(device.total_memory() - Allocation.allocated, 0), device.total_memory()


def _manual_seed(seed: int) -> None:
    torch.default_generator.manual_seed(int(seed))


class _Graph:
    __init__ = refusal("CUDA graphs")


_Properties = device.Properties
_DO_NOTHING = """
    init synchronize ipc_collect empty_cache empty_host_cache reset_accumulated_memory_stats set_sync_debug_mode _sleep
    set_per_process_memory_fraction seed seed_all _set_allocator_settings
"""
_REFUSED = {
    "CUDA graphs": "graph_pool_handle make_graphed_callables",
    "another library's stream": "get_stream_from_external",
    "a GPU's sensors": "clock_rate device_memory_used memory_usage power_draw temperature utilization",
    # PyTorch calls this before whatever else uses the driver.
    "this use of CUDA": "_lazy_init",
}
_REPLACEMENTS: dict[str, Any] = {
    **dict.fromkeys(_DO_NOTHING.split(), do_nothing),
    **{name: refusal(what) for what, names in _REFUSED.items() for name in names.split()},
    **dict.fromkeys(["is_available", "is_initialized"], constant(True)),
    **dict.fromkeys(["is_bf16_supported", "is_tf32_supported"], constant(device.ARCH >= 80)),
    **dict.fromkeys(["is_current_stream_capturing", "can_device_access_peer"], constant(False)),
    **dict.fromkeys(["current_device", "current_device_index", "current_device_idx"], constant(0)),
    **dict.fromkeys(["set_device", "set_device_index", "set_device_idx"], _set_device),
    **dict.fromkeys(["_exchange_device", "_maybe_exchange_device"], _select),
    **dict.fromkeys(["manual_seed", "manual_seed_all"], _manual_seed),
    **dict.fromkeys(["mem_get_info", "get_memory_info"], _memory_info),
    **dict.fromkeys(["reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached"], _reset_peak),
    **{
        f"{kind}Tensor": _tensor_type(f"{kind}Tensor")
        for kind in ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
    },
    "device_count": constant(1),
    "current_accelerator": constant(torch.device("cuda")),
    "get_arch_list": lambda: [f"sm_{device.ARCH}"],
    "get_device_properties": _properties,
    "get_sync_debug_mode": constant(0),
    "Event": Event,
    "Stream": Stream,
    "CUDAGraph": _Graph,
    "current_stream": lambda *args, **kwargs: _streams.current,
    "default_stream": constant(_streams.default),
    "set_stream": _set_stream,
    "memory_stats": _memory_stats,
    "memory_summary": lambda *args, **kwargs: f"{Allocation.allocated} bytes allocated, and {Allocation.peak} at most",
    "default_generators": (torch.default_generator,),
    "initial_seed": torch.initial_seed,
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
}
_NATIVE = {
    "_cuda_getCurrentRawStream": lambda index: _streams.current.cuda_stream,
    "_accelerator_exchangeDevice": _select,
    "_accelerator_maybeExchangeDevice": _select,
}


def _on_the_cpu(function: Any, values: int) -> Callable[..., Any]:
    """Of autocast's functions, which take a kind of device and then that many values. CUDA is the default."""

    @functools.wraps(function)
    def call(*args: Any, device_type: str = "cuda") -> Any:
        kind, rest = (args[0], args[1:]) if len(args) > values else (device_type, args)
        return function("cpu" if kind == "cuda" else kind, *rest)

    return call


def _share_autocast() -> None:
    """`torch.autocast("cuda")` sets the CPU's state, since that is what acts on these tensors."""
    torch.set_autocast_dtype("cpu", torch.get_autocast_dtype("cuda"))
    for values, names in enumerate(
        [("is_autocast_enabled", "get_autocast_dtype"), ("set_autocast_enabled", "set_autocast_dtype")]
    ):
        vars(torch).update({name: _on_the_cpu(getattr(torch, name), values) for name in names})
    vars(torch).update(get_autocast_gpu_dtype=torch.get_autocast_dtype, set_autocast_gpu_dtype=torch.set_autocast_dtype)
    stock = torch.autocast.__init__

    def initialize(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        stock(self, device_type, dtype or (torch.bfloat16 if device_type == "cpu" else None), *args, **kwargs)

    torch.autocast.__init__ = initialize  # type: ignore[method-assign]


def _refuse_nccl() -> None:
    distributed: Any = torch.distributed
    stock = distributed.init_process_group

    @functools.wraps(stock)
    def init_process_group(backend: object = None, *args: Any, **kwargs: Any) -> Any:
        if "nccl" in str(backend).lower():
            raise device.cannot_emulate("NCCL")
        return stock(backend or "gloo", *args, **kwargs)

    distributed.init_process_group = init_process_group


def patch(module: Any) -> None:
    cuda = module.cuda
    accelerator = [module.accelerator, module.accelerator.memory]
    for home in cuda, cuda.graphs, cuda.memory, cuda.random, cuda.streams, *accelerator:
        vars(home).update({name: value for name, value in _REPLACEMENTS.items() if hasattr(home, name)})
    vars(module._C).update(_NATIVE)
    vars(module).update(Event=Event, Stream=Stream, Generator=Generator)
    module.version.cuda, module.version.hip = module.version.cuda or device.CUDA_VERSION, None
    # Recurrent layers would lay their weights out for cuDNN.
    module.backends.cudnn.m.is_acceptable = constant(False)
    cuda.profiler.start = cuda.profiler.stop = do_nothing
    _share_autocast()
    if module.distributed.is_available():
        _refuse_nccl()
