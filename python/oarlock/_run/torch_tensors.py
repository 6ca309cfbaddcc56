"""PyTorch's tensors on the emulated device: a function mode that runs each call on the CPU, and places its results."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils import _device

from . import device
from .torch_placement import any_on_device, is_on_device, place, tensors_in, unmarked
from .torch_precision import call_as_on_gpu

CUDA = torch.device("cuda", 0)
_CPU = torch.device("cpu")
_CONSTRUCTORS = _device._device_constructors()


def is_cuda(name: Any) -> bool:
    """Of a device, however it is written."""
    if isinstance(name, int):
        name = torch.device("cuda", name)
    elif isinstance(name, str):
        name = torch.device(name)
    if getattr(name, "type", None) != "cuda":
        return False
    device.check_index(name.index)
    return True


def _arrive(result: Any, on_device: bool) -> Any:
    """A move between host and device copies, as a real one does: a kernel may go on to write either tensor."""
    if isinstance(result, Tensor) and is_on_device(result, on_device) != on_device:
        result = result.clone()
    for tensor in tensors_in([result]):
        is_on_device(tensor, on_device)
    return result


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    on_device, named = any_on_device(args, kwargs), kwargs.get("device")
    if named is None and function in _CONSTRUCTORS:
        named = _device.CURRENT_DEVICE
    if kwargs.get("pin_memory") is True:
        kwargs["pin_memory"] = False
    if named is not None:
        if on_device := is_cuda(named):
            kwargs["device"] = _CPU
        result = function(*args, **kwargs)
        if on_device and function in (torch.as_tensor, torch.asarray) and not isinstance([*args, None][0], Tensor):
            # It may be the memory of a NumPy array.
            result = result.detach().clone().requires_grad_(result.requires_grad)
        return _arrive(result, on_device)
    try:
        result = call_as_on_gpu(function, args, kwargs) if on_device else function(*args, **kwargs)
    except NotImplementedError as error:
        if on_device and "from the 'CPU' backend" in str(error):
            raise device.cannot_emulate(
                f"{getattr(function, '__name__', function)}, which has no CPU kernel"
            ) from error
        raise
    for tensor in tensors_in([result]):
        is_on_device(tensor, on_device)
    return result


def _to(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    other = args[0] if args else kwargs.get("other", kwargs.get("tensor"))
    if isinstance(other, Tensor):
        is_on_device(tensor)
        return _arrive(tensor.to(*args, **kwargs), is_on_device(other))
    if args and not isinstance(other, torch.dtype):
        kwargs |= dict(zip(("device", "dtype", "non_blocking", "copy"), args, strict=False))
        args = ()
    return _call(Tensor.to, tensor, *args, **kwargs)


def _cuda(tensor: Tensor, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
    if device is not None and not is_cuda(device):
        raise RuntimeError("Invalid device, must be cuda device")
    return _to(tensor, CUDA, **kwargs)


def _type(tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Such a type as `torch.cuda.FloatTensor`, or its name, says the device too."""
    if dtype is None:
        return tensor.type().replace("torch.", "torch.cuda.") if is_on_device(tensor) else tensor.type()
    if isinstance(dtype, torch.dtype):
        return _call(Tensor.type, tensor, dtype, *args, **kwargs)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    is_on_device(tensor)
    return _arrive(tensor.type(name.replace(".cuda", "")), ".cuda" in name)


def _gradient(tensor: Tensor) -> Tensor | None:
    """Autograd may have passed it on from a copy on the other side."""
    if (gradient := tensor.grad) is not None:
        place(gradient, is_on_device(tensor))
    return gradient


def _answering(function: Any, answer: object) -> Callable[[Tensor], object]:
    return lambda tensor: answer if tensor.is_cpu and is_on_device(tensor) else function(tensor)


_tensor: Any = Tensor
_ANSWERS = {
    _tensor.device.__get__: CUDA,
    _tensor.is_cuda.__get__: True,
    _tensor.is_cpu.__get__: False,
    Tensor.get_device: 0,
    torch.get_device: 0,
}
# These give no tensor, and wrappers call them often.
_QUERIES = [getattr(Tensor, name) for name in ("data_ptr", "dim", "is_contiguous", "numel", "size", "stride")]
_QUERIES += [getattr(Tensor, name).__get__ for name in ("dtype", "ndim", "requires_grad", "shape")]
_HANDLERS: dict[Any, Callable[..., Any]] = {
    **{function: _answering(function, answer) for function, answer in _ANSWERS.items()},
    # The last two only parse a device's name.
    **{function: function for function in (*_QUERIES, torch.device, torch._C._nn._parse_to)},
    Tensor.to: _to,
    Tensor.cuda: _cuda,
    Tensor.cpu: lambda tensor, **kwargs: _to(tensor, _CPU, **kwargs),
    Tensor.type: _type,
    Tensor.type_as: lambda tensor, other: _to(tensor, other),
    Tensor.pin_memory: lambda tensor, device=None: _call(Tensor.clone, tensor),
    Tensor.record_stream: device.do_nothing,
    _tensor.grad.__get__: _gradient,
}


class _Mode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if handler := _HANDLERS.get(func):
            return handler(*args, **kwargs or {})
        return _call(func, *args, **kwargs or {})


_MODE: Any = _Mode()


def _is_emulating() -> bool:
    return _MODE in _get_current_function_mode_stack()  # type: ignore[no-untyped-call]


@contextlib.contextmanager
def emulating(on_device: bool) -> Iterator[None]:
    """PyTorch leaves a mode while it runs a call. This enters it again, where the call comes back to the program."""
    before, unmarked.is_on_device = unmarked.is_on_device, on_device
    try:
        with contextlib.nullcontext() if _is_emulating() else _MODE:
            yield
    finally:
        unmarked.is_on_device = before


def on_the_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes it like one of PyTorch's own functions, which see CPU tensors and whose results are placed."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _is_emulating() and torch._C._is_torch_function_mode_enabled():
            return torch.overrides.handle_torch_function(function, (), *args, **kwargs)
        return function(*args, **kwargs)

    return call


def _enter_in_backward() -> None:
    autograd: Any = torch.autograd
    stock = autograd._engine_run_backward

    def run_backward(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        with emulating(any_on_device(outputs, {})):
            return stock(outputs, *args, **kwargs)

    autograd._engine_run_backward = run_backward


def _enter_in_threads() -> None:
    thread: Any = threading.Thread
    stock = thread._bootstrap_inner

    def bootstrap(self: threading.Thread) -> None:
        with _MODE:
            stock(self)

    thread._bootstrap_inner = bootstrap


def _restore(storage: Any, location: str) -> Any:
    if not (location.startswith("cuda") and is_cuda(location)):
        return None
    place(storage, True)
    return storage


def patch(module: object) -> None:
    from .._op import Op

    _MODE.__enter__()
    _enter_in_backward()
    _enter_in_threads()
    # A checkpoint names the device, as one from a GPU does. The CPU's own priority is 10.
    torch.serialization.register_package(9, lambda storage: str(CUDA) if is_on_device(storage) else None, _restore)
    Op.__call__ = on_the_cpu(Op.__call__)  # type: ignore[method-assign]
