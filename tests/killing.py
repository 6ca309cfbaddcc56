"""Kills a writer at each of its file operations in turn. It runs in a process that has `kill_at.c` preloaded."""

import ctypes
import itertools
import os
import shutil
import signal
import subprocess
import traceback
from pathlib import Path


def preloaded(folder):
    """The variables for such a process."""
    source, library = Path(__file__).with_name("kill_at.c"), folder / "kill_at.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-w", source, "-o", library, "-ldl"], check=True)
    return {"LD_PRELOAD": str(library)}


def in_child(action):
    """Returns the exit status, or minus the signal."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        os._exit(action() or 0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def contents(folder):
    """What a reader can open."""
    names = [file.relative_to(folder) for file in folder.rglob("*") if file.is_file()]
    return {str(name): (folder / name).read_bytes() for name in names if not str(name).startswith(".")}


def listing(folder):
    return sorted((str(file.relative_to(folder)), file.is_symlink()) for file in folder.rglob("*"))


def kill_at_each(write, old, look):
    """Runs `write(folder)` on copies of the folder `old`. Returns what `look(folder)` sees after each kill.

    The last is of the run that was not killed. Writing again, and being killed there again, must leave no more behind.
    """
    folder, seen, listings = old.with_name("killed"), [], []

    def killed(operation):
        def run():
            ctypes.CDLL(None).kill_at(ctypes.c_long(operation), within := bytes(folder))
            write(folder)
            del within

        status = in_child(run)
        assert status in (0, -signal.SIGKILL)
        return status != 0

    for operation in itertools.count(1):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(old, folder)
        was_killed = killed(operation)
        seen.append(look(folder))
        if not was_killed:
            assert all(it == listing(folder) for it in listings)
            return seen
        killed(operation)
        seen.append(look(folder))
        killed(0)
        listings.append(listing(folder))
