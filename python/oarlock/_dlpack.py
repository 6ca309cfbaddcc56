"""Calls an op on the arrays of any library that has DLPack, such as CuPy's or JAX's."""

import contextlib
import functools
import sys
from typing import Any

from ._frameworks import DLPACK_GPUS, package_of
from ._native import Buffer, Imported
from ._op import Op

_VERSION = (1, 1)
# The protocol's number for each backend's default stream.
_DEFAULT_STREAMS = {"cuda": 1, "hip": 0}
# Their capsules may be too old to say that the memory is read-only.
_IMMUTABLE = ("jax", "jaxlib", "tensorflow")


def call(op: Op, arguments: tuple[Any, ...]) -> list[Any]:
    arrays = {index: arguments[index] for index in op._tensors if arguments[index] is not None}
    for index, array in arrays.items():
        if not (hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__")):
            raise TypeError(f"{_place(op, index)}: it is a {type(array).__name__}, which shares no memory by DLPack")
    first = next(iter(arrays.values()))
    is_on_gpu = first.__dlpack_device__()[0] in DLPACK_GPUS
    # CuPy's stream and allocator are those of the current device.
    device = getattr(first, "device", None) if is_on_gpu else None
    with device if device is not None and hasattr(device, "__enter__") else contextlib.nullcontext():
        streams = [_own_stream(array) for array in arrays.values()] if is_on_gpu else [None]
        imported = list(arguments)
        for index, array in arrays.items():
            imported[index] = _import_argument(op, index, array, streams[0] or 0)
        library, beside = _library(first), imported[next(iter(arrays))]
        buffers: list[Buffer] = []

        def allocate(shape: tuple[int, ...], dtype: str, like: Imported) -> Imported:
            if streams[0] is not None and (made := _from_library(library, shape, dtype, like)):
                return made
            buffers.append(Buffer(shape, dtype, like))
            return _import(buffers[-1], like.stream)

        results = op._native.call(tuple(imported), allocate)
        # Only its own stream keeps a library from reusing an array's memory while the op still needs it.
        if is_on_gpu and (buffers or streams[0] is None or len(set(streams)) > 1):
            beside.synchronize()
        take = getattr(library, "from_dlpack", None) or getattr(type(first), "from_dlpack", lambda buffer: buffer)
        return [
            it and (take(it.array) if any(it.array is buffer for buffer in buffers) else it.array) for it in results
        ]


def _own_stream(array: Any) -> int | None:
    """The handle of the stream that its library queues work on, if it tells."""
    stream = getattr(array, "__cuda_array_interface__", {}).get("stream")
    return 0 if stream == 1 else stream


def _import(array: Any, stream: int) -> Imported:
    """The library makes that stream wait for the array's contents."""
    export = array.__dlpack__
    if backend := DLPACK_GPUS.get(array.__dlpack_device__()[0]):
        export = functools.partial(export, stream=stream or _DEFAULT_STREAMS[backend])
    try:
        capsule = export(max_version=_VERSION)
    except TypeError:
        capsule = export()
    return Imported(capsule, array, stream)


def _place(op: Op, index: int) -> str:
    return f"argument {op._parameters[index].name} of {op.name}"


def _import_argument(op: Op, index: int, array: Any, stream: int) -> Imported:
    try:
        imported = _import(array, stream)
    except (BufferError, TypeError, ValueError) as error:
        kind = next(kind for kind in (BufferError, TypeError, ValueError) if isinstance(error, kind))
        raise kind(f"{_place(op, index)}: {error}") from error
    if index in op._mutated and (not imported.is_writable or package_of(type(array).__module__) in _IMMUTABLE):
        raise ValueError(f"{_place(op, index)}: the array is read-only, but the op writes to it")
    return imported


def _library(array: Any) -> Any:
    """The module that makes arrays of this kind."""
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    # The class may be a program's own, derived from the library's.
    modules = (
        sys.modules.get(name) for it in type(array).__mro__ for name in (it.__module__, package_of(it.__module__))
    )
    return next((module for module in modules if hasattr(module, "from_dlpack")), None)


def _from_library(library: Any, shape: tuple[int, ...], dtype: str, like: Imported) -> Imported | None:
    """Its allocator is quick, and ordered on its stream."""
    if not hasattr(library, "empty"):
        return None
    made = _import(library.empty(shape, dtype=getattr(library, dtype, dtype)), like.stream)
    return made if made.can_hold(shape, dtype, like) else None
