"""Compiles the C++ shim for the installed Paddle, and keeps it in Triton's cache folder."""

import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import paddle

from . import _files

_SOURCES = Path(__file__).with_name("shim")
_INCLUDE = Path(__file__).parents[1] / "include"
_PADDLE = Path(paddle.__file__).parent
# Under any other name, the shim takes itself for a saved model's.
_NAME = "oarlock_shim.so"
# Bound at once, a symbol that another Paddle lacks fails the load, where a lazy one would abort a call.
_FLAGS = ["-std=c++17", "-O2", "-fPIC", "-fno-plt", "-shared", "-fvisibility=hidden", "-s", "-Wl,-z,now,--as-needed"]
_DIGEST_SIZE = hashlib.sha256().digest_size


def command(output: Path) -> list[str]:
    return [
        *shlex.split(os.environ.get("CXX") or "g++"),
        *_FLAGS,
        f'-DOARLOCK_PADDLE_VERSION="{paddle.version.full_version}"',
        f"-ffile-prefix-map={_SOURCES}=oarlock",
        f"-ffile-prefix-map={_PADDLE / 'include'}/=",
        *["-isystem", str(_PADDLE / "include"), f"-I{_INCLUDE}", str(_SOURCES / "shim.cc")],
        *[f"-L{_PADDLE / 'libs'}", "-l:libphi_core.so", "-l:libcommon.so", "-ldl", "-o", str(output)],
    ]


def _compile() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, _NAME)
        words = command(output)
        try:
            done = subprocess.run(words, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise RuntimeError(
                f"Oarlock needs a C++ compiler once for each version of Paddle, and cannot run {words[0]} "
                f"({error.strerror}). Install g++, or name another compiler in CXX."
            ) from None
        if done.returncode:
            raise RuntimeError(
                f"Oarlock's shim does not compile for Paddle {paddle.__version__}:\n{shlex.join(words)}\n{done.stderr}"
            )
        return output.read_bytes()


def _cached() -> Path:
    # Triton's own rule, since a loaded op must not import Triton.
    home = os.environ.get("TRITON_HOME") or os.path.expanduser("~")
    cache = Path(os.environ.get("TRITON_CACHE_DIR") or Path(home, ".triton", "cache"))
    digest = hashlib.sha256(repr((paddle.version.full_version, paddle.version.commit, os.uname()[4], _FLAGS)).encode())
    for source in [*sorted(_SOURCES.iterdir()), _INCLUDE / "oarlock.h"]:
        digest.update(source.read_bytes())
    return cache.absolute() / f"oarlock-paddle-{digest.hexdigest()[:32]}" / _NAME


def _is_whole(path: Path) -> bool:
    try:
        sealed = path.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(sealed[:-_DIGEST_SIZE]).digest() == sealed[-_DIGEST_SIZE:]


@functools.cache
def _spare_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="oarlock-")


def path() -> Path:
    """The compiled shim. It ends in its own checksum, which the loader ignores."""
    global _found
    if _found is None or not _is_whole(_found):
        _found = _cached()
        if not _is_whole(_found):
            library = _compile()
            library += hashlib.sha256(library).digest()
            try:
                _found.parent.mkdir(parents=True, exist_ok=True)
                _files.replace(_found, library)
            except OSError:
                _found = Path(_spare_folder().name, _NAME)
                _files.replace(_found, library)
    return _found


_found: Path | None = None
