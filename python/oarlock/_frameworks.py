"""Tells the libraries that ops are used with from each other, and from the user's code."""

import inspect
import sys
from typing import Any

FRAMEWORKS = frozenset({"numpy", "ml_dtypes", "torch", "paddle"})
# By DLPack's code for a kind of device. The second is CUDA's managed memory.
DLPACK_GPUS = {2: "cuda", 13: "cuda", 10: "hip"}
LIBRARIES = frozenset({"oarlock", "triton", *FRAMEWORKS, *sys.stdlib_module_names})


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_library(module: object) -> bool:
    """Each named tuple's constructor is given a module of its own."""
    return package_of(module) in LIBRARIES or str(module).startswith("namedtuple_")


def is_built_in(function: object) -> bool:
    """Oarlock's own ops are written for the tracer, so they are not followed, and their calls check no globals."""
    return str(getattr(function, "__globals__", {}).get("__name__")).startswith("oarlock.ops.")


def pytorch() -> Any:
    """PyTorch if it is imported, or else `None`. Paddle's compat mode puts a proxy for itself under that name."""
    module = sys.modules.get("torch")
    return module if type(module) is type(sys) else None


def behind_custom_op(function: Any) -> Any:
    """The function that PyTorch's `custom_op` or `triton_op` was given. Anything else is returned as it is."""
    given = getattr(function, "_init_fn", function)
    # PyTorch 2.11 puts it in a wrapper that has neither its name nor its signature.
    is_hidden = given is not function and getattr(given, "__module__", None) == "torch._library.triton"
    return inspect.getclosurevars(given).nonlocals.get("fn", given) if is_hidden else given
