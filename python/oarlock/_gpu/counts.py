"""Counts the arithmetic of a GPU kernel's dots for profiles, with the CPU compiler's own pass."""

import json
from typing import Any

from triton._C.libtriton import ir

from .. import CompileError, _native
from .._backend import stages
from .._kernel import descriptor_rank, descriptor_words

_TENSOR_MAP_WORDS = 16


def flops(path: str, backend: Any, passed: list[str], has_tensor_maps: bool) -> object:
    """`path` is a file of TTIR. The result is `Flops` in crates/runtime, or None if there is no formula."""
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    module = ir.parse_mlir_module(path, context)
    module.context = context
    if "tt.dot" not in module.str_nodebug():
        return None
    try:
        formula, elems = json.loads(_native.count_flops(stages.generic_form(stages.simplify(module))))
    except (CompileError, RuntimeError):  # It uses something that only a GPU has.
        return None
    words = _words(passed, has_tensor_maps)
    if not formula or len(words) != len(elems):
        return None
    return {"formula": formula, "params": list(zip(words, elems, strict=True))}


def _words(passed: list[str], has_tensor_maps: bool) -> list[int]:
    """For each parameter that the kernel has on a CPU, the word of a launch on the GPU that holds its value."""
    words: list[int] = []
    start = 0
    for kind in passed:
        count, sizes = len(descriptor_words(kind)) or 1, 2 * descriptor_rank(kind)
        if sizes and has_tensor_maps:
            # The shape and strides follow the map. On a CPU they come twice, around flags that no bound reads.
            after_map = range(start + _TENSOR_MAP_WORDS, start + _TENSOR_MAP_WORDS + sizes)
            words += [start, *after_map, *[start] * (count - 1 - 2 * sizes), *after_map]
            start = after_map.stop
        else:
            words += range(start, start + count)
            start += count
    return words
