"""PyTorch's Inductor, generating Triton kernels for the CPU."""

import torch
import torch._inductor.config


def test_a_transformer_layer_matches_forward_and_backward(tmp_path, monkeypatch, compiles):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(48, 4, 96, dropout=0.0, activation="gelu", batch_first=True)
    x, upstream = torch.randn(2, 19, 48, requires_grad=True), torch.randn(2, 19, 48)

    def results(model):
        out = model(x)
        return out, torch.autograd.grad(out, [x, *layer.parameters()], upstream)

    with torch._inductor.config.patch(cpu_backend="triton", compile_threads=1):
        got = results(torch.compile(layer, fullgraph=True))
    assert len(compiles) > 4
    torch.testing.assert_close(got, results(layer), rtol=1e-4, atol=1e-5)
