"""Ops as PyTorch operators, and in whole models. Calling an op on PyTorch tensors needs nothing from here."""

from ._library import custom_op
from ._optimize import optimize

__all__ = ["custom_op", "optimize"]
