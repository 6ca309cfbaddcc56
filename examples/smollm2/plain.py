"""SmolLM2, which is a Llama, in Paddle alone. It runs one sequence at a time."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import paddle
import paddle.nn.functional as F
import safetensors
from paddle import nn


def read_config(folder: Path) -> SimpleNamespace:
    config = SimpleNamespace(**json.loads((folder / "config.json").read_text()))
    config.head_size = config.hidden_size // config.num_attention_heads
    return config


def read_weights(folder: Path, config: SimpleNamespace) -> dict[str, np.ndarray]:
    """The checkpoint as a float32 state dict, with the projections that share an input joined."""
    stored = {}
    for name, tensor in safetensors.deserialize((folder / "model.safetensors").read_bytes()):
        if tensor["dtype"] == "BF16":
            values = (np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
        else:
            values = np.frombuffer(tensor["data"], {"F16": np.float16, "F32": np.float32}[tensor["dtype"]])
        stored[name.removeprefix("model.").removesuffix(".weight")] = values.astype(np.float32).reshape(tensor["shape"])

    def linear(*names: str) -> np.ndarray:
        return np.ascontiguousarray(np.concatenate([stored[name] for name in names]).T)

    head = linear("lm_head" if "lm_head" in stored else "embed_tokens")
    weights = {"embedding.weight": stored["embed_tokens"], "norm.weight": stored["norm"], "head.weight": head}
    for i in range(config.num_hidden_layers):
        weights |= {
            f"blocks.{i}.attention_norm.weight": stored[f"layers.{i}.input_layernorm"],
            f"blocks.{i}.qkv.weight": linear(*(f"layers.{i}.self_attn.{part}_proj" for part in "qkv")),
            f"blocks.{i}.out.weight": linear(f"layers.{i}.self_attn.o_proj"),
            f"blocks.{i}.mlp_norm.weight": stored[f"layers.{i}.post_attention_layernorm"],
            f"blocks.{i}.gate_up.weight": linear(f"layers.{i}.mlp.gate_proj", f"layers.{i}.mlp.up_proj"),
            f"blocks.{i}.down.weight": linear(f"layers.{i}.mlp.down_proj"),
        }
    return weights


class Norm(nn.Layer):
    def __init__(self, config) -> None:
        super().__init__()
        self.weight, self.epsilon = self.create_parameter([config.hidden_size]), config.rms_norm_eps

    def forward(self, x):
        return x * paddle.rsqrt(x.square().mean(-1, keepdim=True) + self.epsilon) * self.weight


class Attention:
    """One layer's attention over one sequence, whose keys and values it keeps."""

    def __init__(self, config, capacity: int) -> None:
        self.heads, self.kv_heads, self.size = config.num_attention_heads, config.num_key_value_heads, config.head_size
        self.keys, self.values = (paddle.zeros([self.kv_heads, capacity, self.size]) for _ in range(2))

    def __call__(self, qkv, cos, sin, start: int):
        tokens, rotating = qkv.shape[0], self.heads + self.kv_heads
        end = start + tokens
        qk, v = qkv.reshape([tokens, -1, self.size]).transpose([1, 0, 2]).split([rotating, self.kv_heads])
        low, high = qk.chunk(2, axis=-1)
        q, k = paddle.concat([low * cos - high * sin, high * cos + low * sin], -1).split([self.heads, self.kv_heads])
        self.keys[:, start:end], self.values[:, start:end] = k, v
        grouped = q.reshape([self.kv_heads, -1, self.size]) * self.size**-0.5
        scores = paddle.matmul(grouped, self.keys[:, :end], transpose_y=True)
        if tokens > 1:
            scores += paddle.full([tokens, end], -np.inf).triu(start + 1).tile([self.heads // self.kv_heads, 1])
        mixed = paddle.matmul(F.softmax(scores), self.values[:, :end])
        return mixed.reshape([self.heads, tokens, self.size]).transpose([1, 0, 2]).reshape([tokens, -1])


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, weight_attr=nn.initializer.Constant(), bias_attr=False)


class Block(nn.Layer):
    def __init__(self, config, norm: type[Norm]) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.intermediate_size
        self.attention_norm, self.mlp_norm = norm(config), norm(config)
        self.qkv = linear(width, width + 2 * config.num_key_value_heads * config.head_size)
        self.out, self.gate_up, self.down = linear(width, width), linear(width, 2 * inner), linear(inner, width)

    def forward(self, x, attention, cos, sin, start: int):
        x = x + self.out(attention(self.qkv(self.attention_norm(x)), cos, sin, start))
        return x + self.down(F.swiglu(self.gate_up(self.mlp_norm(x))))


class Llama(nn.Layer):
    def __init__(self, config, norm: type[Norm] = Norm, attention: type = Attention) -> None:
        super().__init__()
        self.config, self.attention = config, attention
        self.embedding = nn.Embedding(config.vocab_size, config.hidden_size, weight_attr=nn.initializer.Constant())
        self.blocks = nn.LayerList(Block(config, norm) for _ in range(config.num_hidden_layers))
        self.norm, self.head = norm(config), linear(config.hidden_size, config.vocab_size)
        frequencies = float(config.rope_theta) ** -(np.arange(0, config.head_size, 2) / config.head_size)
        angles = np.outer(np.arange(config.max_position_embeddings), frequencies)
        self.register_buffer("cos", paddle.to_tensor(np.cos(angles), "float32"), persistable=False)
        self.register_buffer("sin", paddle.to_tensor(np.sin(angles), "float32"), persistable=False)

    def new_sequence(self, capacity: int) -> list:
        if capacity > self.config.max_position_embeddings:
            raise ValueError(f"{capacity} tokens are more than the model's {self.config.max_position_embeddings}")
        return [self.attention(self.config, capacity) for _ in self.blocks]

    def forward(self, tokens: list[int], sequence: list, start: int):
        """Appends tokens to a sequence that has `start` of them, and returns what `head` turns into their logits."""
        x = self.embedding(paddle.to_tensor(tokens))
        cos, sin = self.cos[start : start + len(tokens)], self.sin[start : start + len(tokens)]
        for block, attention in zip(self.blocks, sequence, strict=True):
            x = block(x, attention, cos, sin, start)
        return self.norm(x)
