"""Runs as each recorded Python starts, since a recording puts this folder on `PYTHONPATH`."""

import importlib.util
import os
import sys
from types import SimpleNamespace
from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PROFILE = os.path.dirname(_FOLDER)


def _ranges() -> SimpleNamespace:
    """The functions of `oarlock.nvtx`, through the C library, which any Python can load."""
    import ctypes

    library = ctypes.PyDLL(os.path.join(os.path.dirname(_PROFILE), "lib", "liboarlock.so"))
    library.oarlock_range_start.restype = ctypes.c_uint64
    library.oarlock_range_end.argtypes = [ctypes.c_uint64]
    library.oarlock_range_end.restype = library.oarlock_mark.restype = None

    def taking_text(function: Any) -> Any:
        return lambda msg: function(str.encode(msg, errors="replace"))

    return SimpleNamespace(
        range_push=taking_text(library.oarlock_range_push),
        range_pop=library.oarlock_range_pop,
        range_start=taking_text(library.oarlock_range_start),
        range_end=library.oarlock_range_end,
        mark=taking_text(library.oarlock_mark),
    )


def _supply_frameworks() -> None:
    spec: Any = importlib.util.spec_from_file_location("_oarlock_frameworks", os.path.join(_PROFILE, "frameworks.py"))
    frameworks = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(frameworks)
    frameworks.supply(_ranges)


def _run_hidden_module() -> None:
    """The user's own `sitecustomize`, if there is one, runs as it would have."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _FOLDER]
    ours = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)


_supply_frameworks()
_run_hidden_module()
