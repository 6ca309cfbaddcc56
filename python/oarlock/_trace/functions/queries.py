"""What a tensor says of itself."""

import dis
import functools
import operator
import sys
from typing import Any, NoReturn

from ... import TraceError
from ..._frameworks import is_library
from ..device import seems_gpu
from ..dialect_choice import reconsider
from ..tensor import Shape, TracedTensor, row_major
from .table import supports

query = functools.partial(supports, "Queries")
attribute = functools.partial(supports, "Queries", is_property=True)

# The class defines these itself.
query("x.data_ptr")(TracedTensor.data_ptr)
query("x.element_size")(TracedTensor.element_size)
for _name in "dtype", "ndim", "shape":
    attribute(f"x.{_name}")(getattr(TracedTensor, _name).fget)

query("numel x.nelement", is_own=True)(TracedTensor.numel)
query("x.dim x.ndimension", is_own=True)(lambda x: x.ndim)
query("is_floating_point")(lambda x: x.element.is_floating_point)
query("is_complex")(lambda x: False)
query("*.is_tensor")(lambda x: True)
attribute("x.itemsize")(TracedTensor.element_size)
attribute("x.nbytes")(lambda x: x.numel() * x.element_size())
attribute("x.device x.place")(lambda x: x.trace.dialect.device(x.trace))
attribute("x.is_cuda")(lambda x: seems_gpu(x.trace))
attribute("x.is_cpu")(lambda x: not seems_gpu(x.trace))
attribute("x.is_meta x.is_mps x.is_nested x.is_sparse x.is_xpu")(lambda x: False)
query("x.get_device")(lambda x: 0 if seems_gpu(x.trace) else -1)


@attribute("x.requires_grad")
def requires_grad(x: TracedTensor) -> bool:
    """Inside a `forward` it decides only what is kept for `backward`, which runs `forward` again."""
    if not x.trace.open_functions:
        raise TraceError(
            "one plan serves calls with and without gradients, so only the forward of an autograd function can ask "
            "for them; pass the answer as a bool parameter"
        )
    return bool(x.trace.tape and x.trace.tape.is_active(x))


attribute("x.stop_gradient")(lambda x: not requires_grad(x))


class _Size:
    """PyTorch's method, which is a number in NumPy and Paddle."""

    def __init__(self, shape: Any) -> None:
        self._shape = shape

    def __call__(self, dim: int | None = None) -> Any:
        return self._shape if dim is None else self._shape[dim]

    def _refuse(self, *args: object) -> NoReturn:
        raise TraceError("`size` is a method, as in PyTorch; numel() counts a tensor's elements")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __bool__ = __index__ = __repr__ = _refuse
    __add__ = __radd__ = __sub__ = __mul__ = __rmul__ = __floordiv__ = __mod__ = _refuse


@attribute("x.size", is_own=True)
def size(x: TracedTensor) -> Any:
    """Paddle's is a number that can also be called."""
    if not _is_about_to_be_called():
        reconsider(x.trace)
        if x.trace.dialect.name == "paddle":
            return x.numel()
    return _Size(x.shape)


def _is_about_to_be_called() -> bool:
    frame = sys._getframe()
    while frame.f_back and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    now = [
        it for it in dis.get_instructions(frame.f_code) if it.offset >= frame.f_lasti and it.opname != "EXTENDED_ARG"
    ]
    return dis.stack_effect(now[0].opcode, now[0].arg) == 1


@query("x.stride", is_own=True)
def stride(x: TracedTensor, axis: int | None = None) -> Any:
    _note_that_layout_is_known(x)
    if axis is not None:
        return x.steps[axis]
    return list(x.steps) if x.trace.dialect.name == "paddle" else Shape(x.steps)


@attribute("x.strides")
def strides(x: TracedTensor) -> Any:
    if x.trace.dialect.name != "paddle":
        raise TraceError("`strides` counts bytes in NumPy and elements in Paddle; stride() always counts elements")
    return stride(x)


@query("x.is_contiguous", is_own=True)
def is_contiguous(x: TracedTensor, memory_format: object = None) -> Any:
    _note_that_layout_is_known(x)
    if "channels_last" in str(memory_format):
        return x.ndim == 4 + str(memory_format).endswith("3d") and is_contiguous(x.permuted([0, *range(2, x.ndim), 1]))
    if x.is_row_major or x.is_channels_last:
        return x.is_row_major
    axes = zip(x.sizes, x.steps, row_major(x.sizes), strict=True)
    is_dense = functools.reduce(operator.and_, ((size == 1) | (step == wanted) for size, step, wanted in axes), True)
    return is_dense | (x.numel() == 0) if x.trace.follower else is_dense


def _note_that_layout_is_known(x: TracedTensor) -> None:
    x.trace.made_like.pop(x.location, None)
    x.unsure_view = ""
