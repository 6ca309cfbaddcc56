"""Every op of `oarlock.ops`, for each GPU target that is promised."""

import oarlock
import pytest
from gpu.stand_in import check_layouts, recording
from oarlock import ops
from oarlock._gpu.cases import calls

TARGETS = ["cuda:80", "cuda:90", "hip:gfx90a", "hip:gfx942"]


@pytest.mark.parametrize("name", ops.__all__)
def test_it_exports_with_the_right_parameters(name, tmp_path):
    """One call stands for the op, since all would take many minutes. ops/each_triton.py compiles every kernel."""
    examples = [next(arguments for op, arguments in calls("float16") if op is getattr(ops, name))]
    with recording() as kernels:
        oarlock.export(getattr(ops, name), tmp_path / "op.oar", examples=examples, targets=TARGETS)
    assert check_layouts(tmp_path / "op.oar", kernels) == set(TARGETS)
