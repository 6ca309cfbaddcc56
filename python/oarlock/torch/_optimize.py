"""Gives a model the layers of `_norms.py`."""

import torch


def optimize(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """Has `model` use Oarlock's ops for inference, in place. Returns the layers that changed, by name."""
    # It imports Triton, which the users of a bundle may lack.
    from . import _norms

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected a torch.nn.Module, not {type(model).__name__}; for a pipeline, pass each model")
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError("a TorchScript module has no layers to replace; optimize the model that it was made from")
    changed = {}
    for name, layer in model.named_modules():
        # A subclass, or a layer with a `forward` of its own, may compute something else.
        if type(layer) in _norms.REPLACEMENTS and "forward" not in vars(layer):
            layer.__class__ = _norms.REPLACEMENTS[type(layer)]
            changed[name] = layer
    return changed
