"""Opens bundles. Nothing here imports Triton."""

import json
import os
from pathlib import Path

from . import _native
from ._op import Op
from ._signature import Parameter


def load(path: str | os.PathLike[str], name: str | None = None) -> Op:
    """Returns the bundle's op of that name, or its only one. A bundle is native code: trust it as a library."""
    return from_contents(Path(path).read_bytes(), path, name)


def from_contents(contents: bytes, path: str | os.PathLike[str], name: str | None) -> Op:
    """The file is not read. Its path says where tuning results go."""
    bundle = _native.Bundle(contents, path)
    described = {entry["signature"]["name"]: entry for entry in json.loads(bundle.describe())["ops"]}

    def make(name: str) -> Op:
        op = Op(name, tuple(map(Parameter.from_json, described[name]["signature"]["parameters"])), None)
        op._native, op._path, op._bundle = _native.Op.loaded(bundle, name), Path(path).absolute(), contents
        return op

    op = make(bundle.find(name))
    if backward := described[op.name]["backward"]:
        op.backward(make(backward))
    return op
