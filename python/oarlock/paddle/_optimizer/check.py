"""Compares a new model in the default predictor with the old one without oneDNN, and finds where they first differ."""

import json
import math
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ... import get_num_threads
from . import files
from .files import ModelError
from .graph import Value
from .report import Report
from .samples import Sample, describe


class CheckError(ModelError):
    """The new model does not give the old one's results."""


class Model(NamedTuple):
    graph: Path
    weights: Path
    package: Path | None
    onednn: bool

    @classmethod
    def at(cls, prefix: Path, *, onednn: bool) -> "Model":
        package = Path(f"{prefix}_package.so").absolute()
        return cls(Path(f"{prefix}.json"), Path(f"{prefix}.pdiparams"), package if package.exists() else None, onednn)


class Answer(NamedTuple):
    results: list[Any]  # For each sample: its outputs, or the text of an error.
    seconds: float | None


def _cause(text: str) -> str:
    """Paddle's errors begin with a stack."""
    text = text.rpartition("Error Message Summary:")[2].strip("-\n ")
    return re.sub(r"\s+", " ", text)[-600:]


def predict(models: Sequence[Model], samples: list[Sample], work: Path, *, is_timed: bool = False) -> list[Answer]:
    paths = [work / f"answer{index}" for index in range(len(models))]
    (work / "none.pdiparams").touch()
    jobs = [
        {
            "graph": str(model.graph),
            "weights": str(model.weights if model.weights.exists() else work / "none.pdiparams"),
            "package": model.package and str(model.package),
            "onednn": model.onednn,
            "samples": samples,
            "is_timed": is_timed,
            "answer": str(path),
        }
        for model, path in zip(models, paths, strict=True)
    ]
    (work / "jobs").write_bytes(pickle.dumps(jobs))
    # As a script, its folder would come first on the path, and hide modules that are named like these.
    script = "import runpy, sys; del sys.path[0]; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    command: list[str | Path] = [sys.executable, "-c", script, Path(__file__).with_name("predict.py"), work / "jobs"]
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OARLOCK_NUM_THREADS"], str(get_num_threads()))
    ended = subprocess.run(command, env=os.environ | threads, capture_output=True, text=True, errors="replace")
    answers: list[Answer] = []
    for index, path in enumerate(paths):
        if not path.exists():
            crash = f"Paddle's process ended with status {ended.returncode}: {_cause(ended.stderr)}"
            rest = predict(models[index + 1 :], samples, work, is_timed=is_timed) if models[index + 1 :] else []
            return [*answers, Answer([crash] * len(samples), None), *rest]
        answers.append(Answer(*pickle.loads(path.read_bytes())))
        path.unlink()
    return answers


def difference(got: Any, want: list[Any]) -> float:
    """The largest in any output, over that output's largest value. For integers, the share that differ."""
    if isinstance(got, str) or [(it.shape, it.dtype) for it in got] != [(it.shape, it.dtype) for it in want]:
        return math.inf
    worst = 0.0
    for ours, theirs in zip(got, want, strict=True):
        if theirs.dtype.kind not in "fc":
            worst = max(worst, np.count_nonzero(ours != theirs) / max(theirs.size, 1))
            continue
        # The lowest float stands for minus infinity in masks, and must not make every other error look small.
        is_ordinary = np.abs(theirs) < min(1e30, float(np.finfo(theirs.dtype).max))
        if not np.allclose(ours[~is_ordinary], theirs[~is_ordinary], rtol=1e-3, equal_nan=True):
            return math.inf
        ours, theirs = ours[is_ordinary], theirs[is_ordinary]
        error = np.nan_to_num(np.abs(ours - theirs), nan=math.inf, posinf=math.inf).max(initial=0)
        worst = max(worst, float(error) / max(float(np.abs(theirs).max(initial=0)), 1e-30))
    return worst


def _worst(answer: Answer, wanted: Answer) -> float:
    pairs = zip(answer.results, wanted.results, strict=True)
    return max(difference(got, want) for got, want in pairs if isinstance(want, list))


def _tells_anything(outputs: Any) -> bool:
    return isinstance(outputs, list) and any(np.isfinite(it).any() for it in outputs)


