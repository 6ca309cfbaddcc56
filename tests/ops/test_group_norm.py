"""Group norm on the CPU: values beyond the range of f32's sums, and PyTorch's channels_last."""

import harness
import pytest
from harness import grouped, normal
from oarlock import ops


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


@pytest.mark.parametrize("sample_is_last", [False, True])
@pytest.mark.parametrize("grad_is_last", [False, True])
def test_the_result_and_the_gradient_keep_the_format_of_the_sample(sample_is_last, grad_is_last):
    torch = pytest.importorskip("torch")
    call, grad = grouped(normal(2, 8, 5, 7), "NCHW"), normal(2, 8, 5, 7, seed=2)
    formats = [torch.contiguous_format, torch.channels_last]
    given = harness.convert(call, torch.tensor)
    sample = given["sample"] = given["sample"].contiguous(memory_format=formats[sample_is_last]).requires_grad_()
    out = ops.group_norm(**given)
    (found,) = torch.autograd.grad(out, sample, torch.tensor(grad).contiguous(memory_format=formats[grad_is_last]))
    assert out.stride() == found.stride() == sample.stride()
    harness.assert_close(out.detach().numpy(), harness.defined("group_norm", call)[0])
    harness.assert_close(found.numpy(), harness.defined("group_norm_backward", {"grad": grad, **call})[0])


def test_an_nhwc_view_whose_axis_1_is_innermost():
    torch = pytest.importorskip("torch")
    call = grouped(normal(2, 5, 7, 8), "NHWC")
    given = harness.convert(call, torch.tensor)
    out = ops.group_norm(**given | {"sample": given["sample"].contiguous(memory_format=torch.channels_last)})
    assert out.is_contiguous()
    harness.assert_close(out.numpy(), harness.defined("group_norm", call)[0])
