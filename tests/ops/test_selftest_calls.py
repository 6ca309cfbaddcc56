"""`oarlock selftest` can vouch only for the kernels that its calls reach."""

import importlib
import pkgutil
import re

import ml_dtypes
import numpy as np
from oarlock import ops
from selftest_traces import traced
from triton.runtime.jit import JITFunction


def kernels():
    """The library's functions that no other kernel calls."""
    modules = [importlib.import_module(it.name) for it in pkgutil.walk_packages(ops.__path__, "oarlock.ops.")]
    functions = set()
    for value in (value for module in modules for value in vars(module).values()):
        while not isinstance(value, JITFunction) and hasattr(value, "arg_names"):
            value = value.fn
        if isinstance(value, JITFunction) and value.__module__.startswith("oarlock.ops"):
            functions.add(value)
    named = {word for it in functions for word in re.findall(r"\w+", it.src) if word != it.__name__}
    return {(it.__module__, it.__name__) for it in functions if it.__name__ not in named}


def test_they_reach_every_kernel():
    reached = set()
    for target in "cpu:avx2", "cuda:80", "cuda:90", "hip:gfx942":
        for *_, trace in (*traced(target, np.float32), *traced(target, ml_dtypes.bfloat16)):
            reached |= {(it.function.__module__, it.function.__name__) for it in trace.kernels.values()}
    # Those for the CPU alone are what the others are compared with.
    assert {it for it in kernels() - reached if "cpu" not in it[0]} == set()
