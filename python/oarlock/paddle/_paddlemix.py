"""Puts Oarlock's ops in the place of PaddleMIX's `triton_ops`."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from paddle.nn import functional

from .._profile.frameworks import after_import

_PACKAGE = "paddlemix.triton_ops"


def patch_paddlemix() -> None:
    """Makes `paddlemix.triton_ops` run Oarlock's ops, before or after it is imported, or with no PaddleMIX at all.

    Also supplies `scaled_dot_product_attention_`, which ppdiffusers adds to `paddle.nn.functional` only on a GPU.
    """
    if "paddlemix" not in sys.modules and not importlib.util.find_spec("paddlemix"):
        _add_package("paddlemix")
    if (parent := sys.modules.get("paddlemix")) and not hasattr(parent, "triton_ops"):
        vars(parent)["triton_ops"] = _add_package(_PACKAGE)
    if _PACKAGE in sys.modules:
        _replace_ops(sys.modules[_PACKAGE])
    else:
        after_import({_PACKAGE: _replace_ops})
    vars(functional).setdefault("scaled_dot_product_attention_", scaled_dot_product_attention_)


def _add_package(name: str) -> ModuleType:
    return sys.modules.setdefault(name, importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True)))


def _replace_ops(package: ModuleType) -> None:
    """What else the package has, such as `paddle_use_triton`, stays."""
    from .. import ops

    theirs = {name: vars(package)[name] for name in ops.__all__ if name in vars(package)}
    # Any module may have imported them by name, and under another.
    ours = {id(function): getattr(ops, name) for name, function in theirs.items() if callable(function)}
    for module in [module for module in sys.modules.copy().values() if type(module) is ModuleType]:
        vars(module).update({name: ours[id(it)] for name, it in vars(module).copy().items() if id(it) in ours})
    vars(package).update({name: getattr(ops, name) for name in ops.__all__})
    vars(package)["__all__"] = sorted({*getattr(package, "__all__", ()), *ops.__all__})


def scaled_dot_product_attention_(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    training: bool = True,
    attention_op: str | None = None,
) -> Any:
    """On [batch, tokens, heads, dim]. As in ppdiffusers, a causal call ignores `attn_mask`."""
    from ..ops import attention

    if dropout_p and training:
        raise ValueError(f"Oarlock's attention has no dropout, and dropout_p is {dropout_p}; pass training=False")
    return attention(query, key, value, "NHD", bool(is_causal), scale, None if is_causal else attn_mask)
