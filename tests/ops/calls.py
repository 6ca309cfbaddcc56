"""Random calls of each op.

An op has three *forms*, which fix what needs its own build: flags, `None`s and the like. Sizes are drawn freely, and
`turn` steps through the ranges that take different kernels.
"""

import numpy as np

FORMS = range(3)
# The ops that normalise rows of their first argument, and which of their results that gives.
ROW_NORMS = {
    "rms_norm": 0,
    "layer_norm": 0,
    "adaptive_layer_norm": 0,
    "fused_adaLN_scale_residual": 1,
    "fused_rotary_emb": 0,
    "ln_partial_rotary_emb": 0,
}


class Draw:
    def __init__(self, seed, form, turn):
        self.rng, self.form, self.turn = np.random.default_rng([seed, form, turn]), form, turn

    def size(self, least, most):
        """Often an end of the range, or next to a power of two, where tiles end."""
        powers = [2**bits + off for bits in range(most.bit_length()) for off in (-1, 0, 1)]
        edges = [least, most, *(size for size in powers if least <= size <= most)]
        return int(self.rng.choice(edges) if self.rng.random() < 0.5 else self.rng.integers(least, most + 1))

    def sizes(self, count, most):
        return [self.size(1, most) for _ in range(count)]

    def by_form(self, *choices):
        return choices[self.form]

    def by_turn(self, *choices):
        return choices[self.turn % len(choices)]

    def normal(self, *shape):
        return self.rng.standard_normal(shape)

    def affine(self, width):
        names = self.by_form(["weight", "bias"], ["weight"], [])
        return {name: self.normal(width) for name in names}

    def epsilon(self):
        return float(self.rng.choice([1e-6, 1e-5, 0.25]))

    def width(self):
        return self.size(*self.by_turn((1, 256), (257, 5000)))


def group_norm(draw):
    last = draw.form == 1
    # Small groups, few large ones, many channels, and many groups.
    groups, members, pixels = draw.by_turn(
        (draw.size(1, 5), draw.size(1, 20), draw.size(8, 300)),
        (draw.size(1, 2), 2, draw.size(33_000, 40_000)),
        (draw.size(1, 3), draw.size(200, 600), draw.size(1, 40)),
        (draw.size(64, 70), draw.size(1, 3), draw.size(8, 600)),
    )
    axes = draw.size(1, 3)
    pixels = [*[2] * (axes - 1), -(-pixels >> (axes - 1))]
    batch, channels = draw.size(1, 2), groups * members
    pixel_names = ["L", "HW", "DHW"][axes - 1]
    return {
        "sample": draw.normal(batch, *pixels, channels) if last else draw.normal(batch, channels, *pixels),
        **{name: draw.normal(channels) for name in draw.by_form(["weight", "bias"], ["weight", "bias"], [])},
        "eps": draw.epsilon(),
        "num_group": groups,
        "data_format": f"N{pixel_names}C" if last else f"NC{pixel_names}",
        "activation": draw.by_form("silu", "silu", None),
    }


def group_norm_backward(draw):
    call = group_norm(draw)
    return {"grad": draw.normal(*call["sample"].shape), **call}


def rms_norm(draw):
    width = draw.width()
    x = draw.normal(*draw.sizes(draw.size(0, 3), 5), width)
    call = {"x": x, **draw.affine(width), "epsilon": draw.epsilon()}
    return call if draw.form == 1 else call | {"residual": draw.normal(*x.shape)}


layer_norm = rms_norm


def _modulated(draw, whole, per_sample):
    shape = [*draw.sizes(draw.size(1, 3), 6), draw.width()]
    tensors = {name: draw.normal(*shape) for name in whole}
    tensors |= {name: draw.normal(shape[0], shape[-1]) for name in per_sample}
    return tensors | draw.affine(shape[-1]) | {"epsilon": draw.epsilon()}


def adaptive_layer_norm(draw):
    return _modulated(draw, ["x"], ["scale", "shift"])


def fused_adaLN_scale_residual(draw):
    return _modulated(draw, ["x", "mha_out"], ["gate_msa", "scale_mlp", "shift_mlp"])


def quantize_weight_int8(draw):
    weight = draw.normal(*draw.sizes(2, 200))
    weight[:, 3:4] = 0
    return {"weight": weight, "bool_trans_w": draw.by_form(True, False, True)}


