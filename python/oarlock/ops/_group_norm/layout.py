"""The checks of group norm's arguments."""

import math

import oarlock

from .._checks import Tensor, require_axes, require_choice, require_float, require_floats_of_shape

CHANNELS_FIRST, CHANNELS_LAST = ("NCL", "NCHW", "NCDHW"), ("NLC", "NHWC", "NDHWC")


class Layout:
    """Checked arguments, seen as samples of channels by pixels. `last` says that channels are innermost in memory."""

    def __init__(
        self, sample: Tensor, weight: Tensor, bias: Tensor, num_group: int, data_format: str, activation: str | None
    ) -> None:
        require_choice("data_format", data_format, CHANNELS_FIRST + CHANNELS_LAST)
        require_choice("activation", activation, (None, "silu"))
        self.last, self.silu = data_format in CHANNELS_LAST, activation == "silu"
        require_float(sample=sample)
        require_axes("batch, ..., channels" if self.last else "batch, channels, ...", sample=sample)
        self.batch, *sizes = sample.shape
        self.channels = sizes.pop(-1 if self.last else 0)
        self.pixels = math.prod(sizes)
        oarlock.require(num_group > 0, f"num_group must be positive, not {num_group}")
        message = f"num_group must divide the {self.channels} channels of sample, but is {num_group}"
        oarlock.require(self.channels % num_group == 0, message)
        require_floats_of_shape([self.channels], weight=weight, bias=bias)
        self.groups, self.per_group = num_group, self.channels // num_group
        # PyTorch's channels_last: axis 1 holds the channels, and is innermost.
        self.permuted = not self.last and not sample.is_contiguous()
        self.last |= self.permuted

    def arranged(self, tensor: Tensor) -> Tensor:
        """A tensor of the sample's shape, copied unless it is in the order of memory that the kernels expect."""
        if not self.permuted:
            return tensor.contiguous()
        return tensor.permute(0, *range(2, tensor.ndim), 1).contiguous() if tensor.is_contiguous() else tensor
