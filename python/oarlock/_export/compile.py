"""Compiles every build that the variants of an export need, in parallel."""

import concurrent.futures
import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

from .. import _builds
from .._gpu import strided_copy
from .._kernel import GENERAL, Assumptions, Build, KernelSource
from .._op import Op
from .._targets import kind_of
from .._trace.expr import DEVICE_FIGURES, Expr, evaluate, make, variables
from .._trace.kernels import Config, Launch
from .variants import Variant

# A kernel's id, a target, and what the build may assume.
Job = tuple[str, str, Assumptions]


class Compiler:
    def __init__(self) -> None:
        self.kernels: dict[str, KernelSource] = {}
        self._wanted: set[Job] = set()
        self._outcomes: dict[Job, Build | Exception] = {}

    def add(self, variant: Variant) -> None:
        for config in _configs(variant):
            self.kernels.setdefault(config.kernel.id, config.kernel)
            wanted = {GENERAL, *(it for example in variant.examples for it in specialisations(config, example))}
            self._wanted.update(_job(config.kernel.id, target, it) for target in variant.targets for it in wanted)

    def run(self) -> None:
        self._compile(self._wanted)

    def add_aliased_builds(self, variants: Iterable[Variant]) -> None:
        """Only the first builds say which operands are written."""
        uses = ((config, target) for it in variants for config in _configs(it) for target in it.targets)
        aliased = [use for use in uses if kind_of(use[1]) == "cpu" and self._may_alias(*use)]
        self._compile({(config.kernel.id, target, Assumptions(0, 0, False)) for config, target in aliased})

    def add_gpu_copier(self, targets: list[str]) -> list[str]:
        """Returns the runtime's own kernels that the targets need."""
        jobs = {_job(strided_copy.NAME, target, GENERAL) for target in targets if kind_of(target) != "cpu"}
        self.kernels[strided_copy.NAME] = strided_copy.KERNEL
        self._compile(jobs)
        for job in sorted(jobs):
            if isinstance(outcome := self._outcomes[job], Exception):
                raise outcome
        return [strided_copy.NAME] * bool(jobs)

    def failure(self, op: Op, variant: Variant) -> Exception | None:
        """Why the variant cannot run on some target, if it cannot."""
        for launch, target in itertools.product(_launches(variant), variant.targets):
            outcomes = [self._general(config, target) for config in launch.configs]
            errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
            if fatal := next((error for error in errors if not _builds.is_unusable(error)), None):
                return fatal
            if len(errors) == len(outcomes):
                return errors[0]
            for place in (place for config in launch.configs for place in self._places(config, target, "written")):
                if place.kind == "argument" and not (parameter := op._parameters[place.number]).mutated:
                    return ValueError(
                        f"{launch.origin}: {launch.name} writes to {parameter.name}; "
                        f'say so with mutates=["{parameter.name}"]'
                    )
        return None

    def builds(self, kernel: str, target: str) -> list[Build]:
        """The most specialised first."""
        # A config that works only for special values would fail between one call and the next.
        if not isinstance(self._outcomes.get(_job(kernel, target, GENERAL)), Build):
            return []
        outcomes = [outcome for job, outcome in self._outcomes.items() if job[:2] == (kernel, target)]
        builds = {outcome.assumes: outcome for outcome in outcomes if isinstance(outcome, Build)}
        order = sorted(
            builds, key=lambda it: (it.disjoint, it.ones.bit_count(), it.aligned.bit_count(), it), reverse=True
        )
        return [builds[assumes]._replace(info=_without_folders(builds[assumes].info)) for assumes in order]

    def _general(self, config: Config, target: str) -> Build | Exception | None:
        return self._outcomes.get(_job(config.kernel.id, target, GENERAL))

    def _places(self, config: Config, target: str, *uses: str) -> list[Any]:
        """Those that are read or written."""
        build = self._general(config, target)
        used = _builds.accessed_operands(config.kernel, build, *uses) if isinstance(build, Build) else []
        return [place for index in used if (place := config.operands[index].place)]

    def _may_alias(self, config: Config, target: str) -> bool:
        used, written = self._places(config, target, "read", "written"), self._places(config, target, "written")
        arguments = sum(place.kind == "argument" for place in used)
        return any(used.count(it) > 1 or (it.kind == "argument" and arguments > 1) for it in written)

    def _compile(self, jobs: set[Job]) -> None:
        futures: dict[Job, concurrent.futures.Future[Build]] = {}
        pool = concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            with _Progress(len(jobs)) as progress:
                for job in sorted(jobs):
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
        if kind_of(target) != "cpu":
            # Without alignment a GPU's code is not vectorised, whatever is known to be 1.
            return assumes.ones != 0 and assumes.aligned == 0
        if target != "cpu:avx512bf16" or (kernel, "cpu:avx512", GENERAL) not in self._wanted:
            return False
        # The highest level adds only instructions for dots and bf16.
        ttir, lower = (_builds.cpu_ttir(self.kernels[kernel], level, 0) for level in (target, "cpu:avx512"))
        return ttir == lower and "tt.dot" not in ttir and "bf16" not in ttir


def _job(kernel: str, target: str, facts: Assumptions) -> Job:
    return kernel, target, _builds.used_by(target, facts)


def _configs(variant: Variant) -> list[Config]:
    return [config for launch in _launches(variant) for config in launch.configs]


def _launches(variant: Variant) -> list[Launch]:
    return [step for step in variant.trace.steps if isinstance(step, Launch)]


def specialisations(config: Config, example: dict[Expr, Any]) -> Iterator[Assumptions]:
    """For all that the example has, and for its strides alone, which other calls are likelier to share."""
    ones = aligned = strides = leading = 0
    leading_sizes = {it for it in example if it.op == "size" and make("size", it.args[0], it.args[1] + 1) in example}
    # Another card of the same target differs as another batch does.
    leading_sizes.update(DEVICE_FIGURES)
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
    yield from (
        Assumptions(ones, aligned, True, True),
        Assumptions(ones, 0, True),
        Assumptions(ones & strides, 0, True),
    )
    # Another batch size should not cost a GPU the alignment of its pointers and widths.
    if aligned & ~leading:
        yield from (Assumptions(ones & ~leading, aligned & ~leading, True, is_small) for is_small in (True, False))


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
