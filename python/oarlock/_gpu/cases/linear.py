"""Linear layers with int8 weights."""

from ... import ops
from .draw import Call, Draw


def calls(draw: Draw) -> list[Call]:
    def layer(rows: int, inputs: int, outputs: int, transposed: bool) -> Call:
        levels = draw.rng.integers(0, 256, (outputs, inputs) if transposed else (inputs, outputs), "uint8")
        scales = draw.rng.uniform(1e-3, 2e-3, outputs).astype("float32")
        return ops.weight_only_int8, (draw.normal(rows, inputs), levels, scales, draw.normal(outputs), transposed)

    return [
        (ops.quantize_weight_int8, (draw.normal(96, 80),)),
        # Long rows are split among programs, and odd ones are of no use to TMA.
        layer(1, 1104, 83, True),
        layer(5, 1112, 80, False),
        layer(13, 1112, 80, False),
        layer(20, 272, 83, True),
        layer(37, 1104, 83, True),
        layer(1030, 99, 83, True),
        # On 132 processors, these take each of the large tiles for sm_90.
        layer(150, 1104, 200, True),
        layer(380, 144, 5000, True),
        layer(760, 144, 4104, True),
        layer(2040, 144, 4080, True),
    ]
