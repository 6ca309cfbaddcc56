"""Checksums over what we keep in Triton's cache, so that a damaged file reads as a missing one.

Triton's cache managers replace files atomically, which makes concurrent writers safe.
"""

import hashlib
from pathlib import Path
from typing import Any

from triton import knobs
from triton.runtime.cache import get_cache_manager

from .names import BINARY_EXT

_CHECKSUM_FILE = "oarlock.sha256"
_KEPT_BINARY = f"kept.{BINARY_EXT}"


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _read(manager: Any, name: str) -> bytes:
    """A missing file reads as empty."""
    try:
        return Path(path).read_bytes() if (path := manager.get_file(name)) else b""
    except OSError:
        return b""


class Entry:
    """One file of our own, found by the `repr` of its key."""

    def __init__(self, name: str, *key: object) -> None:
        self._name = name
        self._key = _digest(repr(key).encode())
        self._manager = get_cache_manager(self._key.hex())

    def read(self) -> bytes | None:
        if knobs.compilation.always_compile:
            return None
        sealed = _read(self._manager, self._name)
        checksum, data = sealed[: len(self._key)], sealed[len(self._key) :]
        return data if checksum == _digest(self._key + data) else None

    def write(self, data: bytes) -> None:
        self._manager.put(_digest(self._key + data) + data, self._name)


def keep_binary(kernel_hash: str, binary: bytes) -> None:
    """Told to store only binaries, Triton drops all but a GPU's. `put_group` adds this one to the kernel's files."""
    if knobs.compilation.store_binary_only:
        get_cache_manager(kernel_hash).put(binary, _KEPT_BINARY)


class CheckedManager:
    """Wraps the manager of one kernel's group of files. Groups of other backends pass through."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def put_group(self, filename: str, group: dict[str, str]) -> Any:
        if knobs.compilation.store_binary_only and (kept := self._manager.get_file(_KEPT_BINARY)):
            group[_KEPT_BINARY] = kept
        if _has_our_binary(group):
            self._manager.put(_group_checksum(group), _CHECKSUM_FILE)
        return self._manager.put_group(filename, group)

    def get_group(self, filename: str) -> Any:
        checksum = _read(self._manager, _CHECKSUM_FILE)
        try:
            group = self._manager.get_group(filename)
            is_ours = group and (checksum or _has_our_binary(group))
            return None if is_ours and _group_checksum(group) != checksum else group
        except (OSError, ValueError, TypeError, AttributeError):
            # The list of files is itself damaged.
            return None


def _has_our_binary(group: dict[str, str]) -> bool:
    return any(name.endswith(f".{BINARY_EXT}") for name in group)


def _group_checksum(group: dict[str, str]) -> bytes:
    files = [(name, Path(path).name, _digest(Path(path).read_bytes())) for name, path in sorted(group.items())]
    return _digest(repr(files).encode())
