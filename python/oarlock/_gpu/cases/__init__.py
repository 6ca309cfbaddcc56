"""The calls of `oarlock selftest`. Their sizes are awkward, and between them they reach every kernel of every op."""

from typing import Any

from . import attention, group_norm, linear, rows
from .draw import Call, Draw


def calls(dtype: Any) -> list[Call]:
    return [call for family in (group_norm, rows, linear, attention) for call in family.calls(Draw(dtype))]
