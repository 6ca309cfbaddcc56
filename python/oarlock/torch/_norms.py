"""PyTorch's norm layers, which call Oarlock's ops where nothing but the result is wanted."""

import torch
from torch import Tensor, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]
from torch.nn import functional

from .. import ops
from . import _call, _fusion

# Below this many values a row norm's time is the host's, and PyTorch's own layer takes less of that.
SMALLEST = 1 << 15


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """Dynamo runs it. Where it reads the call itself, that of PyTorch 2.11 answers true for every graph."""
    return torch.compiler.is_exporting()


def _is_plain_inference(x: Tensor, *parameters: Tensor | None) -> bool:
    """Gradients of every order, autocast, tensor subclasses and errors are PyTorch's to get right."""
    if type(x) is not Tensor or x.dtype not in _fusion.FLOATS or not (x.is_cuda or x.is_cpu):
        return False
    if x.is_nested or x.layout != torch.strided or x.numel() == 0:
        return False
    is_trained = x.requires_grad
    for it in parameters:
        if it is not None:
            if type(it) not in _call.PLAIN or it.dtype != x.dtype:
                return False
            is_trained |= it.requires_grad
    if (is_trained and torch.is_grad_enabled()) or torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu"):
        return False
    if torch.compiler.is_compiling():
        return not _is_exporting() and not torch._C._are_functorch_transforms_active()
    return not _call.is_observed()


def _takes_rows(x: Tensor, shape: tuple[int, ...], *parameters: Tensor | None) -> bool:
    """In a graph, Inductor fuses a row's norm with the operators around it, which an op of ours would prevent."""
    if torch.compiler.is_compiling():
        _fusion.mark()
        return False
    if type(x) is not Tensor or x.numel() < SMALLEST:
        return False
    return _is_plain_inference(x, *parameters) and len(shape) == 1 and x.shape[-1:] == shape


class GroupNorm(nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if not is_scripting():  # noqa: SIM102 (TorchScript skips a branch only on this very test)
            if _is_plain_inference(input, weight, bias) and input.dim() > 2:
                if not torch.compiler.is_compiling():
                    return ops.group_norm(input, weight, bias, self.eps, self.num_groups)  # type: ignore[no-any-return]
                _fusion.mark()
                # Inductor makes convolutions channels-last, so a row-major op between them would cost two transposes.
                if not input.is_contiguous() or input.dim() == 3:
                    return _fusion.group_norm(input, weight, bias, self.eps, self.num_groups)
        return functional.group_norm(input, self.num_groups, weight, bias, self.eps)


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if not is_scripting():  # noqa: SIM102
            if _takes_rows(input, self.normalized_shape, weight, bias):
                return ops.layer_norm(input, weight, bias, self.eps)  # type: ignore[no-any-return]
        return functional.layer_norm(input, self.normalized_shape, weight, bias, self.eps)


class RMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if not is_scripting():  # noqa: SIM102
            # PyTorch's result keeps the strides of `x`, and ours is row-major.
            if _takes_rows(x, self.normalized_shape, weight) and x.is_contiguous():
                eps = torch.finfo(torch.float32).eps if self.eps is None else self.eps
                return ops.rms_norm(x, weight, None, eps)  # type: ignore[no-any-return]
        return functional.rms_norm(x, self.normalized_shape, weight, self.eps)


REPLACEMENTS: dict[type, type[nn.Module]] = {nn.GroupNorm: GroupNorm, nn.LayerNorm: LayerNorm, nn.RMSNorm: RMSNorm}
