"""The passes, in order."""

from . import attention, convolutions, linear, norms, operators, pointwise
from .graph import Graph
from .report import Report
from .simplify import simplify


def rewrite(graph: Graph, report: Report, *, has_gpu: bool, quantize: bool) -> None:
    """One graph serves every target, so with a GPU among them it gets only the rewrites that pay there."""
    # The second round merges what the first has made alike.
    simplify(graph)
    simplify(graph)
    attention.fuse_attention(graph, report, has_gpu)
    norms.fuse_row_norms(graph, report)
    norms.fuse_group_norms(graph, report)
    simplify(graph)
    if has_gpu:
        linear.quantize_for_gpu(graph, report, quantize)
        norms.fuse_residuals(graph, report)
    else:
        linear.find_linears(graph, report, quantize)
        linear.split_gates(graph)
        convolutions.take_convolutions(graph, report)
        simplify(graph)
        pointwise.fuse_products(graph, report)
        norms.fuse_residuals(graph, report)
        pointwise.fuse_groups(graph, report)
        linear.pack_weights(graph)
    operators.absorb_views(graph)
    if not has_gpu:
        pointwise.copy_views(graph)
    graph.prune()
