"""Which of PyTorch's tensors are on the emulated device. All are really on the CPU.

The mark is kept on the storage, so views, parameters and the tensors that autograd saves all share it.
"""

import threading
from collections.abc import Iterable, Iterator
from typing import Any

import torch

_MARK = "_oarlock_allocation"


class Allocation:
    """The mark of a storage on the device, which counts its bytes for as long as it lives."""

    allocated = peak = 0

    def __init__(self, size: int) -> None:
        self._size = size
        Allocation.allocated += size
        Allocation.peak = max(Allocation.peak, Allocation.allocated)

    def __del__(self) -> None:
        type(self).allocated -= self._size

    def __reduce__(self) -> tuple[Any, ...]:
        return Allocation, (self._size,)


class _Unmarked(threading.local):
    """Where a tensor is that no Python call made: on the host, unless autograd made it for a loss on the device."""

    is_on_device = False


unmarked = _Unmarked()


def _owner(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    with torch._C.DisableTorchFunction():
        try:
            return value.untyped_storage()
        except (NotImplementedError, RuntimeError):
            # Sparse tensors have none, nor those of `torch.func`.
            return value


def _set_mark(owner: Any, on_device: bool) -> None:
    has_memory = isinstance(owner, torch.UntypedStorage) and owner.device.type == "cpu"
    vars(owner)[_MARK] = Allocation(owner.nbytes() if has_memory else 0) if on_device else None


def is_on_device(value: Any, if_unmarked: bool | None = None) -> bool:
    """Of a tensor or a storage. One with no mark yet gets one."""
    owner = _owner(value)
    if _MARK not in vars(owner):
        _set_mark(owner, unmarked.is_on_device if if_unmarked is None else if_unmarked)
    return vars(owner)[_MARK] is not None


def place(value: Any, on_device: bool) -> None:
    if is_on_device(value, on_device) != on_device:
        _set_mark(_owner(value), on_device)


def tensors_in(values: Iterable[object]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        # A list of numbers may be long.
        elif isinstance(value, tuple) or (isinstance(value, list) and value and not isinstance(value[0], int | float)):
            yield from tensors_in(value)


def any_on_device(args: Iterable[object], kwargs: dict[str, Any]) -> bool:
    """Marks them all, so that a result which is a view of one is not taken for a new tensor."""
    return any([is_on_device(tensor) for tensor in tensors_in((*args, *kwargs.values()))])
