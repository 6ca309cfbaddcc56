"""`oarlock.torch.optimize` on a model with each part that it replaces."""

import copy

import oarlock.torch
import pytest
import torch
from torch import nn
from torch._inductor.utils import run_and_get_code
from torch.nn import functional


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.group = nn.Conv2d(8, 320, 3, padding=1), nn.GroupNorm(32, 320)
        self.layer, self.qkv, self.rms = nn.LayerNorm(320), nn.Linear(320, 960), nn.RMSNorm(320)

    def forward(self, x):
        tokens = functional.silu(self.group(self.conv(x))).flatten(2).transpose(1, 2)
        q, k, v = self.qkv(self.layer(tokens)).unflatten(2, (3, 8, 40)).permute(2, 0, 3, 1, 4)
        return self.rms(tokens + functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@torch.no_grad()
def test_an_optimized_model_is_as_accurate_as_pytorchs(dtype):
    plain = Block().to("cuda", dtype, memory_format=torch.channels_last)
    x = torch.randn(2, 8, 33, 31).to("cuda", dtype, memory_format=torch.channels_last)
    exact, ours = copy.deepcopy(plain).double()(x.double()), copy.deepcopy(plain)
    oarlock.torch.optimize(ours)
    compiled, (code,) = run_and_get_code(torch.compile(ours, fullgraph=True, dynamic=False), x)
    for result in ours(x), compiled:
        assert (result - exact).norm() <= 1.5 * (plain(x) - exact).norm()
    assert "oarlock.group_norm" in code and "'silu'" in code
    assert ("oarlock.attention" in code) == (torch.cuda.get_device_capability() == (9, 0) and not torch.version.hip)
