"""Group norm and its gradients."""

from ... import ops
from .draw import Call, Draw


def calls(draw: Draw) -> list[Call]:
    norm = draw.normal(2, 12, 20, 20), draw.normal(12), draw.normal(12), 1e-5, 3
    assert ops.group_norm._backward
    return [(ops.group_norm, norm), (ops.group_norm._backward, (draw.normal(2, 12, 20, 20), *norm))]
