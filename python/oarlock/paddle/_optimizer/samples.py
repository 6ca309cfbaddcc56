"""The inputs that a model is checked on: the user's, or generated ones."""

import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from .files import ModelError
from .graph import Graph, Value
from .sizes import RESHAPES

Sample = dict[str, Any]
Inputs = Mapping[str, Any] | str | os.PathLike[str]
# A dynamic first axis, and any other dynamic one. The second pair shows what a batch of one would hide.
_DYNAMIC_SIZES = (1, 64), (2, 32)


def inputs_of(graph: Graph) -> dict[str, Value]:
    return {node.attrs["name"]: node.result for node in graph.body.nodes if node.name in ("data", "feed")}


def describe(sample: Sample) -> str:
    named = [f"{name} {list(values.shape)}" for name, values in sample.items()]
    return ", ".join(named if len(named) <= 6 else [*named[:4], f"and {len(named) - 4} more"]) or "no input"


def _table_rows(value: Value) -> int | None:
    """Of the smallest embedding that it indexes."""
    rows = []
    for user in value.users:
        if user.name == "embedding" and user.inputs[0] is value:
            rows.append(user.inputs[1].shape[0])
        elif user.name in (*RESHAPES, "cast", "slice", "assign") and user.inputs[0] is value:
            rows.append(_table_rows(user.result))
    return min((count for count in rows if count and count > 0), default=None)


def generate(graph: Graph) -> list[Sample]:
    rng, samples = np.random.default_rng(0), []
    inputs = inputs_of(graph)
    for first, other in _DYNAMIC_SIZES[: 1 + any(-1 in value.shape for value in inputs.values())]:
        sample = {}
        for name, value in inputs.items():
            shape = [size if size >= 0 else other if axis else first for axis, size in enumerate(value.shape)]
            if value.dtype in (None, "bfloat16"):
                raise ModelError(f"the input {name} is of a type that cannot be generated; pass --no-check")
            if rows := _table_rows(value):
                values: Any = rng.integers(0, rows, shape)
            elif "float" in str(value.dtype):
                values = rng.standard_normal(shape)
            else:  # A mask, a length or a position: mostly ones, and one at the start of each row.
                values = (rng.random(shape) < 0.8) | (np.indices(shape)[-1] == 0 if shape else True)
            sample[name] = np.asarray(values, value.dtype)
        samples.append(sample)
    return samples


def given(graph: Graph, inputs: Inputs) -> Sample:
    wanted = inputs_of(graph)
    if not isinstance(inputs, Mapping):
        path = os.fspath(inputs)
        try:
            with open(path, "rb") as file:
                if not zipfile.is_zipfile(file):
                    raise ValueError("it is not an archive")
            with np.load(path) as archive:
                inputs = dict(archive)
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise ModelError(f"cannot read {path}, which must be from numpy.savez: {error}") from None
    if inputs.keys() == {f"arr_{index}" for index in range(len(wanted))} != wanted.keys():
        inputs = {name: inputs[f"arr_{index}"] for index, name in enumerate(wanted)}
    if inputs.keys() != wanted.keys():
        raise ModelError(
            f"the model's inputs are {', '.join(wanted)}, and those given are {', '.join(inputs) or 'none'}"
        )
    sample = {}
    for name, value in wanted.items():
        values = np.asarray(inputs[name])
        fits = values.ndim == value.rank and all(
            it in (-1, size) for it, size in zip(value.shape, values.shape, strict=True)
        )
        if not fits or not np.can_cast(values.dtype, value.dtype or "V", "same_kind"):
            raise ModelError(f"the input {name} is {value.dtype}{value.shape}, not {values.dtype}{list(values.shape)}")
        sample[name] = np.asarray(values, value.dtype, order="C")
    return sample
