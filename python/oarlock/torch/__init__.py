"""Ops as PyTorch operators. Calling an op on PyTorch tensors needs nothing from here."""

from ._library import custom_op

__all__ = ["custom_op"]
