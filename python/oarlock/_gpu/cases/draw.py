"""Random arguments for the calls of `oarlock selftest`."""

from typing import Any

import numpy as np

from ..._op import Op

Call = tuple[Op, tuple[Any, ...]]


class Draw:
    """The same arrays on every run, in one float type."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.rng = dtype, np.random.default_rng(0)

    def normal(self, *shape: int) -> Any:
        return self.rng.standard_normal(shape, np.float32).astype(self.dtype)

    def several(self, count: int, *shape: int) -> list[Any]:
        return [self.normal(*shape) for _ in range(count)]
