"""Group norm and its gradients."""

import oarlock

from .._checks import Tensor, require_floats_of_shape
from . import cpu, cpu_backward, gpu, gpu_backward
from .layout import Layout


def on_cpu() -> bool:
    return oarlock.device().kind == "cpu"


@oarlock.op(channels_last=["sample"])
def group_norm(
    sample: Tensor,
    weight: Tensor = None,
    bias: Tensor = None,
    eps: float = 1e-5,
    num_group: int = 1,
    data_format: str = "NCHW",
    activation: str | None = None,
) -> Tensor:
    """Normalises each of `num_group` groups of channels, then applies `weight`, `bias` and `activation="silu"`."""
    layout = Layout(sample, weight, bias, num_group, data_format, activation)
    sample = layout.arranged(sample)
    out = oarlock.empty_like(sample)
    (cpu if on_cpu() else gpu).forward(layout, sample, weight, bias, eps, out)
    return out


@group_norm.backward
@oarlock.op(channels_last=["grad", "sample"])
def group_norm_backward(
    grad: Tensor,
    sample: Tensor,
    weight: Tensor = None,
    bias: Tensor = None,
    eps: float = 1e-5,
    num_group: int = 1,
    data_format: str = "NCHW",
    activation: str | None = None,
) -> tuple[Tensor, ...]:
    layout = Layout(sample, weight, bias, num_group, data_format, activation)
    require_floats_of_shape(sample.shape, grad=grad)
    grad, sample = layout.arranged(grad), layout.arranged(sample)
    results = tuple(None if it is None else oarlock.empty_like(it) for it in (sample, weight, bias))
    (cpu_backward if on_cpu() else gpu_backward).backward(layout, grad, sample, weight, bias, eps, results)
    return results
