"""The op library's random calls, and `oarlock selftest`'s, on the GPU."""

import bundles
import calls
import harness
import oarlock
import pytest
from oarlock import ops
from oarlock._gpu import selftest


@pytest.mark.parametrize("form", calls.FORMS)
@pytest.mark.parametrize("name", harness.OPS)
def test_random_calls_match_the_definition(name, form):
    for call in harness.draw(name, form, harness.dtype_for(name, form), 8):
        harness.check(name, call, lambda op, call: harness.from_torch(op, call, "cuda"))


@pytest.mark.parametrize("name", ops.__all__)
def test_a_bundle_gives_what_the_cpu_does(name, bundle):
    op, loaded = getattr(ops, name), oarlock.load(bundle(name), name)
    place, drawn = (bundles.own_target().partition(":")[0], 0), bundles.calls_of(name)
    assert drawn
    for arguments in drawn:
        selftest.compare(op, loaded, arguments, place)
