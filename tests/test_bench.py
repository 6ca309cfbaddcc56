"""The benchmark's kernels give PyTorch's answers at small sizes."""

import importlib
import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "bench"))
bench = importlib.import_module("run")


@pytest.mark.parametrize("case", bench.CASES, ids=lambda case: case.name)
def test_case(case):
    torch.manual_seed(0)
    bench.check(case, case.inputs(*case.small))
