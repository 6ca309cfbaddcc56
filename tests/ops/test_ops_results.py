"""Each op matches its definition over random shapes, in each dtype."""

import calls
import harness
import pytest
from harness import OPS


@pytest.mark.parametrize("form", calls.FORMS)
@pytest.mark.parametrize("name", OPS)
def test_each_framework_in_checked_mode(name, form, monkeypatch):
    monkeypatch.setenv("OARLOCK_CHECK", "1")
    for call in harness.draw(name, form, harness.dtype_for(name, form), 8):
        harness.check(name, call, harness.from_numpy, harness.from_torch, harness.from_paddle)


@pytest.mark.parametrize("name", OPS)
def test_from_a_bundle(name, tmp_path):
    """The integration tests take the other forms."""
    harness.check_bundle(name, 0, tmp_path)
