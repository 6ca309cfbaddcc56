"""Compiles every build that the variants of an export need, in parallel."""

import concurrent.futures
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

from .. import _builds
from .._builds import Assumptions, Build
from .._gpu import compiler as gpu
from .._gpu import strided_copy
from .._op import Op
from .._trace.expr import Expr, evaluate, make, variables
from .._trace.kernels import Config, KernelSource, Launch
from .variants import Variant

_LEVELS = ("baseline", "avx2", "avx512", "avx512bf16", "neon")
_X86 = [f"cpu:{level}" for level in _LEVELS if level != "neon"]

Job = tuple[str, str, Assumptions]


def expand_targets(targets: Iterable[str]) -> list[str]:
    expanded = []
    for given in [targets] if isinstance(targets, str) else targets:
        target = str(given).strip().lower()
        if target not in ("cpu", *(f"cpu:{level}" for level in _LEVELS)) and not gpu.is_target(target):
            raise ValueError(
                f"unknown target {given!r}; there are cpu, {', '.join(f'cpu:{it}' for it in _LEVELS)}, "
                f"cuda: with a compute capability, as in cuda:80, and {', '.join(gpu.HIP_TARGETS)}"
            )
        expanded += _X86 if target == "cpu" else [target]
    if not expanded:
        raise ValueError("targets is empty")
    return sorted(set(expanded))


class Compiler:
    def __init__(self, targets: list[str]) -> None:
        self.targets = targets
        self.kernels: dict[str, KernelSource] = {}
        self._wanted: dict[str, set[Assumptions]] = {}
        self._outcomes: dict[Job, Build | Exception] = {}

    def add(self, variant: Variant) -> None:
        for launch in _launches(variant):
            for config in launch.configs:
                self.kernels.setdefault(config.kernel.id, config.kernel)
                wanted = self._wanted.setdefault(config.kernel.id, set())
                wanted.add(Assumptions(0, 0, True))
                wanted.update(it for example in variant.examples for it in _specialisations(config, example))

    def run(self) -> None:
        self._compile([(kernel, assumes) for kernel, wanted in self._wanted.items() for assumes in sorted(wanted)])

    def add_aliased_builds(self, variants: Iterable[Variant]) -> None:
        """Only the first builds say which operands are written."""
        configs = (config for variant in variants for launch in _launches(variant) for config in launch.configs)
        aliased = {config.kernel.id for config in configs if self._may_alias(config)}
        self._compile([(kernel, Assumptions(0, 0, False)) for kernel in sorted(aliased)])

    def add_gpu_copier(self) -> list[str]:
        """Returns the runtime's own kernels that the targets need."""
        if all(target.startswith("cpu:") for target in self.targets):
            return []
        self.kernels[strided_copy.NAME] = strided_copy.KERNEL
        self._compile([(strided_copy.NAME, Assumptions(0, 0, True))])
        for (kernel, *_), outcome in self._outcomes.items():
            if kernel == strided_copy.NAME and isinstance(outcome, Exception):
                raise outcome
        return [strided_copy.NAME]

    def failure(self, op: Op, variant: Variant) -> Exception | None:
        """Why the variant cannot run on some target, if it cannot. Raises what is wrong with any call."""
        for launch in _launches(variant):
            for target in self.targets:
                outcomes = [self._general(config, target) for config in launch.configs]
                errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
                if fatal := next((error for error in errors if not _builds.is_unusable(error)), None):
                    return fatal
                if len(errors) == len(outcomes):
                    return errors[0]
            for config in launch.configs:
                for place in self._places(config, "written"):
                    if place.kind == "argument" and not (parameter := op._parameters[place.number]).mutated:
                        raise ValueError(
                            f"{launch.origin}: {launch.name} writes to {parameter.name}; "
                            f'say so with mutates=["{parameter.name}"]'
                        )
        return None

    def builds(self, kernel: str, target: str) -> list[Build]:
        """The most specialised first."""
        outcomes = [outcome for job, outcome in self._outcomes.items() if job[:2] == (kernel, target)]
        builds = {outcome.assumes: outcome for outcome in outcomes if isinstance(outcome, Build)}
        # A config that works only for special values would fail between one call and the next.
        if not any(assumes[:2] == (0, 0) for assumes in builds):
            return []
        order = sorted(
            builds, key=lambda it: (it.disjoint, it.ones.bit_count(), it.aligned.bit_count(), it), reverse=True
        )
        return [builds[assumes]._replace(info=_without_folders(builds[assumes].info)) for assumes in order]

    def _general(self, config: Config, target: str) -> Build | Exception | None:
        return self._outcomes.get((config.kernel.id, target, Assumptions(0, 0, True)))

    def _places(self, config: Config, *uses: str) -> list[Any]:
        """Those that are read or written, if there is a build for a CPU to tell."""
        for target in self.targets:
            if target.startswith("cpu:") and isinstance(build := self._general(config, target), Build):
                pairs = zip(config.operands, json.loads(build.info)["params"], strict=True)
                return [operand.place for operand, param in pairs if operand.place and any(map(param.get, uses))]
        return []

    def _may_alias(self, config: Config) -> bool:
        used = self._places(config, "read", "written")
        arguments = sum(place.kind == "argument" for place in used)
        return any(
            used.count(it) > 1 or (it.kind == "argument" and arguments > 1) for it in self._places(config, "written")
        )

    def _compile(self, wanted: list[tuple[str, Assumptions]]) -> None:
        futures: dict[Job, concurrent.futures.Future[Build]] = {}
        pool = concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            with _Progress(len(wanted) * len(self.targets)) as progress:
                for job in ((kernel, target, assumes) for kernel, assumes in wanted for target in self.targets):
                    try:
                        if not self._is_redundant(*job):
                            futures[job] = pool.submit(_builds.prepare(self.kernels[job[0]], *job[1:]))
                            futures[job].add_done_callback(progress.advance)
                            continue
                    except Exception as error:
                        self._outcomes[job] = error
                    progress.advance()
                for job, future in futures.items():
                    failure = future.exception()
                    self._outcomes[job] = failure if isinstance(failure, Exception) else future.result()
                pool.shutdown()
        finally:
            pool.shutdown(cancel_futures=True)

    def _is_redundant(self, kernel: str, target: str, assumes: Assumptions) -> bool:
        """Code for a CPU ignores alignment, and the highest level adds only instructions for dots and bf16."""
        if not target.startswith("cpu:"):
            # Without alignment a GPU's code is not vectorised, whatever is known to be 1.
            return not assumes.disjoint or (assumes.ones != 0 and assumes.aligned == 0)
        if assumes.aligned or kernel == strided_copy.NAME:
            return True
        ttir = _builds.cpu_ttir(self.kernels[kernel], 0)
        return (
            target == "cpu:avx512bf16" and "cpu:avx512" in self.targets and "tt.dot" not in ttir and "bf16" not in ttir
        )


