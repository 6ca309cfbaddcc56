"""Chooses the ptxas that assembles a CUDA target.

A driver refuses the cubins of any newer major version of CUDA, so the oldest ptxas that knows the target serves the
most machines. Triton itself takes its newest for recent GPUs.
"""

import contextlib
import contextvars
import dataclasses
import functools
import importlib.util
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .. import CompileError

# Triton's own variables. The second is for the targets that the first one's ptxas does not know.
_VARIABLES = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")
# Triton 3.9 works around a fault of ptxas 13 with it, and ptxas 11 refuses it.
_NEW_OPTIONS = ("--regAllocOptLevel=2",)


@dataclasses.dataclass(frozen=True)
class Ptxas:
    """Has the two attributes of Triton's `NvidiaTool`."""

    path: str
    version: str
    banner: str
    architectures: frozenset[str]
    # Those that Triton passes to any ptxas.
    unknown_options: tuple[str, ...]


# What Triton is to use for the compilation on this thread.
chosen: contextvars.ContextVar[Ptxas | None] = contextvars.ContextVar("ptxas", default=None)


@functools.cache
def _read(path: str) -> Ptxas:
    banner, usage = (
        subprocess.run([path, flag], capture_output=True, check=True, errors="replace").stdout
        for flag in ("--version", "--help")
    )
    if not (release := re.search(r"release (\d+\.\d+)", banner)):
        raise OSError("it names no release of CUDA")
    unknown = [it for it in _NEW_OPTIONS if subprocess.run([path, it, "--version"], capture_output=True).returncode]
    return Ptxas(path, release[1], banner, frozenset(re.findall(r"'(sm_\w+)'", usage)), tuple(unknown))


def _candidates() -> Iterator[Ptxas]:
    named = [(f"{name} is {path}", path) for name in _VARIABLES if (path := os.environ.get(name))]
    triton = importlib.util.find_spec("triton")
    bundled = sorted(Path(triton.origin).parent.glob("backends/nvidia/bin/ptxas*")) if triton and triton.origin else []
    for source, path in named + [(f"Triton has {path}", str(path)) for path in bundled]:
        try:
            yield _read(path)
        except (OSError, subprocess.CalledProcessError) as error:
            # Triton would fall back in silence, to the very ptxas that the user wants to avoid.
            raise CompileError(f"{source}, which is no working ptxas: {error}") from None


def choose(sm: int) -> Ptxas:
    architecture = f"sm_{sm}a" if sm >= 90 else f"sm_{sm}"
    tried = []
    for ptxas in _candidates():
        if architecture in ptxas.architectures:
            return ptxas
        tried.append(f"{ptxas.path} (CUDA {ptxas.version})")
    raise CompileError(
        f"no ptxas knows cuda:{sm}; set {_VARIABLES[0]} to one that does. Tried: {', '.join(tried) or 'none found'}"
    )


@contextlib.contextmanager
def used_by_triton(ptxas: Ptxas) -> Iterator[None]:
    from .._backend import hooks

    hooks.extend_choice_of_ptxas(chosen)
    token = chosen.set(ptxas)
    try:
        yield
    finally:
        chosen.reset(token)
