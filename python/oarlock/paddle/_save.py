"""Saves a model with `paddle.jit.save`, then exports each op for the calls that the saved graphs make."""

import contextlib
import os
import re
import tempfile
import traceback
import warnings
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

import paddle

from .. import _targets
from .._op import Op
from . import _files, _graph, _package, _shim

if TYPE_CHECKING:
    from ._optimizer import Report

Ranges = Mapping[str, tuple[int, int]]

# An operator's attribute in a graph's JSON, and the key that it starts with.
_ATTRIBUTE = re.compile(r'"((oarlock_\w*_[0-9a-f]{16}) [^"]*)"')
_MAX_VARIANTS = 64
_is_staging = ContextVar("is_staging", default=False)


def save(
    layer: Any,
    path: str | os.PathLike[str],
    input_spec: Sequence[Any] | None = None,
    *,
    ranges: Ranges | None = None,
    targets: Sequence[str] | None = None,
    max_variants: int = _MAX_VARIANTS,
    optimize: bool = False,
    quantize: bool = False,
    **configs: Any,
) -> "Report | None":
    """Does what `paddle.jit.save` does, and adds `<path>_package.so` and `<path>_package/`, which run the model's ops.

    `ranges`, `targets` and `max_variants` are those of `oarlock.export`. With `optimize` or `quantize`, the model
    goes through `oarlock.paddle.optimize`, whose report is returned. The other arguments are Paddle's.
    """
    from . import _optimizer

    folder, prefix = os.path.split(os.fspath(path))
    if not prefix:
        raise ValueError(f"the path must end in the model's name, as in {os.path.join(folder, 'model')!r}")
    _shim.path()  # A missing compiler is reported before the long work.
    targets = default_targets(layer) if targets is None else targets
    if optimize or quantize:
        with tempfile.TemporaryDirectory() as plain:
            save(
                layer,
                Path(plain, prefix),
                input_spec,
                ranges=ranges,
                targets=targets,
                max_variants=max_variants,
                **configs,
            )
            return _optimizer.optimize_saved(Path(plain, prefix), path, targets=targets, quantize=quantize)
    with _files.update(path) as update:
        token = _is_staging.set(True)
        try:
            paddle.jit.save(layer, str(update.new / prefix), input_spec, **configs)
        finally:
            _is_staging.reset(token)
        ops = _export_graphs(update, ranges or {}, targets, max_variants)
        if any(_targets.kind_of(target) == "cpu" for target in _targets.expand(targets)):
            for graph in update.new.glob("*.json"):
                _optimizer.repair_saved(graph)
        commit_model(update, prefix, ops)
    return None


def commit_model(update: _files.Update, prefix: str, ops: list[_package.Packed]) -> None:
    """Puts the staged model, and a package of these ops, in the place of any that was there."""
    written, model = update.staged(), update.folder / prefix
    # Paddle would load the parameters of a function that the model no longer has over the new ones.
    left_over = [name for name in _package.paddle_files(model) if name not in written and _is_part(name, model)]
    _commit(update, model, ops, written, left_over)


def _is_part(name: Path, model: Path) -> bool:
    """Whether this is a file of one of the model's other functions, and not of a model named like one."""
    if not re.fullmatch(rf"{re.escape(model.name)}\.\w+\.(json|pdiparams)", str(name)):
        return False
    return not _package.has_package(model.with_name(name.stem))


def _commit(
    update: _files.Update, model: Path, ops: list[_package.Packed], written: list[Path] | None, left_over: list[Path]
) -> None:
    staged = update.staged()
    # Graphs that stay keep their ops.
    for graph in update.folder.glob("*.json"):
        name = Path(graph.name)
        if (name.stem == model.name or _is_part(name, model)) and name not in staged + left_over:
            keys = {key for _, key in _ATTRIBUTE.findall(graph.read_text("utf-8", "replace"))}
            ops += filter(None, (_package.find_saved(model, key) for key in sorted(keys)))
    _package.write(update.new / model.name, ops, written)

    # Paddle finds a model's other functions by listing its folder, so their files cannot appear or vanish with the
    # switch. They go before it and come after it, and parameters are never there without their graph.
    added = [name for name in staged if _is_part(name, model) and not (update.folder / name).exists()]
    for name in sorted(left_over, reverse=True):
        (update.folder / name).unlink(missing_ok=True)
    switched = [name for name in update.staged() if name not in added]
    update.commit(sorted(switched, key=lambda name: (name.suffix != ".json", len(name.name))))
    for name in added:
        (update.new / name).replace(update.folder / name)
    _package.remove_others(model, ops)


