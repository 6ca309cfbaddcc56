"""Recognises random draws, which a plan would repeat at every call."""

import ctypes
import os
import pickle
import re
import sys
from typing import Any

from .._frameworks import package_of, pytorch

ADVICE = (
    "every call of the op would reuse this random draw, since its function runs only when it is traced; draw outside "
    "the op, and pass the number or a seed as an int parameter"
)

_GENERATORS = {"Random", "RandomState", "Generator", "BitGenerator"}
# They seed themselves from the system unless they are given a seed.
_SELF_SEEDING = re.compile(r"default_rng|Random(State)?|SeedSequence|seed|MT19937|PCG64.*|Philox|SFC64")
_FRAMEWORK_DRAWS = re.compile(r"rand|normal|uniform|bernoulli|multinomial|poisson|exponential|geometric|dropout|sample")


def is_generator(value: Any) -> bool:
    packages = ("random", "numpy", "torch", "paddle")
    return any(it.__name__ in _GENERATORS and package_of(it.__module__) in packages for it in type(value).__mro__)


def is_unseeded(callee: Any, name: str, package: str, arguments: list[Any]) -> bool:
    """Whether the call draws on the system's entropy."""
    if callee is os.urandom or package == "secrets" or name in ("SystemRandom", "uuid1", "uuid4"):
        return True
    has_seed = bool(arguments) and arguments[0] is not None
    if type(getattr(callee, "__self__", None)).__name__ == "SystemRandom":
        return True
    return package in ("random", "numpy", "torch") and bool(_SELF_SEEDING.fullmatch(name)) and not has_seed


def is_draw(name: str) -> bool:
    return bool(_FRAMEWORK_DRAWS.search(name))


def generators_of(name: str, operands: list[Any]) -> list[Any]:
    """Those that a call of a function of that name may draw from."""
    generators = list(filter(is_generator, operands))
    if not generators and is_draw(name):
        generators += [torch.default_generator] if (torch := pytorch()) else []
        generators += [core.default_cpu_generator()] if (core := sys.modules.get("paddle.base.core")) else []
    return generators


def state_of(generator: Any) -> bytes:
    if package_of(type(generator).__module__) == "torch":
        # An operator on the tensor would be seen by whatever PyTorch is tracing.
        state = generator.get_state()
        return ctypes.string_at(state.data_ptr(), state.numel())
    return pickle.dumps(generator.get_state() if package_of(type(generator).__module__) == "paddle" else generator)
