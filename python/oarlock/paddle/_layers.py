"""Layers that stand in for Paddle's own, with the same attributes, hooks and state dicts."""

import copy
from typing import Any

import paddle
from paddle import nn

from .. import ops
from . import _layout
from ._quantized import QuantizedWeight


def is_stock(layer: nn.Layer | None, *kinds: type) -> bool:
    """A subclass, or a layer with a `forward` of its own, may compute something else."""
    return type(layer) in kinds and "forward" not in vars(layer)


def copy_as(kind: type, stock: nn.Layer) -> Any:
    """The copy shares the parameters and hooks of `stock`."""
    layer = copy.copy(stock)
    object.__setattr__(layer, "__class__", kind)
    return layer


class FusedGroupNorm(nn.GroupNorm):
    def forward(self, input: Any, activation: str | None = None) -> Any:
        weight, bias, epsilon, groups = self.weight, self.bias, self._epsilon, self._num_groups
        if input.dtype == paddle.float64:
            y = nn.functional.group_norm(input, groups, epsilon, weight, bias, self._data_format)
            return nn.functional.silu(y) if activation else y
        if self._data_format == "NCHW" and _layout.is_image_in_graph(input):
            last = _layout.twin_of(input)
            if last is not None:
                return _layout.to_first(ops.group_norm(last, weight, bias, epsilon, groups, "NHWC", activation))
        return ops.group_norm(input, weight, bias, epsilon, groups, self._data_format, activation)


class ChannelsLastConv2D(nn.Conv2D):
    """Takes and returns NCHW, like the layer that it replaces."""

    def forward(self, x: Any) -> Any:
        if not _layout.is_image_in_graph(x) or self.weight.dtype not in _layout.DTYPES:
            return nn.Conv2D.forward(self, x)
        window = self._stride, self._padding, self._dilation, self._groups
        return _layout.to_first(nn.functional.conv2d(_layout.to_last(x), self.weight, self.bias, *window, "NHWC"))


class FusingSequential(nn.Sequential):
    """Only a call of both layers is fused, so each still means what it did, alone or in a slice."""

    def forward(self, input: Any) -> Any:
        layers, fused = list(self._sub_layers.values()), False
        for layer, following in zip(layers, [*layers[1:], None]):  # noqa: B905 (SOT knows no `strict`)
            if fused:
                fused = False
            elif can_fuse(layer, following):
                input, fused = layer(input, "silu"), True
            else:
                input = layer(input)
        return input


def can_fuse(norm: nn.Layer, following: Any) -> bool:
    """A hook would see the difference."""
    if not is_stock(norm, FusedGroupNorm) or not is_stock(following, nn.Silu, nn.Swish):
        return False
    hooks = norm._forward_pre_hooks, norm._forward_post_hooks, following._forward_pre_hooks
    return sum(map(len, [*hooks, following._forward_post_hooks])) == 0


class Int8Linear(nn.Linear):
    """Holds only the quantised weight, but shows it as the `weight` of a `Linear`."""

    _quantized: QuantizedWeight

    @classmethod
    def of(cls, stock: nn.Linear) -> "Int8Linear":
        quantized = QuantizedWeight(stock.weight)
        layer: Int8Linear = copy_as(cls, stock)
        for name in "_parameters", "_buffers", "_non_persistable_buffer_names_set":
            layer.__dict__[name] = copy.copy(getattr(stock, name))
        del layer._parameters["weight"]
        layer._quantized = quantized
        layer.register_buffer("qweight", quantized.qweight, persistable=False)
        layer.register_buffer("scales", quantized.scales, persistable=False)
        return layer

    def forward(self, input: Any) -> Any:
        if self._quantized.is_lent:
            self._quantized.refresh()
        return ops.weight_only_int8(input, self.qweight, self.scales, self.bias)

    @property
    def weight(self) -> Any:
        """The weight, as rounded. What is written to it, or to a view of it, is quantised."""
        if paddle.in_dynamic_mode():
            return self._quantized.lend()
        return self._quantized.dequantized(self.qweight, self.scales)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif isinstance(value, paddle.base.framework.Parameter):
            # It may be trained, or tied to another layer's, so this becomes a plain layer again.
            del self._quantized, self.qweight, self.scales
            object.__setattr__(self, "__class__", nn.Linear)
            self.__dict__["_parameters"] = type(self._parameters)({"weight": value, **self._parameters})
        else:
            self.weight.set_value(value)

    def __getstate__(self) -> dict[str, Any]:
        self._quantized.refresh()
        return dict(vars(self))

    def _apply(self, func: Any, device: Any, dtype: Any, *others: Any, **named: Any) -> Any:
        """A change of dtype is for the bias and `weight`. The buffers only move."""
        self._quantized.convert(
            lambda it: func(it, device, None, None), lambda it: func(it, device, dtype, None), dtype
        )
        buffers = {name: self._buffers.pop(name) for name in ("qweight", "scales")}
        try:
            return super()._apply(func, device, dtype, *others, **named)
        finally:
            self._buffers.update(buffers)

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
        if include_non_persistable_buffer:
            self._quantized.refresh()
        else:
            destination[f"{structured_name_prefix}weight"] = self.weight
        return super()._state_dict_impl(
            destination, include_sublayers, structured_name_prefix, include_non_persistable_buffer, *others, **named
        )

    def extra_repr(self) -> str:
        return f"in_features={self.qweight.shape[1]}, out_features={self.qweight.shape[0]}"