def _export_graphs(
    update: _files.Update, ranges: Ranges, targets: Sequence[str], max_variants: int
) -> list[_package.Packed]:
    """Exports the ops that the staged graphs call, and has the graphs call those."""
    graphs = {file: file.read_text("utf-8") for file in sorted(update.new.glob("*.json"))}
    found = dict(match for graph in graphs.values() for match in _ATTRIBUTE.findall(graph))
    packed = _export(found, ranges, targets, max_variants)
    for file, graph in graphs.items():
        for key, op in packed.items():
            graph = graph.replace(key, op.key)
        file.write_text(graph, "utf-8")
    return list(packed.values())


def _export(
    keys: dict[str, str], ranges: Ranges, targets: Sequence[str], max_variants: int
) -> dict[str, _package.Packed]:
    """`keys` has the key of each attribute. Each op gets a bundle of its own, since two may have one name."""
    _targets.expand(targets)  # A wrong one is an error even if nothing is compiled.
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
            own = {name: span for name, span in ranges.items() if _concerns(name, op)}
            bundle = _build(op, calls, own, targets, max_variants)
        else:
            bundle = op._bundle
        packed[key] = _package.pack(op, bundle, {site.call.form for site in calls})
    return packed


def _build(op: Op, calls: list[_graph.Site], ranges: Ranges, targets: Sequence[str], max_variants: int) -> bytes:
    from .. import _export

    def build(all_specs: list[tuple[Any, ...]], most: int) -> bytes:
        examples = [{p.name: value for p, value in zip(op._parameters, specs, strict=True)} for specs in all_specs]
        return _export.build({op: examples}, ranges, targets, most)

    own, in_half = [site.specs for site in calls], [site.call.half_specs for site in calls if site.call.half_specs]
    if in_half and any(target.startswith(("cuda", "hip")) for target in targets):
        # The GPU predictor may ask for float16. An op that does not compile for it runs as it was built.
        with contextlib.suppress(Exception):
            return build(own + in_half, 2 * max_variants)
    return build(own, max_variants)


def _concerns(range_name: str, op: Op) -> bool:
    owner, _, size = range_name.rpartition(":")
    return owner in ("", op.name) and re.split(r"[.\[]", size)[0] in (parameter.name for parameter in op._parameters)


_stock_serialize = paddle.base.core.serialize_pir_program


def _serialize(program: Any, path: str, *options: Any, **named: Any) -> None:
    """Every other way of saving a graph ends here. One that calls our ops gets a package too."""
    if _is_staging.get() or "custom_op.oarlock_" not in str(program):
        return _stock_serialize(program, path, *options, **named)  # type: ignore[no-any-return]
    model = Path(_path_given_to_jit_save() or os.path.splitext(path)[0]).absolute()
    with _files.update(model) as update:
        graph = update.new / "graph.json"
        _stock_serialize(program, str(graph), *options, **named)
        try:
            ops = _export_graphs(update, {}, default_targets(), _MAX_VARIANTS)
        except Exception as error:
            graph.replace(path)
            message = (
                f"{path} will load only in this process, since its Oarlock ops cannot be exported as they are. "
                f"Save it with oarlock.paddle.save, which takes `ranges` and `max_variants`. The cause: {error}"
            )
            return warnings.warn(message, RuntimeWarning, stacklevel=2)
        graph.replace(graph.with_name(os.path.basename(path)))
        _commit(update, model, ops, None, [])
    # Callers load what they have saved, and know nothing of packages.
    paddle.base.core.load_op_meta_info_and_register_op(f"{model}_package.so")


def _path_given_to_jit_save() -> str | None:
    """A model with several functions has a graph for each, and one package."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "save" and frame.f_globals is vars(paddle.jit.api):
            return os.fspath(frame.f_locals["path"])  # type: ignore[no-any-return]
    return None


def default_targets(layer: Any = None) -> list[str]:
    """The CPU, Paddle's current device, and those that the layer's parameters are on."""
    parameters = layer.parameters() if isinstance(layer, paddle.nn.Layer) else []
    with paddle.base.dygraph.guard():
        return _targets.serving([paddle.empty([1]), *parameters])


paddle.base.core.serialize_pir_program = _serialize
