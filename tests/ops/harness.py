"""Moves calls into each framework, and compares results with the definitions."""

import calls
import definitions
import ml_dtypes
import numpy as np
import oarlock
import triton
from oarlock import ops

DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
OPS = {name: getattr(ops, name) for name in ops.__all__} | {"group_norm_backward": ops.group_norm._backward}
EXACT = "split_concat", "triton_split", "quantize_weight_int8"
ROUNDS_TO_INT8 = "sageattn_qk_int8_pv_fp16_triton"


def dtype_for(name, form):
    """Each op meets every dtype, and so does each form."""
    return list(DTYPES)[(list(OPS).index(name) + form) % 3]


def convert(call, change):
    return {name: change(value) if isinstance(value, np.ndarray) else value for name, value in call.items()}


def narrowed(call, dtype):
    return convert(call, lambda x: x.astype(DTYPES[dtype]) if x.dtype == np.float64 else x)


def draw(name, form, dtype, count, seed=0):
    return [narrowed(getattr(calls, name)(calls.Draw(seed, form, turn)), dtype) for turn in range(count)]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def grouped(sample, data_format):
    parameters = {"weight": normal(8), "bias": normal(8, seed=1)}
    return {"sample": sample, **parameters, "num_group": 2, "data_format": data_format, "activation": "silu"}


def defined(name, call):
    wide = convert(call, lambda x: x.astype(np.float64) if x.dtype.name in DTYPES else x)
    return as_tuple(getattr(definitions, name)(**wide))


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def from_numpy(op, call):
    return as_tuple(op(**call))


def from_torch(op, call, device="cpu"):
    import torch

    def there(x):
        is_bf16 = x.dtype.name == "bfloat16"
        return (torch.from_numpy(x.view(np.int16)).view(torch.bfloat16) if is_bf16 else torch.tensor(x)).to(device)

    def back(x):
        return x.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if x.dtype == torch.bfloat16 else x.numpy()

    return tuple(None if x is None else back(x.cpu()) for x in as_tuple(op(**convert(call, there))))


def from_paddle(op, call):
    import paddle

    # Paddle and NumPy exchange bf16 as uint16.
    def there(x):
        return paddle.to_tensor(x.view(np.uint16) if x.dtype.name == "bfloat16" else x)

    def back(x):
        return x.numpy().view(ml_dtypes.bfloat16) if x.dtype == paddle.bfloat16 else x.numpy()

    return tuple(None if x is None else back(x) for x in as_tuple(op(**convert(call, there))))


def assert_close(got, want, context=""):
    """Within 1e-5 of the largest result in f32, and two units in its last place in f16 and bf16."""
    scale = np.abs(want).max(initial=1e-30)
    unit = 2 ** np.floor(np.log2(scale)) * float(ml_dtypes.finfo(got.dtype).eps)
    bound = 1e-5 * scale if got.dtype == np.float32 else 2 * unit
    assert got.shape == want.shape, context
    assert np.abs(got.astype(np.float64) - want).max(initial=0) <= bound, context


def assert_matches(name, call, results, wanted):
    context = f"{name}({convert(call, lambda x: f'{x.dtype}{list(x.shape)}')})"
    first = next(iter(call.values()))
    for index, (got, want) in enumerate(zip(results, wanted, strict=True)):
        if want is None:
            assert got is None, context
            continue
        is_lse = name == ROUNDS_TO_INT8 and index == 1
        dtype = np.float32 if is_lse else first.dtype if want.dtype == np.float64 else want.dtype
        assert (got.dtype, got.shape) == (dtype, want.shape), context
        if name in EXACT:
            assert np.array_equal(got.astype(want.dtype), want), context
        elif is_lse:
            assert np.abs(got - want).max() < 0.05, context
        elif name == ROUNDS_TO_INT8:
            got = got.astype(np.float64)
            lengths = np.linalg.norm(got), np.linalg.norm(want)
            assert np.vdot(got, want) > 0.999 * lengths[0] * lengths[1], context
            assert abs(lengths[0] / lengths[1] - 1) < 0.02, context
        else:
            assert_close(got, want, context)


def check(name, call, *ways, op=None):
    wanted = defined(name, call)
    for way in ways or [from_numpy]:
        assert_matches(name, call, way(op or OPS[name], call), wanted)


def host_target():
    return f"cpu:{triton.runtime.driver.active.get_current_target().arch}"


def exported(name, examples, folder):
    oarlock.export(OPS[name], folder / "op.oar", examples=examples, targets=[host_target()])
    return oarlock.load(folder / "op.oar", name)


def check_bundle(name, form, folder):
    drawn = draw(name, form, dtype_for(name, form), 8, seed=1)
    loaded = exported(name, drawn, folder)
    for call in drawn:
        check(name, call, op=loaded)
