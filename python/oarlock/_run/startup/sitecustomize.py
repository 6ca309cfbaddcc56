"""Runs as each Python under `oarlock run` starts, since the command puts this folder on `PYTHONPATH`."""

import importlib.util
import os
import sys

sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != os.path.dirname(os.path.abspath(__file__))]

# A program may start some other Python, which has no Oarlock.
if importlib.util.find_spec("oarlock"):
    importlib.import_module("oarlock._run").emulate()

# The `sitecustomize` that this one hides runs too.
_ours = sys.modules.pop(__name__)
try:
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
finally:
    sys.modules.setdefault(__name__, _ours)
