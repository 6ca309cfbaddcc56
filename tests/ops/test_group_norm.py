"""Group norm on the CPU: values beyond the range of f32's sums."""

import harness
import pytest
from harness import grouped, normal


@pytest.mark.parametrize("scale", [3e18, 1e30, 2e37])
@pytest.mark.parametrize(
    ("shape", "data_format"), [((2, 8, 5, 7), "NCHW"), ((1, 8, 150, 150), "NCHW"), ((2, 19, 21, 8), "NHWC")]
)
def test_sums_that_overflow_f32(shape, data_format, scale):
    sample = normal(*shape) + 3
    sample[-1] *= scale
    call = grouped(sample, data_format)
    harness.check("group_norm", call)
    grad = normal(*shape, seed=2)
    grad[:-1] /= scale
    harness.check("group_norm_backward", {"grad": grad, **call})
