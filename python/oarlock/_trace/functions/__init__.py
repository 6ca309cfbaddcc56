"""The methods of traced tensors, and the frameworks' functions on them. Importing a module enters it in the table."""

from . import allocation, arithmetic, copying, indexing, products, queries, reductions, views  # noqa: F401
from .table import Entry, framework_functions

__all__ = ["Entry", "framework_functions"]
