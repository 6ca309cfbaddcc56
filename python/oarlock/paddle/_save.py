"""Saves a model with `paddle.jit.save`, then exports each op for the calls that the saved graphs make."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import paddle

from .._op import Op
from . import _graph, _package, _shim

Ranges = Mapping[str, tuple[int, int]]

# An operator's attribute in a graph's JSON, and the key that it starts with.
_ATTRIBUTE = re.compile(r'"((oarlock_\w*_[0-9a-f]{16}) [^"]*)"')


def save(
    layer: Any,
    path: str | os.PathLike[str],
    input_spec: Sequence[Any] | None = None,
    *,
    ranges: Ranges | None = None,
    targets: Sequence[str] = ("cpu",),
    max_variants: int = 64,
    **configs: Any,
) -> None:
    """Does what `paddle.jit.save` does, and adds `<path>_package.so` and `<path>_package/`, which run the model's ops.

    `ranges`, `targets` and `max_variants` are those of `oarlock.export`. The other arguments are Paddle's.
    """
    folder, prefix = os.path.split(os.fspath(path))
    if not prefix:
        raise ValueError(f"the path must end in the model's name, as in {os.path.join(folder, 'model')!r}")
    _shim.path()  # A missing compiler is reported before the long work.
    Path(folder).mkdir(parents=True, exist_ok=True)
    # Until every op is exported, a model that is already at `path` stays as it is.
    with tempfile.TemporaryDirectory(prefix=".oarlock-", dir=Path(folder)) as staging:
        paddle.jit.save(layer, os.path.join(staging, prefix), input_spec, **configs)
        graphs = {file: file.read_text("utf-8") for file in sorted(Path(staging).glob("*.json"))}
        found = dict(match for graph in graphs.values() for match in _ATTRIBUTE.findall(graph))
        packed = _export(found, ranges or {}, targets, max_variants)
        for file, graph in graphs.items():
            for key, op in packed.items():
                graph = graph.replace(key, op.key)
            file.write_text(graph, "utf-8")
        _package.write(path, list(packed.values()))
        for file in [file for file in Path(staging).rglob("*") if file.is_file()]:
            target = Path(folder, file.relative_to(staging))
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)


def _export(
    keys: dict[str, str], ranges: Ranges, targets: Sequence[str], max_variants: int
) -> dict[str, _package.Packed]:
    """`keys` has the key of each attribute. Each op gets a bundle of its own, since two may have one name."""
    from .. import _export

    _export.compile.expand_targets(targets)  # A wrong one is an error even if nothing is compiled.
    sites: dict[str, list[_graph.Site]] = {key: [] for key in keys.values()}
    for attribute, key in keys.items():
        if attribute in _graph.sites:
            sites[key].append(_graph.sites[attribute])
    traced = [calls[0].op for calls in sites.values() if calls and calls[0].op._function]
    for name in ranges:
        if not any(_concerns(name, op) for op in traced):
            raise ValueError(f"ranges: no op that is exported for this model has {name!r}")

    packed = {}
    for key, calls in sites.items():
        if not calls:
            packed[key] = _package.find_loaded(key)
            continue
        op = calls[0].op
        if op in traced:
            examples = [{p.name: value for p, value in zip(op._parameters, site.specs, strict=True)} for site in calls]
            own = {name: span for name, span in ranges.items() if _concerns(name, op)}
            bundle = _export.build({op: examples}, own, targets, max_variants)
        else:
            bundle = op._bundle
        packed[key] = _package.pack(op, bundle, {site.call.form for site in calls})
    return packed


def _concerns(range_name: str, op: Op) -> bool:
    owner, _, size = range_name.rpartition(":")
    return owner in ("", op.name) and re.split(r"[.\[]", size)[0] in (parameter.name for parameter in op._parameters)
