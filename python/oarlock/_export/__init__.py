"""`oarlock.export`: traces ops over examples and ranges, compiles them, and writes a bundle."""

import hashlib
import importlib.metadata
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import triton

from .. import _native, _targets
from .._op import Op
from .._signature import Spec, constant_to_json
from .._trace.plan import plan_of
from .compile import Compiler
from .overloads import Entry, by_overload, derive_backward, with_backward_ops
from .targets import Group, trace_groups
from .variants import Ranges, check_ranges


def export(
    op: Op | Mapping[Op, Sequence[Any]],
    path: str | os.PathLike[str],
    *,
    examples: Sequence[Any] | None = None,
    ranges: Mapping[str, Iterable[int]] | None = None,
    targets: Iterable[str] | None = None,
    max_variants: int = 64,
) -> None:
    """Writes a bundle that runs `op` with no Triton and no compiler, on all sizes that the examples' variants take.

    Each example is a tuple of arguments, a dict of keywords, or a tuple that ends in such a dict. `ranges` names more
    to cover, as in `{"x.shape[1]": (1, 8192)}`. For several ops, pass a mapping from each to its examples.
    With no `targets`, it serves the GPUs that the examples are on, and the CPU unless the op needs a GPU.
    """
    if isinstance(op, Mapping) == (examples is not None):
        raise TypeError("export takes an op and examples=[...], or a mapping from ops to their examples")
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name the bundle's file")
    contents = build(op if isinstance(op, Mapping) else {op: examples or ()}, ranges, targets, max_variants)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        _native.Bundle.write(path, contents)
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error}") from None


def build(
    ops: Mapping[Op, Sequence[Any]],
    ranges: Mapping[str, Iterable[int]] | None = None,
    targets: Iterable[str] | None = None,
    max_variants: int = 64,
    *,
    backward: bool = True,
) -> bytes:
    _check_ops(ops, backward)
    calls, entries = by_overload(ops)
    spans = check_ranges(ranges or {})

    def build_for(targets: list[str]) -> bytes:
        for op, examples in calls.items() if backward else ():
            derive_backward(op, examples, targets[0])
        backwards = {op: op._backward for op in calls if backward and op._backward}
        given = {op: it for op, it in backwards.items() if not op._has_derived_backward()}
        try:
            return _build(calls, entries, spans, targets, max_variants, backwards)
        except Exception as error:
            if given == backwards:
                raise
            contents = _build(calls, entries, spans, targets, max_variants, given)
            warnings.warn(f"the bundle has no gradients, since a `backward` cannot be exported: {error}", stacklevel=4)
            return contents

    if targets is not None:
        return build_for(_targets.expand(targets))
    cpu, *gpus = _targets.serving(it for examples in calls.values() for example in examples for it in example.values())
    try:
        return build_for(_targets.expand([cpu, *gpus]))
    except Exception as error:
        # Many wrappers assert that their tensors are on a GPU.
        if not gpus:
            raise
        refusal = f"{type(error).__name__}: {error}"
    contents = build_for(_targets.expand(gpus))
    warnings.warn(f"the bundle serves only {', '.join(gpus)}, since the CPU's export fails: {refusal}", stacklevel=3)
    return contents


def _build(
    ops: Mapping[Op, Sequence[Any]],
    entries: dict[Op, Entry],
    spans: Ranges,
    targets: list[str],
    max_variants: int,
    backward: Mapping[Op, Op],
) -> bytes:
    groups = trace_groups(ops, targets, spans, max_variants, backward)
    collectors = [collector for group in groups for collector in group.collectors.values()]
    if unused := sorted(spans.keys() - {key for it in collectors for key in it.used_ranges}):
        names = sorted({name for collector in collectors for name in collector.names})
        raise ValueError(f"ranges names {unused[0]}, which no example has; there are {', '.join(names)}")

    compiler = Compiler()
    for collector in collectors:
        for variant in collector.variants:
            compiler.add(variant)
    compiler.run()
    for collector in collectors:
        failures = [compiler.failure(collector.op, variant) for variant in collector.variants]
        for variant, failure in zip(collector.variants, failures, strict=True):
            if failure and variant.is_needed:
                raise failure
        collector.variants = [it for it, failure in zip(collector.variants, failures, strict=True) if not failure]
    variants = [variant for collector in collectors for variant in collector.variants]
    compiler.add_aliased_builds(variants)

    objects: dict[str, bytes] = {}
    entries = with_backward_ops(entries, backward)
    used = sorted({kernel for it in variants for kernel in it.trace.kernels}) + compiler.add_gpu_copier(targets)
    manifest = {
        "abi": _native.ABI_VERSION,
        "made_by": {"oarlock": importlib.metadata.version("oarlock"), "triton": triton.__version__},
        "ops": [_op_json(op, groups, entries, backward.get(op)) for op in groups[0].collectors],
        "kernels": {kernel: _kernel_json(compiler, kernel, targets, objects) for kernel in used},
    }
    return _native.Bundle.pack(json.dumps(manifest, separators=(",", ":")), list(objects.items()))


def _check_ops(ops: Mapping[Op, Sequence[Any]], backward: bool) -> None:
    for op, examples in ops.items():
        if not isinstance(op, Op):
            raise TypeError(f"only an @oarlock.op can be exported, not {op!r}")
        if not isinstance(examples, list | tuple) or not examples:
            raise TypeError(f"{op.name} needs a list of examples, each the arguments of one call: [(x, weight), ...]")
    names = [op.name for op in dict.fromkeys([*ops, *(op._backward for op in ops if backward and op._backward)])]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"a bundle needs ops with different names, not {names}; set one with @oarlock.op(name=...)")


def _op_json(op: Op, groups: list[Group], entries: dict[Op, Entry], backward: Op | None) -> object:
    def example_json(value: Any) -> object:
        return (
            {"tensor": [value.dtype, value.shape]}
            if isinstance(value, Spec)
            else {"attribute": constant_to_json(value)}
        )

    # Targets whose traces agree share a plan.
    plans: dict[str, dict[str, Any]] = {}
    for group in groups:
        for variant in group.collectors[op].variants:
            plan = plan_of(variant.trace, [], group.collectors[op].results_vary(variant.trace))
            plans.setdefault(json.dumps(plan), plan)["targets"] += group.targets
    examples = [list(map(example_json, example)) for example in groups[0].collectors[op].examples]
    return {
        "signature": op._signature_json() | {"name": entries[op].name, "overload": entries[op].overload},
        "is_backward": entries[op].is_part,
        "backward": backward and entries[backward].name,
        "targets": {
            target: {"processors": group.processors, "shared_bytes": group.shared_bytes}
            for group in groups
            for target in group.targets
        },
        "variants": list(plans.values()),
        "examples": [example for index, example in enumerate(examples) if example not in examples[:index]],
    }


def _kernel_json(compiler: Compiler, kernel: str, targets: list[str], objects: dict[str, bytes]) -> object:
    def stored(contents: bytes) -> str:
        name = f"objects/{hashlib.sha256(contents).hexdigest()}"
        objects[name] = contents
        return name

    builds: dict[str, list[object]] = {}
    for target in targets:
        for assumes, code, info, ptx in compiler.builds(kernel, target):
            files = {"object": stored(code)} | ({"ptx": stored(ptx)} if ptx else {})
            builds.setdefault(target, []).append({"assumes": assumes._asdict(), "info": json.loads(info)} | files)
    return {"name": compiler.kernels[kernel].function.__name__, "targets": builds}
