"""A wrong argument is an error that names it, from the op and from its bundle."""

import harness
import numpy as np
import pytest
from harness import OPS

# Any size, or any dtype, suits these.
FREE_SIZES = {
    "fused_rotary_emb": ["freqs_cis"],
    "ln_partial_rotary_emb": ["text_seq_length_tensor"],
    "partial_rotary_emb": ["text_seq_length_tensor"],
    "quantize_weight_int8": ["weight"],
}
FREE_DTYPES = {"split_concat": ["x"], "triton_split": ["x"]} | {
    name: ["text_seq_length_tensor"] for name in ("partial_rotary_emb", "ln_partial_rotary_emb")
}


@pytest.fixture(scope="module", params=["traced", "exported"])
def op_and_call(request, tmp_path_factory):
    made = {}

    def make(name):
        if name not in made:
            # The call that test_from_a_bundle has compiled.
            call, op = harness.draw(name, 0, harness.dtype_for(name, 0), 1, seed=1)[0], OPS[name]
            if request.param == "exported":
                op = harness.exported(name, [call], tmp_path_factory.mktemp("bundle"))
            made[name] = op, call
        return made[name]

    return make


def tensors(call):
    return {name: value for name, value in call.items() if isinstance(value, np.ndarray)}


@pytest.mark.parametrize("name", OPS)
def test_wrong_dtype(name, op_and_call):
    op, call = op_and_call(name)
    for argument, tensor in tensors(call).items():
        if argument not in FREE_DTYPES.get(name, []):
            with pytest.raises(ValueError, match=rf"\b{argument}\b.*float64"):
                op(**call | {argument: tensor.astype(np.float64)})


@pytest.mark.parametrize("name", [name for name in OPS if len(tensors(harness.draw(name, 0, "float32", 1)[0])) > 1])
def test_wrong_shape(name, op_and_call):
    op, call = op_and_call(name)
    # The others are checked against this one.
    leader = "sample" if "sample" in call else next(iter(call))
    for argument, tensor in tensors(call).items():
        if argument not in [leader, *FREE_SIZES.get(name, [])]:
            for shape in (*tensor.shape[:-1], tensor.shape[-1] + 1), ():
                with pytest.raises(ValueError, match=rf"\b{argument}\b"):
                    op(**call | {argument: np.zeros(shape, tensor.dtype)})


def resized(argument, axis, size):
    def change(call):
        shape = list(call[argument].shape)
        shape[axis] = size
        return {
            name: np.zeros(shape, call[name].dtype)
            for name in {"k": "kv", "cos": ["cos", "sin"]}.get(argument, [argument])
        }

    return change


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("group_norm", lambda _: {"num_group": 0}, "num_group must be positive, not 0"),
        ("group_norm", lambda _: {"num_group": 1009}, r"num_group must divide the \d+ channels of sample, but is 1009"),
        ("group_norm", lambda _: {"data_format": "CHWN"}, "data_format"),
        ("group_norm", lambda _: {"activation": "relu"}, "activation"),
        ("attention", lambda _: {"tensor_layout": "BHSD"}, "tensor_layout"),
        ("attention", resized("k", 1, 97), "the 97 heads of k must divide"),
        ("attention", resized("k", 2, 0), "k must not be empty"),
        ("attention", resized("k", 2, 3), r"q must not have more tokens \(\d+\) than k \(3\)"),
        ("sageattn_qk_int8_pv_fp16_triton", lambda _: {"quant_gran": "per_head"}, "quant_gran"),
        ("fused_rotary_emb", resized("freqs_cis", 0, 0), "freqs_cis must have shape"),
        ("fused_rotary_emb", resized("freqs_cis", 1, 97), "freqs_cis must have shape"),
        ("fused_rotary_emb", resized("freqs_cis", 2, 7), "freqs_cis must end in an even dim"),
        ("partial_rotary_emb", resized("text_seq_length_tensor", 0, 999), "text_seq_length_tensor has 999 rows"),
        (
            "partial_rotary_emb",
            lambda call: resized("cos", 0, 0)(call) | resized("text_seq_length_tensor", 0, 0)(call),
            "cos must",
        ),
        ("split_concat", lambda call: {name: call[name][..., 1:] for name in "xy"}, "x must be a multiple of 3"),
        ("triton_split", lambda _: {"num_or_sections": [9999, 1]}, "num_or_sections"),
        ("triton_split", lambda _: {"num_or_sections": [1, 1, 1]}, "num_or_sections"),
        ("triton_split", lambda _: {"axis": 7}, "axis"),
    ],
)
def test_wrong_value(name, change, message, op_and_call):
    op, call = op_and_call(name)
    with pytest.raises(ValueError, match=message):
        op(**call | change(call))
