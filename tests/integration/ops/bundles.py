"""Bundles of the forms and dtypes that the default tests leave out, and of open sizes."""

import calls
import harness
import oarlock
import pytest
from harness import OPS, grouped, normal
from oarlock import ops


@pytest.mark.parametrize("form", calls.FORMS[1:])
@pytest.mark.parametrize("name", OPS)
def test_from_a_bundle(name, form, tmp_path):
    harness.check_bundle(name, form, tmp_path)


class Unsized:
    def __init__(self, *shape, dtype="float32"):
        self.shape, self.dtype = shape, dtype


@pytest.mark.filterwarnings("error:.*search for variants")
def test_one_bundle_serves_all_sizes(tmp_path):
    images, tokens = Unsized(-1, 8, -1, -1), Unsized(-1, 2, -1, 24)
    examples = {
        ops.group_norm: [grouped(images, "NCHW")],
        ops.attention: [{"q": Unsized(-1, 6, -1, 24), "k": tokens, "v": tokens, "is_causal": True}],
        ops.rms_norm: [(Unsized(-1, -1),)],
    }
    oarlock.export(examples, tmp_path / "all.oar", targets=[harness.host_target()], max_variants=4)
    norm, attention, rms = (oarlock.load(tmp_path / "all.oar", op.name) for op in examples)
    for shape in (1, 8, 1, 3), (40, 8, 5, 5), (1, 8, 150, 150):
        harness.check("group_norm", grouped(normal(*shape), "NCHW"), op=norm)
    for queries, keys in (1, 1), (1, 1300), (70, 70):
        q, k, v = normal(3, 6, queries, 24), normal(3, 2, keys, 24), normal(3, 2, keys, 24, seed=1)
        harness.check("attention", {"q": q, "k": k, "v": v, "is_causal": True}, op=attention)
    for width in 1, 9000:
        harness.check("rms_norm", {"x": normal(3, width)}, op=rms)
