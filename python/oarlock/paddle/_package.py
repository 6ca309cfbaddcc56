"""Writes what stock Paddle needs beside a saved model to run its ops.

    model_package.so                 A copy of the shim, for one version of Paddle.
    model_package/liboarlock.so      The runtime.
    model_package/<key>.oar          One bundle for each op.
    model_package/ops.txt            Lines of words, which `shim/package.h` reads:

        oarlock-paddle 1
        op <key> <name> <names of its tensors> [<name of the backward op> <sources of that op's arguments>]
        operator <key>_<form> <form>
        end

A key ends in a hash of the op's bundle, so models that share a process share only ops that are the same.
"""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .._op import Op
from . import _files, _operators, _shim

_FORMAT_LINE = "oarlock-paddle 1"
_RUNTIME = Path(__file__).parents[1] / "lib" / "liboarlock.so"


@dataclass
class Packed:
    key: str
    bundle: bytes
    lines: list[str]


def pack(op: Op, bundle: bytes, forms: Iterable[str]) -> Packed:
    words = [op.name, _operators.tensor_names(op)]
    if op._backward:
        words += [op._backward.name, _operators.backward_sources(op)]
    description = " ".join(words)
    key = _operators.make_key(op, hashlib.sha256(bundle + description.encode()).hexdigest()[:16])
    return Packed(
        key, bundle, [f"op {key} {description}", *(f"operator {key}_{form} {form}" for form in sorted(forms))]
    )


def find_loaded(key: str) -> Packed:
    """An op from the package of a model that this process has loaded."""
    mapped = {
        line[line.find("/") :].removesuffix(" (deleted)") for line in Path("/proc/self/maps").read_text().splitlines()
    }
    for runtime in sorted(Path(path) for path in mapped if path.endswith(_RUNTIME.name)):
        if (bundle := runtime.with_name(f"{key}.oar")).exists():
            lines = runtime.with_name("ops.txt").read_text().splitlines()
            return Packed(key, bundle.read_bytes(), [line for line in lines if f" {key}" in line])
    raise FileNotFoundError(f"the model calls {key}, from a package whose files are no longer where they were loaded")


def _folder(path: str | os.PathLike[str]) -> Path:
    return Path(f"{os.fspath(path)}_package")


def _write_libraries(folder: Path) -> None:
    _files.replace(folder.with_name(f"{folder.name}.so"), _shim.path().read_bytes())
    _files.replace(folder / _RUNTIME.name, _RUNTIME.read_bytes())


def write(path: str | os.PathLike[str], ops: list[Packed]) -> None:
    folder = _folder(path)
    folder.mkdir(exist_ok=True)
    for op in ops:
        _files.replace(folder / f"{op.key}.oar", op.bundle)
    _write_libraries(folder)
    lines = [_FORMAT_LINE, *dict.fromkeys(line for op in ops for line in op.lines), "end", ""]
    _files.replace(folder / "ops.txt", "\n".join(lines).encode())
    keys = {op.key for op in ops}
    for file in folder.glob("oarlock_*.oar*"):
        if file.name.partition(".")[0] not in keys and file.is_file():
            file.unlink()


def repackage(path: str | os.PathLike[str]) -> None:
    """Makes the model that was saved as `path` load in the installed Paddle, with this release's runtime.

    It needs neither the model's source nor its ops', and compiles no kernel.
    """
    listing = _folder(path) / "ops.txt"
    if not listing.is_file():
        raise FileNotFoundError(f"{listing} is missing; pass the path that `oarlock.paddle.save` was given")
    if listing.read_bytes().partition(b"\n")[0] != _FORMAT_LINE.encode():
        raise ValueError(f"{listing} is damaged, or from a later release of Oarlock")
    _write_libraries(listing.parent)
