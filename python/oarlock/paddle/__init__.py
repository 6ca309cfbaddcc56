"""Saves and speeds up Paddle models. Calling an op on Paddle's tensors needs no import of this."""

from . import _version  # noqa: F401
from ._inference import inference
from ._optimize import optimize
from ._package import repackage
from ._paddlemix import patch_paddlemix
from ._save import save

__all__ = ["inference", "optimize", "patch_paddlemix", "repackage", "save"]
