"""Rewrites a saved model's graph by what it computes, checks the result, and writes it with its package."""

import contextlib
import glob
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ... import _native, _targets
from .. import _files, _package, _save, _shim
from . import files, linear, operators, passes, repairs, samples, sizes
from .check import Check, CheckError, Model
from .files import ModelError
from .graph import CUSTOM, Graph
from .report import Report
from .simplify import simplify

__all__ = ["CheckError", "ModelError", "Report", "optimize_saved"]

TOLERANCE = 1e-3
_UNKNOWN_FORM = LookupError, TypeError, AttributeError, ZeroDivisionError
_SUFFIXES = ".json", ".pdiparams", ".pdmodel"


def _without_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in _SUFFIXES else path


def find_model(path: str | os.PathLike[str]) -> Path:
    """The path that the model was saved as, from that, one of its files, or its folder."""
    prefix = Path(path).expanduser()
    if prefix.is_dir() and not Path(f"{prefix}.json").is_file():
        names = sorted({it.stem for it in prefix.iterdir() if it.suffix in (".pdiparams", ".pdmodel")})
        if len(names) != 1:
            found = f"several models; name one of {', '.join(names)}" if names else "no saved Paddle model"
            raise ModelError(f"{prefix} holds {found}")
        prefix /= names[0]
    elif not Path(f"{prefix}.json").is_file():
        prefix = _without_suffix(prefix)
    if Path(f"{prefix}.json").is_file():
        return prefix
    if Path(f"{prefix}.pdmodel").is_file():
        raise ModelError(f"{prefix}.pdmodel is in the format of Paddle 2; export the model again with Paddle 3")
    if prefix.suffix == ".pdparams" or Path(f"{prefix}.pdparams").is_file():
        raise ModelError(f"{prefix} has weights but no graph; export the model with paddle.jit.save")
    raise ModelError(f"there is no saved model at {prefix}: {prefix}.json is missing")


def _destination(path: str | os.PathLike[str], source: Path) -> Path:
    prefix = Path(path).expanduser()
    is_folder = os.fspath(path).endswith(os.sep) or (prefix.is_dir() and not Path(f"{prefix}.json").exists())
    prefix = prefix / source.name if is_folder else _without_suffix(prefix)
    if Path(prefix.parent.resolve(), prefix.name) == Path(source.parent.resolve(), source.name) or any(
        Path(f"{source}{it}").resolve() == Path(prefix.parent.resolve(), f"{prefix.name}{it}") for it in _SUFFIXES
    ):
        raise ModelError(f"{prefix} is the model itself, which is never changed; name another path")
    return prefix


def read_model(source: Path) -> Graph:
    graph = files.read_graph(Path(f"{source}.json"))
    files.read_weights(graph, Path(f"{source}.pdiparams"))
    if not any(node.name == "fetch" for node in graph.body.nodes):
        raise ModelError(f"{source}.json has no outputs; save the model with paddle.jit.save")
    return graph


def _earlier_ops(graph: Graph, source: Path) -> list[_package.Packed]:
    """Those that the model has already."""
    calls = (node.attrs.get("call", "") for node in graph.nodes() if node.name.startswith(f"{CUSTOM}oarlock_"))
    packed = []
    for key in sorted({found[0] for call in calls if (found := re.match(r"oarlock_\w+", call))}):
        if not (op := _package.find_saved(source, key)):
            raise ModelError(f"the model calls {key}, which is missing from {source}_package")
        packed.append(op)
    return packed


def _write_rounded(source: Path, prefix: Path) -> None:
    graph = read_model(source)
    simplify(graph)
    linear.round_weights(graph)
    files.write_model(graph, prefix)
    if _package.has_package(source):
        _package.write(prefix, _earlier_ops(graph, source))


def build(
    source: Path,
    new: Path,
    *,
    targets: Sequence[str] | None = None,
    quantize: bool | str | None = False,
    inputs: samples.Inputs | None = None,
    check: bool = True,
    tolerance: float = TOLERANCE,
    progress: Callable[[str], None] = lambda _: None,
) -> tuple[Report, list[_package.Packed]]:
    """Writes the new model's two files at `new`, which is in a folder that nothing reads yet."""
    if quantize not in (False, True, None, "int8"):
        raise ValueError(f"quantize must be True, False or 'int8' for a saved model, not {quantize!r}")
    if not tolerance >= 0:
        raise ValueError(f"the tolerance must be 0 or more, not {tolerance}")
    targets = _targets.expand(["cpu"] if targets is None else targets)
    has_gpu = any(_targets.kind_of(target) != "cpu" for target in targets)
    has_cpu = any(_targets.kind_of(target) == "cpu" for target in targets)
    # The check runs here.
    targets = sorted({*targets, f"cpu:{_native.selected_level()}"} if check else targets)
    _shim.path()  # A missing compiler is reported before the long work.
    progress("Reading the model")
    graph, report = read_model(source), Report()
    earlier = _earlier_ops(graph, source)
    tried = [] if not check else samples.generate(graph) if inputs is None else [samples.given(graph, inputs)]
    progress("Rewriting the graph")
    try:
        passes.rewrite(graph, report, has_gpu=has_gpu, quantize=bool(quantize))
        if has_cpu:
            repairs.repair(graph, report)
    except _UNKNOWN_FORM as error:
        raise ModelError(
            f"{source}.json is damaged, or has an operation in a form that is not known: {error!r}"
        ) from error
    ops = earlier + operators.compile_ops(graph, targets, has_gpu, progress)
    progress("Writing the weights")
    with tempfile.TemporaryDirectory(dir=new.parent) as folder:
        work = Path(folder)
        files.write_model(graph, work / "new")
        if check:
            _package.write(work / "new", ops)
            if rounded := work / "rounded" if quantize else None:
                _write_rounded(source, rounded)
            Check(source, Model.at(work / "new", onednn=has_cpu), rounded, tried, tolerance, work, progress).run(report)
        for suffix in ".json", ".pdiparams":
            (work / f"new{suffix}").replace(f"{new}{suffix}")
    if has_gpu:
        report.notes.append("The code for GPUs was compiled, and has not been run.")
    if not has_cpu:
        report.notes.append("No CPU is a target, so the new model was checked without oneDNN, and not reworded for it.")
    if others := sorted(it.name for it in source.parent.glob(f"{glob.escape(source.name)}.*.json")):
        report.notes.append(f"Only the model's `forward` is written, and not {', '.join(others)}.")
    return report, ops


def repair_saved(path: Path) -> None:
    """Makes a graph right in the default predictor. It stays one of Paddle's own operations, and can be trained."""
    graph, report = files.read_graph(path), Report()
    # An operation in a form that is not known leaves the later sizes as the file has them, and must not stop a save.
    with contextlib.suppress(*_UNKNOWN_FORM):
        sizes.infer(graph)
    repairs.repair(graph, report)
    if report.rewordings:
        files.write_graph(graph, path)


def _write(source: Path, destination: Path, options: dict[str, Any]) -> Report:
    with _files.update(destination) as update:
        report, ops = build(source, update.new / destination.name, **options)
        _save.commit_model(update, destination.name, ops)
    return report


def optimize_saved(path: str | os.PathLike[str], output: str | os.PathLike[str], **options: Any) -> Report:
    """Takes the options of `build`."""
    source = find_model(path)
    destination = _destination(output, source)
    report = _write(source, destination, options)
    report.notes.append(f"Wrote {destination}. Load {destination}_package.so before the model.")
    return report


def optimize_in_place(path: str, **options: Any) -> Report:
    """For a model that was saved only to be run at once."""
    return _write(Path(path), Path(path), options)
