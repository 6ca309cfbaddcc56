"""PyTorch's Inductor, generating Triton kernels for the CPU."""

import oarlock
import pytest
import torch
import torch._inductor.config


@pytest.fixture(autouse=True)
def inductor(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with torch._inductor.config.patch(cpu_backend="triton", compile_threads=1):
        yield


def test_a_transformer_layer_matches_forward_and_backward(compiles):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(48, 4, 96, dropout=0.0, activation="gelu", batch_first=True)
    x, upstream = torch.randn(2, 19, 48, requires_grad=True), torch.randn(2, 19, 48)

    def results(model):
        out = model(x)
        return out, torch.autograd.grad(out, [x, *layer.parameters()], upstream)

    got = results(torch.compile(layer, fullgraph=True))
    assert len(compiles) > 4
    torch.testing.assert_close(got, results(layer), rtol=1e-4, atol=1e-5)


def test_checked_mode_and_index_asserts(monkeypatch, compiles):
    monkeypatch.setenv("OARLOCK_CHECK", "1")

    def pick(table, rows):
        return table[rows].softmax(-1)

    compiled, table = torch.compile(pick, fullgraph=True), torch.randn(5, 37)
    torch.testing.assert_close(compiled(table, torch.tensor([4, -1, 0])), pick(table, [4, -1, 0]))
    assert {call["watch"] for call in compiles} > {"nothing"}
    with pytest.raises(oarlock.KernelError, match="index out of bounds"):
        compiled(table, torch.tensor([4, 5, 0]))