def _launches(variant: Variant) -> list[Launch]:
    return [step for step in variant.trace.steps if isinstance(step, Launch)]


def _specialisations(config: Config, example: dict[Expr, Any]) -> Iterator[Assumptions]:
    """For all that the example has, and for its strides alone, which other calls are likelier to share."""
    ones = aligned = strides = leading = 0
    leading_sizes = {it for it in example if it.op == "size" and make("size", it.args[0], it.args[1] + 1) in example}
    for bit, operand in enumerate(config.operands):
        try:
            is_known = operand.value.kind is not float and all(it in example for it in variables(operand.value))
            value = evaluate(operand.value, dict(example)) if is_known else None
        except (ArithmeticError, TypeError, ValueError):
            continue
        ones |= (value == 1) << bit
        aligned |= (value is not None and value % 16 == 0) << bit
        strides |= (operand.value.op == "stride") << bit
        leading |= (not leading_sizes.isdisjoint(variables(operand.value))) << bit
    ones, aligned = ones & config.mask("may_be_one"), aligned & config.mask("may_be_aligned")
    yield from (Assumptions(ones, aligned, True), Assumptions(ones, 0, True), Assumptions(ones & strides, 0, True))
    # Another batch size should not cost a GPU the alignment of its pointers and widths.
    yield Assumptions(ones & ~leading, aligned & ~leading, True) if aligned & ~leading else Assumptions(0, 0, True)


def _without_folders(info: str) -> str:
    """Where the source was would make bundles differ between machines."""

    def shorten(fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"file": PurePath(fields["file"]).name} if fields.keys() == {"file", "line"} else fields

    return json.dumps(json.loads(info, object_hook=shorten))


class _Progress:
    """Keeps a line on the terminal."""

    def __init__(self, total: int) -> None:
        self._total, self._steps = total, iter(range(1, total + 1))
        self._is_shown = bool(total and sys.stderr and sys.stderr.isatty())

    def __enter__(self) -> "_Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._show("\x1b[K")

    def advance(self, _: object = None) -> None:
        self._show(f"Compiling kernels: {next(self._steps)} of {self._total}")

    def _show(self, text: str) -> None:
        if self._is_shown:
            print(f"\r{text}", end="", file=sys.stderr, flush=True)
