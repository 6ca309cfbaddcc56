"""Compiles a traced kernel for one target, under assumptions about its arguments."""

import json
from collections.abc import Callable

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler.errors import CompileTimeAssertionFailure

from . import CompileError, _native, _targets
from ._backend import binary, stages
from ._backend.names import TEXT_ONLY
from ._backend.options import parse
from ._kernel import Assumptions, Build, DependsOnTarget, KernelSource, descriptor_words, word_layout


def is_unusable(error: BaseException) -> bool:
    """Whether an error rules out one config of a kernel, so that tuning may go on with the others."""
    return isinstance(error, CompileError | CompileTimeAssertionFailure)


def used_by(target: str, facts: Assumptions) -> Assumptions:
    """Those that the target's code gains by."""
    kind = _targets.kind_of(target)
    return Assumptions(
        facts.ones, facts.aligned * (kind != "cpu"), facts.disjoint and kind == "cpu", facts.small and kind == "hip"
    )


def prepare(kernel: KernelSource, target: str, facts: Assumptions, watch: str = "nothing") -> Callable[[], Build]:
    """Does the part that holds the GIL, and returns the rest, which any thread may run."""
    assumes = used_by(target, facts)
    if _targets.kind_of(target) != "cpu":
        from ._gpu import compiler

        # Triton's backends let go of the GIL themselves.
        return lambda: compiler.compile(kernel, target, assumes)
    level = target.removeprefix("cpu:")
    contract = parse(kernel.options, level).enable_fp_fusion
    inputs = binary.CompileInput(cpu_ttir(kernel, target, assumes.ones), level, contract, assumes.disjoint, watch)
    if binary.on_variant:
        binary.on_variant(inputs)

    def build() -> Build:
        _, code, info = binary.unpack(stages.build(inputs))
        descriptors = word_layout(kernel.passed_types(assumes.ones))
        return Build(
            assumes, code, json.dumps(json.loads(info) | {"descriptors": descriptors}) if descriptors else info
        )

    return build


def cpu_ttir(kernel: KernelSource, target: str, ones: int) -> str:
    """The text that our compiler reads. Every level has the same, unless the kernel asks for its target."""

    def text(key: str | None) -> str:
        if (ones, key) not in kernel.ttir:
            source = kernel.ast_source(target, Assumptions(ones, 0, True), is_shared=key is None)
            with _native.Span("compile", source.name):
                compiled = triton.compile(source, GPUTarget("cpu", TEXT_ONLY, 32), kernel.options)
            kernel.ttir[ones, key] = compiled.kernel.decode()
        return kernel.ttir[ones, key]

    if not any(key for _, key in kernel.ttir):
        try:
            return text(None)
        except DependsOnTarget:
            pass
    return text(target)


def accessed_operands(kernel: KernelSource, build: Build, *uses: str) -> list[int]:
    """Those that the build has `read` or `written`. Code for a GPU tells only of the second."""
    info = json.loads(build.info)
    if "params" not in info:
        return list(info["written"]) * ("written" in uses)
    passed = kernel.passed_types(build.assumes.ones).items()
    owners = [it for it, kind in passed for _ in (descriptor_words(kind) or [8])]
    return [index for index, param in zip(owners, info["params"], strict=True) if any(map(param.get, uses))]
