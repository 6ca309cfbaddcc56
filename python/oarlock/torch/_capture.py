"""What `torch.compile` puts in its graph for a call. It runs on fake tensors, which turns it into the custom op."""

from typing import Any

import torch

from .._op import by_id
from ._call import dispatch


def call_in_graph(op_id: str, *arguments: Any) -> list[Any]:
    return dispatch(by_id[op_id], arguments)


torch.compiler.allow_in_graph(call_in_graph)  # type: ignore[no-untyped-call]
