"""Linear layers with int8 weights."""

from ... import ops
from .draw import Call, Draw


def calls(draw: Draw) -> list[Call]:
    levels, scales = draw.rng.integers(0, 256, (80, 96), "uint8"), draw.rng.uniform(1e-3, 2e-3, 80).astype("float32")
    return [
        (ops.quantize_weight_int8, (draw.normal(96, 80),)),
        *((ops.weight_only_int8, (draw.normal(rows, 96), levels, scales, draw.normal(80))) for rows in (1, 37)),
    ]