def weight_only_int8(draw):
    rows, inputs = draw.by_turn(
        ([], (1, 1024)), ([1, 1], (1025, 9000)), ([draw.size(2, 32)], (1, 600)), ([3, draw.size(11, 90)], (1, 300))
    )
    inputs, outputs, transposed = draw.size(*inputs), draw.size(4, 300), draw.by_form(True, False, True)
    return {
        "x": draw.normal(*rows, inputs),
        "qweight": draw.rng.integers(0, 256, (outputs, inputs) if transposed else (inputs, outputs), np.uint8),
        "scales": draw.rng.uniform(0.5, 1, outputs) / 64 / inputs**0.5,
        "bias": None if draw.form == 2 else draw.normal(outputs),
        "bool_trans_w": transposed,
    }


def _norms(draw, width):
    return {f"{x}_norm_{part}": draw.normal(width) for x in "qk" for part in ("weight", "bias")}


def fused_rotary_emb(draw):
    tokens, heads, dim = draw.size(1, 6), draw.size(1, 35), 2 * draw.size(2, 140)
    return {
        "x": draw.normal(*draw.sizes(draw.size(0, 2), 3), tokens, 3 * heads * dim),
        **_norms(draw, heads * dim),
        "freqs_cis": draw.normal(tokens + draw.size(0, 2), draw.by_turn(heads, 1), dim, 2),
        "epsilon": draw.epsilon(),
    }


def partial_rotary_emb(draw):
    tokens, dim, axes = draw.size(1, 50), 2 * draw.size(2, 70), draw.size(0, 2)
    text = draw.size(0, tokens)
    table = tokens - text + draw.size(0, 2), dim
    q, k = (draw.normal(*draw.sizes(axes, 3), tokens, dim) for _ in "qk")
    marker = np.zeros(text, np.int32)
    return {"q": q, "k": k, "text_seq_length_tensor": marker, "cos": draw.normal(*table), "sin": draw.normal(*table)}


def ln_partial_rotary_emb(draw):
    call = partial_rotary_emb(draw)
    return call | _norms(draw, call["q"].shape[-1]) | {"norm_eps": draw.epsilon()}


def split_concat(draw):
    batch, width = draw.sizes(draw.size(0, 2), 3), 3 * draw.width()
    return {name: draw.normal(*batch, draw.size(0, 9), width) for name in "xy"}


def triton_split(draw):
    shape = [*draw.sizes(draw.size(0, 3), 6), draw.width()]
    axis = int(draw.rng.integers(-len(shape), len(shape)))
    shape[axis] *= 2
    first = draw.size(0, shape[axis])
    choices = [first, shape[axis] - first], [first, -1], [-1, first], [-1, -1]
    return {"x": draw.normal(*shape), "num_or_sections": choices[draw.rng.integers(4)], "axis": axis}


def _attention(draw):
    layout, is_causal, dims = draw.by_form(("HND", True, (1, 64)), ("NHD", False, (65, 128)), ("NHD", True, (129, 256)))
    # Many rows, then few.
    queries, sharing = draw.size(*draw.by_turn((17, 200), (1, 4))), draw.size(1, 4)
    keys = (queries - 1) * is_causal + draw.size(1, draw.by_turn(200, 1600))
    batch, key_heads, dim = draw.size(1, 2), draw.size(1, 2), draw.size(*dims)

    def tensor(heads, tokens):
        return draw.normal(batch, *((heads, tokens) if layout == "HND" else (tokens, heads)), dim)

    return {
        "q": tensor(key_heads * sharing, queries),
        "k": tensor(key_heads, keys),
        "v": tensor(key_heads, keys),
        "tensor_layout": layout,
        "is_causal": is_causal,
        "sm_scale": draw.by_form(None, -0.07, None),
    }


def attention(draw):
    call = _attention(draw)
    batch, queries, keys = call["q"].shape[0], call["q"].shape[1], call["k"].shape[1]
    return call | {"attn_mask": draw.by_form(None, draw.normal(batch, 1, 1, keys) > -1, draw.normal(queries, keys))}


def sageattn_qk_int8_pv_fp16_triton(draw):
    call = _attention(draw) | {"smooth_k": draw.form != 1, "return_lse": draw.form != 2}
    # Rounding these keys as they are would lose them.
    return call | {"k": call["k"] + 20} if call["smooth_k"] else call
