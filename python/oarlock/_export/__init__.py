"""`oarlock.export`: traces ops over examples and ranges, compiles them, and writes a bundle."""

import hashlib
import importlib.metadata
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import triton

from .. import _native
from .._op import Op
from .._signature import Spec, constant_to_json
from .._trace.plan import plan_of
from .compile import Compiler, expand_targets
from .variants import Collector, check_ranges


def export(
    op: Op | Mapping[Op, Sequence[Any]],
    path: str | os.PathLike[str],
    *,
    examples: Sequence[Any] | None = None,
    ranges: Mapping[str, Iterable[int]] | None = None,
    targets: Iterable[str] = ("cpu",),
    max_variants: int = 64,
) -> None:
    """Writes a bundle that runs `op` with no Triton and no compiler, on all sizes that the examples' variants take.

    Each example is a tuple of arguments, a dict of keywords, or a tuple that ends in such a dict. `ranges` names more
    to cover, as in `{"x.shape[1]": (1, 8192)}`. For several ops, pass a mapping from each to its examples.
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
    targets: Iterable[str] = ("cpu",),
    max_variants: int = 64,
    *,
    backward: bool = True,
) -> bytes:
    compiler = Compiler(expand_targets(targets))
    collectors = _collect(ops, check_ranges(ranges or {}), max_variants, backward)
    for collector in collectors.values():
        for variant in collector.variants:
            compiler.add(variant)
    compiler.run()
    for op, collector in collectors.items():
        failures = [compiler.failure(op, variant) for variant in collector.variants]
        for variant, failure in zip(collector.variants, failures, strict=True):
            if failure and variant.is_needed:
                raise failure
        collector.variants = [it for it, failure in zip(collector.variants, failures, strict=True) if not failure]
    variants = [variant for collector in collectors.values() for variant in collector.variants]
    compiler.add_aliased_builds(variants)

    objects: dict[str, bytes] = {}
    used = sorted({kernel for variant in variants for kernel in variant.trace.kernels}) + compiler.add_gpu_copier()
    manifest = {
        "abi": _native.ABI_VERSION,
        "made_by": {"oarlock": importlib.metadata.version("oarlock"), "triton": triton.__version__},
        "ops": [_op_json(collector, op not in ops, backward) for op, collector in collectors.items()],
        "kernels": {kernel: _kernel_json(compiler, kernel, objects) for kernel in used},
    }
    return _native.Bundle.pack(json.dumps(manifest, separators=(",", ":")), list(objects.items()))


def _collect(
    ops: Mapping[Op, Sequence[Any]], ranges: dict[str, tuple[int, int]], max_variants: int, backward: bool
) -> dict[Op, Collector]:
    collectors: dict[Op, Collector] = {}
    for op, examples in ops.items():
        if not isinstance(op, Op):
            raise TypeError(f"only an @oarlock.op can be exported, not {op!r}")
        if not isinstance(examples, list | tuple) or not examples:
            raise TypeError(f"{op.name} needs a list of examples, each the arguments of one call: [(x, weight), ...]")
        collectors[op] = Collector(op, ranges, max_variants)
        for example in examples:
            collectors[op].add_example(example)
    if unused := sorted(ranges.keys() - {key for it in collectors.values() for key in it.used_ranges}):
        names = sorted({name for collector in collectors.values() for name in collector.names})
        raise ValueError(f"ranges names {unused[0]}, which no example has; there are {', '.join(names)}")
    for op in ops:
        if backward and op._backward:
            collector = collectors.setdefault(op._backward, Collector(op._backward, {}, max_variants))
            collector.add_backward_of(collectors[op])
    names = [op.name for op in collectors]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"a bundle needs ops with different names, not {names}; set one with @oarlock.op(name=...)")
    return collectors


def _op_json(collector: Collector, is_backward: bool, with_backward: bool) -> object:
    def example_json(value: Any) -> object:
        return (
            {"tensor": [value.dtype, value.shape]}
            if isinstance(value, Spec)
            else {"attribute": constant_to_json(value)}
        )

    op = collector.op
    return {
        "signature": op._signature_json(),
        "is_backward": is_backward,
        "backward": op._backward.name if op._backward and with_backward and not is_backward else None,
        "variants": [plan_of(it.trace, collector.results_vary(it.trace)) for it in collector.variants],
        "examples": [list(map(example_json, example)) for example in collector.examples],
    }


def _kernel_json(compiler: Compiler, kernel: str, objects: dict[str, bytes]) -> object:
    targets: dict[str, list[object]] = {}
    for target in compiler.targets:
        for assumes, code, info in compiler.builds(kernel, target):
            name = f"objects/{hashlib.sha256(code).hexdigest()}"
            objects[name] = code
            targets.setdefault(target, []).append(
                {"assumes": assumes._asdict(), "object": name, "info": json.loads(info)}
            )
    return {"name": compiler.kernels[kernel].function.__name__, "targets": targets}
