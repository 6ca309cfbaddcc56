"""Writes what stock Paddle needs beside a saved model to run its ops.

    model_package.so                 A copy of the shim, for one version of Paddle.
    model_package/liboarlock.so      The runtime.
    model_package/<key>.oar          One bundle for each op.
    model_package/files.txt          The names of Paddle's own files, so that saving again can remove those left over.
    model_package/ops.txt            Lines of words, which `shim/package.h` reads:

        oarlock-paddle 2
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

_FORMAT_LINES = "oarlock-paddle 1", "oarlock-paddle 2"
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
        if packed := _read(runtime.parent, key):
            return packed
    raise FileNotFoundError(f"the model calls {key}, from a package whose files are no longer where they were loaded")


def find_saved(path: str | os.PathLike[str], key: str) -> Packed | None:
    return _read(_folder(path), key)


def _read(folder: Path, key: str) -> Packed | None:
    try:
        lines = (folder / "ops.txt").read_text().splitlines()
        return Packed(key, (folder / f"{key}.oar").read_bytes(), [line for line in lines if f" {key}" in line])
    except FileNotFoundError:
        return None


def _folder(path: str | os.PathLike[str]) -> Path:
    return Path(f"{os.fspath(path)}_package")


def has_package(path: str | os.PathLike[str]) -> bool:
    return (_folder(path) / "ops.txt").exists()


def _write_libraries(folder: Path) -> None:
    folder.mkdir()
    folder.with_name(f"{folder.name}.so").write_bytes(_shim.path().read_bytes())
    (folder / _RUNTIME.name).write_bytes(_RUNTIME.read_bytes())


def write(path: Path, ops: list[Packed], paddle_files: Iterable[Path] | None = None) -> None:
    """`path` is in a new folder."""
    folder = _folder(path)
    _write_libraries(folder)
    for op in ops:
        (folder / f"{op.key}.oar").write_bytes(op.bundle)
    lines = [_FORMAT_LINES[-1], *dict.fromkeys(line for op in ops for line in op.lines), "end", ""]
    (folder / "ops.txt").write_text("\n".join(lines), "utf-8")
    if paddle_files is not None:
        (folder / "files.txt").write_bytes(b"".join(bytes(name) + b"\n" for name in paddle_files))


def paddle_files(path: Path) -> list[Path]:
    """Those that `oarlock.paddle.save` last wrote beside `path`."""
    listing = _folder(path) / "files.txt"
    return [Path(os.fsdecode(line)) for line in listing.read_bytes().splitlines()] if listing.exists() else []


def remove_others(path: Path, ops: list[Packed]) -> None:
    """Removes the bundles and tuning results of the ops that the model no longer has."""
    keys = {op.key for op in ops}
    for file in _folder(path).glob("oarlock_*.oar*"):
        if file.name.partition(".")[0] not in keys and not file.is_dir():
            file.unlink(missing_ok=True)


def repackage(path: str | os.PathLike[str]) -> None:
    """Makes the model that was saved as `path` load in the installed Paddle, with this release's runtime.

    It needs neither the model's source nor its ops', and compiles no kernel.
    """
    listing = _folder(path) / "ops.txt"
    if not listing.is_file():
        raise FileNotFoundError(f"{listing} is missing; pass the path that `oarlock.paddle.save` was given")
    if listing.read_bytes().partition(b"\n")[0].decode(errors="replace") not in _FORMAT_LINES:
        raise ValueError(f"{listing} is damaged, or from a later release of Oarlock")
    with _files.update(path) as update:
        _write_libraries(update.new / listing.parent.name)
        update.commit(update.staged()[::-1])
