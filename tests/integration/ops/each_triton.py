"""Every op runs on this version of Triton, with no framework."""

import harness
import pytest


@pytest.mark.parametrize("name", harness.OPS)
def test_from_numpy(name):
    for call in harness.draw(name, 0, "float16", 2):
        harness.check(name, call)
