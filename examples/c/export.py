"""Exports the group norm of ../group_norm/norm.py to the file named on the command line."""

import runpy
import sys
from pathlib import Path

import numpy as np
import oarlock

norm = runpy.run_path(str(Path(__file__).parents[1] / "group_norm/norm.py"))["norm"]
oarlock.export(norm, sys.argv[1], examples=[(np.ones((2, 64, 16, 16), np.float32), np.ones(64, np.float32))])
