"""Where a level is stored."""

import triton
import triton.language as tl


@triton.jit
def weight_offsets(
    output: tl.tensor, input: tl.tensor, outputs: tl.tensor, inputs: tl.tensor, TRANSPOSED: tl.constexpr
) -> tl.tensor:
    return output * inputs + input if TRANSPOSED else input * outputs + output
