"""Writes files that other processes may be reading, or have mapped, so that a kill leaves the old or the new."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path

from .. import _native


def replace(path: Path, data: bytes) -> None:
    _native.Bundle.write(path, data)


class Update:
    """Replaces several files of a folder in one step. Paddle opens a model's files by name, so no one rename can.

    Each file first becomes a symbolic link through `current`, which is itself a link to `old/`. One rename points
    `current` at `new/`, and then real files take the links' places. After a kill, the next update does that.
    """

    def __init__(self, folder: Path, work: Path) -> None:
        self.folder, self._work = folder, work
        self.new, self._old, self._current = work / "new", work / "old", work / "current"

    def staged(self) -> list[Path]:
        """The files that have been written under `new`, relative to it."""
        return _files_under(self.new)

    def commit(self, names: Sequence[Path]) -> None:
        """Puts these staged files in place. The first is one that no reader can do without."""
        for name in self.staged():
            with open(self.new / name, "rb") as file:
                os.fsync(file.fileno())
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            self._link(self._current, "old")
        except OSError:
            return self._commit_without_links(names)
        for name in names:
            if (self.folder / name).exists():
                _duplicate(self.folder / name, self._old / name)
            self._link(self.folder / name, self._route(name))
        self._link(self._current, "new")
        self._settle()

    def _commit_without_links(self, names: Sequence[Path]) -> None:
        """On FAT and some network mounts. The first file is missing for a moment, so a mixture never loads."""
        (self.folder / names[0]).unlink(missing_ok=True)
        for name in reversed(names):
            _move(self.new / name, self.folder / name)

    def _link(self, path: Path, target: str) -> None:
        (self._work / "link").symlink_to(target)
        (self._work / "link").replace(path)

    def _route(self, name: Path) -> str:
        return os.path.relpath(self._work.resolve() / "current" / name, (self.folder / name).parent.resolve())

    def _settle(self) -> None:
        for name in sorted({*_files_under(self._old), *self.staged()}):
            if (path := self.folder / name).is_symlink() and os.readlink(path) == self._route(name):
                _move(self._current / name, path)

    def _clear(self) -> None:
        self._settle()
        for path in self._current, self._work / "link":
            path.unlink(missing_ok=True)
        for path in filter(Path.exists, [self._old, self.new]):
            shutil.rmtree(path)


@contextlib.contextmanager
def update(path: str | os.PathLike[str]) -> Generator[Update, None, None]:
    """For the files of the model that is saved as `path`. Other updates of it wait."""
    folder, prefix = os.path.split(os.fspath(path))
    work = Path(folder, f".{prefix}.oarlock")
    with _locked(work):
        files = Update(Path(folder), work)
        files._clear()
        try:
            files.new.mkdir()
            yield files
        finally:
            files._clear()


@contextlib.contextmanager
def _locked(folder: Path) -> Generator[None, None, None]:
    """Makes the folder, and removes it if it is left empty."""
    lock = folder / "lock"
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(open(lock, "a"))
                with contextlib.suppress(OSError):  # Some network mounts have no locks.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if not os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                    continue
            except FileNotFoundError:
                continue  # The holder before us has removed it.
            try:
                yield
            finally:
                lock.unlink(missing_ok=True)
                stack.close()
                with contextlib.suppress(OSError):
                    folder.rmdir()
            return


def _files_under(folder: Path) -> list[Path]:
    files: Iterable[Path] = filter(Path.is_file, folder.rglob("*"))
    return sorted(file.relative_to(folder) for file in files)


def _duplicate(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source.resolve(), target)
    except OSError:
        shutil.copy(source, target)


def _move(source: Path, target: Path) -> None:
    if source.exists():
        source.replace(target)
    else:
        target.unlink(missing_ok=True)
