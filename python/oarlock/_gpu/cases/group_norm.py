"""Group norm and its gradients."""

from ... import ops
from .draw import Call, Draw

# A shape, its groups and its format.
SHAPES = [
    # Groups that a program holds in registers.
    ((2, 21, 8, 25), 3, "NCHW"),
    ((3, 5, 7, 120), 3, "NHWC"),
    # Groups that are split over programs, read in vectors and by single values.
    ((1, 6, 136, 125), 2, "NCHW"),
    ((2, 15, 37, 31), 3, "NCHW"),
    # Groups that straddle columns of channels, and narrow ones.
    ((2, 29, 23, 240), 8, "NHWC"),
    ((1, 45, 41, 39), 13, "NHWC"),
    # Vectors that span two channels.
    ((2, 24, 7, 7), 3, "NCHW"),
    ((1, 16, 83, 79), 2, "NCHW"),
    # Small images, whose gradients take one tile.
    ((2, 150, 7, 7), 3, "NCHW"),
    ((2, 58, 14, 14), 2, "NCHW"),
]


def calls(draw: Draw) -> list[Call]:
    assert ops.group_norm._backward
    drawn: list[Call] = []
    for index, (shape, groups, data_format) in enumerate(SHAPES):
        parameters = draw.several(2, shape[data_format.index("C")])
        norm = draw.normal(*shape), *parameters, 1e-5, groups, data_format, "silu" if index % 3 else None
        drawn += [(ops.group_norm, norm), (ops.group_norm._backward, (draw.normal(*shape), *norm))]
    return drawn
