"""Compiles a traced kernel for one target, under assumptions about its arguments."""

from collections.abc import Callable
from typing import NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler.errors import CompileTimeAssertionFailure

from . import CompileError, _native
from ._backend import binary, stages
from ._backend.compiler import TEXT_ONLY
from ._backend.options import parse
from ._trace.kernels import KernelSource


class Assumptions(NamedTuple):
    """The masks have a bit for each operand: the integers that are 1, and what is a multiple of 16."""

    ones: int
    aligned: int
    disjoint: bool


class Build(NamedTuple):
    assumes: Assumptions
    code: bytes
    # JSON for the device that loads it.
    info: str


def is_unusable(error: BaseException) -> bool:
    """Whether an error rules out one config of a kernel, so that tuning may go on with the others."""
    return isinstance(error, CompileError | CompileTimeAssertionFailure)


def prepare(kernel: KernelSource, target: str, assumes: Assumptions, watch: str = "nothing") -> Callable[[], Build]:
    """Does the part that holds the GIL, and returns the rest, which any thread may run."""
    if not target.startswith("cpu:"):
        from ._gpu import compiler

        # Triton's backends let go of the GIL themselves, and assume nothing about overlap.
        source = kernel.ast_source(assumes.ones, assumes.aligned)
        return lambda: Build(assumes._replace(disjoint=False), *compiler.compile(source, kernel.options, target))
    level = target.removeprefix("cpu:")
    # Code for a CPU gains nothing from alignment.
    assumes = assumes._replace(aligned=0)
    contract = parse(kernel.options, level).enable_fp_fusion
    recipe = binary.Recipe(cpu_ttir(kernel, assumes.ones), level, contract, assumes.disjoint, watch)
    if binary.on_variant:
        binary.on_variant(recipe)
    return lambda: Build(assumes, *binary.unpack(stages.build(recipe))[1:])


def cpu_ttir(kernel: KernelSource, ones: int) -> str:
    """The text that our compiler reads, which is the same for every level."""
    if ones not in kernel.ttir:
        source = kernel.ast_source(ones, 0)
        with _native.Span("compile", source.name):
            compiled = triton.compile(source, GPUTarget("cpu", TEXT_ONLY, 32), kernel.options)
        kernel.ttir[ones] = compiled.kernel.decode()
    return kernel.ttir[ones]
