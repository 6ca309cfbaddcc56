"""ppdiffusers' simplified SD3 and DiT against their plain paths. paddlemix.sh installs ppdiffusers, and not PaddleMIX.

Their widths are fixed in their code, so only the depth and the images are small.
"""

import collections

import numpy as np
import oarlock.paddle
import paddle
import pytest
from ppdiffusers import SD3Transformer2DModel, Transformer2DModel

SD3 = {"num_attention_heads": 24, "attention_head_dim": 64, "caption_projection_dim": 1536, "pos_embed_max_size": 8}
SD3 |= {"joint_attention_dim": 32, "pooled_projection_dim": 32, "out_channels": 4}
DIT = {"num_attention_heads": 16, "attention_head_dim": 72, "attention_bias": True, "activation_fn": "gelu-approximate"}
DIT |= {"norm_type": "ada_norm_zero", "num_embeds_ada_norm": 1000, "norm_elementwise_affine": False}


@pytest.mark.parametrize(
    ("model", "config", "conditions"),
    [
        (
            SD3Transformer2DModel,
            SD3,
            lambda: {"encoder_hidden_states": paddle.randn([2, 5, 32]), "pooled_projections": paddle.randn([2, 32])},
        ),
        (Transformer2DModel, DIT, lambda: {"class_labels": paddle.to_tensor([3, 900])}),
    ],
    ids=["sd3", "dit"],
)
def test_the_simplified_model_matches(model, config, conditions, monkeypatch):
    oarlock.paddle.patch_paddlemix()
    paddle.seed(0)
    config = config | {"num_layers": 2, "sample_size": 8, "patch_size": 2, "in_channels": 4}
    inputs = {"hidden_states": paddle.randn([2, 4, 8, 8]), "timestep": paddle.to_tensor([10, 500]), **conditions()}
    plain = model(**config)
    monkeypatch.setenv("INFERENCE_OPTIMIZE", "True")
    simplified = model(**config)
    # Its own renaming expects every layer of the full model.
    weights = collections.defaultdict(lambda: paddle.zeros([1]), plain.state_dict())
    model.custom_modify_weight(weights)
    simplified.set_state_dict({name: weights[name] for name in simplified.state_dict() if name in weights})
    plain.eval()
    simplified.eval()
    with paddle.no_grad():
        expected, found = (it(**inputs).sample.numpy() for it in (plain, simplified))
    print(f"largest error {abs(found - expected).max():.1e}, of values up to {abs(expected).max():.1f}")
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
