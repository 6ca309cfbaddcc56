"""Our binaries: compiled once for each input, and kept in Triton's cache folder under a key of their own.

A binary is a line of JSON, then the object code. It carries that input, so that the builds for aliased arguments
and for checking can be made when a launch first needs them.
"""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

from .. import _native
from . import cache
from .version import build_id


class CompileInput(NamedTuple):
    """All that the compiler sees. Configs that differ only in GPU options have the same one."""

    ttir: str
    level: str
    contract: bool
    assume_disjoint: bool = True
    watch: str = "nothing"


# Told of each build that is made for a launch, other than a kernel's usual one.
on_variant: Callable[[CompileInput], None] | None = None


def build(inputs: CompileInput) -> bytes:
    entry = cache.Entry("kernel.bin", build_id(), *inputs)
    binary = entry.read()
    if binary is None:
        name = re.search(r'sym_name = "([^"]*)"', inputs.ttir)
        with _native.Span("compile", f"{name[1] if name else 'a kernel'} for {inputs.level}"):
            code, info = _native.compile(
                inputs.ttir,
                level=inputs.level,
                assume_disjoint=inputs.assume_disjoint,
                contract=inputs.contract,
                watch=inputs.watch,
            )
        binary = json.dumps([inputs, info]).encode() + b"\n" + code
        entry.write(binary)
    return binary


def load(binary: bytes) -> _native.Kernel:
    inputs, code, info = unpack(binary)

    def build_variant(assume_disjoint: bool, watch: str) -> tuple[bytes, str]:
        variant = inputs._replace(assume_disjoint=assume_disjoint, watch=watch)
        if on_variant:
            on_variant(variant)
        return unpack(build(variant))[1:]

    return _native.Kernel(code, info, build_variant)


def unpack(binary: bytes) -> tuple[CompileInput, bytes, str]:
    header, _, code = binary.partition(b"\n")
    inputs, info = json.loads(header)
    return CompileInput(*inputs), code, info
