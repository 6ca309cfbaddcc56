"""Our binaries: compiled once for each recipe, and kept in Triton's cache folder under a key of their own.

A binary is a line of JSON, then the object code. It carries its recipe, so that the build for aliased arguments
can be made when a launch first needs it.
"""

import json
from typing import NamedTuple

from .. import _native
from . import cache
from .version import build_id


class Recipe(NamedTuple):
    """All that the compiler sees. Configs that differ only in GPU options have the same recipe."""

    ttir: str
    level: str
    contract: bool
    assume_disjoint: bool = True


def build(recipe: Recipe) -> bytes:
    entry = cache.Entry("kernel.bin", build_id(), *recipe)
    binary = entry.read()
    if binary is None:
        code, info = _native.compile(
            recipe.ttir, level=recipe.level, assume_disjoint=recipe.assume_disjoint, contract=recipe.contract
        )
        binary = json.dumps([recipe, info]).encode() + b"\n" + code
        entry.write(binary)
    return binary


def load(binary: bytes) -> _native.Kernel:
    recipe, code, info = _unpack(binary)
    return _native.Kernel(code, info, lambda: _unpack(build(recipe._replace(assume_disjoint=False)))[1:])


def _unpack(binary: bytes) -> tuple[Recipe, bytes, str]:
    header, _, code = binary.partition(b"\n")
    recipe, info = json.loads(header)
    return Recipe(*recipe), code, info
