"""Layers that stand in for Paddle's own, with the same state dicts."""

import copy
from typing import Any

import paddle
from paddle import nn

from .. import ops


class FusedGroupNorm(nn.GroupNorm):
    activation: str | None

    @classmethod
    def of(cls, stock: nn.GroupNorm, activation: str | None) -> "FusedGroupNorm":
        """It shares the parameters and hooks of `stock`."""
        layer: FusedGroupNorm = copy.copy(stock)
        layer.__class__ = cls
        layer.activation = activation
        return layer

    def forward(self, input: Any) -> Any:
        if input.dtype == paddle.float64:
            y = nn.functional.group_norm(
                input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
            )
            return nn.functional.silu(y) if self.activation else y
        return ops.group_norm(
            input, self.weight, self.bias, self._epsilon, self._num_groups, self._data_format, self.activation
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activation={self.activation}"


class Int8Linear(nn.Layer):
    """Holds only the quantised weight, but shows it to state dicts as the `weight` of a `Linear`."""

    _dtype: Any

    def __init__(self, stock: nn.Linear) -> None:
        super().__init__(dtype=stock.weight.dtype)
        self._weight_name = stock.weight.name
        self._forward_pre_hooks, self._forward_post_hooks = stock._forward_pre_hooks, stock._forward_post_hooks
        self.training = stock.training
        qweight, scales = ops.quantize_weight_int8(stock.weight.detach())
        self.register_buffer("qweight", qweight, persistable=False)
        self.register_buffer("scales", scales, persistable=False)
        self.bias = stock.bias

    def forward(self, input: Any) -> Any:
        return ops.weight_only_int8(input, self.qweight, self.scales, self.bias)

    @property
    def weight(self) -> Any:
        """A copy, as rounded. Setting the whole of it sets the layer's weight."""
        weight = ((self.qweight.astype("float32").T - 128) * self.scales).astype(self._dtype).contiguous()
        if isinstance(weight, paddle.Tensor):
            # Paddle loads a state dict by calling `set_value` on each of its tensors.
            weight.name, weight.set_value, weight.copy_ = self._weight_name, self._set_weight, self._set_weight
        return weight

    def _apply(self, func: Any, device: Any, dtype: Any, *others: Any, **named: Any) -> Any:
        """A change of dtype is for the bias and the state dict. The buffers only move."""
        buffers, kept = dict(self._buffers), self._dtype
        self._buffers.clear()
        try:
            return super()._apply(func, device, dtype, *others, **named)
        finally:
            self._buffers.update({name: it if device is None else it.to(device) for name, it in buffers.items()})
            self._dtype = dtype or kept

    def _set_weight(self, value: Any, *_: object) -> None:
        weight = paddle.empty(self.qweight.shape[::-1], self._dtype).to(self.qweight.place)
        weight.set_value(value)
        qweight, scales = ops.quantize_weight_int8(weight)
        self.qweight.set_value(qweight)
        self.scales.set_value(scales.astype(self.scales.dtype))

    def _state_dict_impl(
        self,
        destination: Any = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        include_non_persistable_buffer: bool = False,
        *others: Any,
        **named: Any,
    ) -> Any:
        destination = {} if destination is None else destination
        # A graph asks for the buffers themselves.
        if not include_non_persistable_buffer:
            destination[f"{structured_name_prefix}weight"] = self.weight
        return super()._state_dict_impl(
            destination, include_sublayers, structured_name_prefix, include_non_persistable_buffer, *others, **named
        )

    def extra_repr(self) -> str:
        return f"in_features={self.qweight.shape[1]}, out_features={self.qweight.shape[0]}"
