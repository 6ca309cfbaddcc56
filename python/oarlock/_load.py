"""Opens bundles. Nothing here imports Triton."""

import json
import os
from pathlib import Path

from . import _native
from ._op import Op
from ._overloads import Interface, as_template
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
        if backward := described[name]["backward"]:
            op.backward(make(backward))
        return op

    found = bundle.find(name)
    if not (own := described[found]["signature"].get("overload")) or own["interface"]["name"] != found:
        return make(found)
    op = Op(found, (), None, Interface.from_json(own["interface"]))
    op._path, op._bundle = Path(path).absolute(), contents
    for stored_name, entry in described.items():
        if (overload := entry["signature"].get("overload")) and overload["interface"]["name"] == found:
            made = op._overloads[as_template(overload["template"])] = make(stored_name)
            made._template = as_template(overload["template"])
    return op