class Check(NamedTuple):
    old: Path
    new: Model
    rounded: Path | None  # The old model with its weights rounded as the new one's are.
    samples: list[Sample]
    tolerance: float
    work: Path
    progress: Callable[[str], None]

    def run(self, report: Report) -> None:
        self.progress("Running the old model and the new one")
        reference, new = Model.at(self.rounded or self.old, onednn=False), self.new
        models = [
            Model.at(self.old, onednn=False),
            new,
            *[reference] * bool(self.rounded),
            Model.at(self.old, onednn=True),
        ]
        plain, after, *rounded, before = predict(models, self.samples, self.work, is_timed=True)
        wanted = rounded[0] if rounded else plain
        usable = [index for index, outputs in enumerate(wanted.results) if _tells_anything(outputs)]
        if not usable or not isinstance(plain.results[usable[0]], list):
            found = wanted.results[0]
            cause = f"fails: {_cause(found)}" if isinstance(found, str) else "gives no finite number"
            raise ModelError(
                f"the old model cannot be checked, since on {describe(self.samples[0])} it {cause}\n"
                "Give inputs that it takes with --inputs, or pass --no-check if it does not run on this CPU."
            )
        for index in usable:
            got = after.results[index]
            if not (error := difference(got, wanted.results[index])) <= self.tolerance:
                how = (
                    f"fails: {_cause(got)}" if isinstance(got, str) else f"differs by {error:.1e} of the largest output"
                )
                where = self._first_difference(reference, new, self.samples[index])
                raise CheckError(
                    f"on {describe(self.samples[index])}, the new model {how}\n{where}; nothing was written."
                )
        report.error, report.error_before = _worst(after, wanted), _worst(before, plain)
        report.error_of_rounding = _worst(wanted, plain) if rounded else None
        report.seconds, report.seconds_before = after.seconds, before.seconds
        report.seconds_without_onednn = plain.seconds
        report.inputs, report.threads = describe(self.samples[usable[0]]), get_num_threads()

    def _first_difference(self, old: Model, new: Model, sample: Sample) -> str:
        """Bisects, by ending both graphs early. Making every tensor an output would change how Paddle runs them."""
        graphs = [files.read_graph(model.graph) for model in (old, new)]
        before, after = ({it.number: it for node in graph.body.nodes for it in node.results} for graph in graphs)
        # A value that replaces another takes its number, and new ones start after the old graph's last.
        shared = [number for number, it in after.items() if number in before and _is_computed(it) and it.users]
        low, high = 0, len(shared)
        while low < high:
            self.progress("Looking for the first operation that differs")
            middle = (low + high) // 2
            ends = _live([after[number] for number in shared[: middle + 1]])
            cuts = [self._cut(model, [values[it] for it in ends], name) for model, values, name in
                    ((old, before, "old"), (new, after, "new"))]  # fmt: skip
            [want], [got] = (answer.results for answer in predict(cuts, [sample], self.work))
            agrees = isinstance(want, str) or difference(got, want) <= self.tolerance
            low, high = (middle + 1, high) if agrees else (low, middle)
        if low == len(shared):
            return "No one operation differs"
        was, now = before[shared[low]], after[shared[low]]
        assert was.node and now.node
        ours = re.fullmatch(r"custom_op\.oarlock_(\w+)_[0-9a-f]{16}_\w+", now.node.name)
        place = f" in {was.node.layer}" * bool(was.node.layer)
        fate = (
            f"now the end of Oarlock's {ours[1]}"
            if ours and now.node.name != was.node.name
            else "which is Paddle's own"
        )
        return f"The first operation that differs is {was.node.name}{place}, of {was.dtype}{was.shape}, {fate}"

    def _cut(self, model: Model, ends: list[Value], name: str) -> Model:
        saved = json.loads(model.graph.read_bytes())
        block = saved["program"]["regions"][0]["blocks"][0]
        fetch = next(it for it in block["ops"] if it["#"] == "1.fetch")
        block["ops"] = [it for it in block["ops"] if it["#"] != "1.fetch"]
        for index, value in enumerate(ends):
            attrs = [{"N": "name", "AT": {"#": "0.a_str", "D": f"end_{index}"}}]
            attrs.append({"N": "col", "AT": {"#": "0.a_i32", "D": index}})
            result = {"%": 2**30 + index, "TT": value.saved_type}
            block["ops"].append(fetch | {"A": attrs, "I": [{"%": value.number}], "O": [result]})
        path = self.work / f"{name}_cut.json"
        path.write_text(json.dumps(saved), "utf-8")
        return model._replace(graph=path)


def _is_computed(value: Value) -> bool:
    return bool(value.dtype and value.node and value.node.inputs and value.node.name != "fetch")


def _live(values: list[Value]) -> list[int | None]:
    """Those of the values so far that are read after the last is made."""
    last = values[-1].node
    assert last
    return [it.number for it in values if any(user.position > last.position for user in it.users)]
