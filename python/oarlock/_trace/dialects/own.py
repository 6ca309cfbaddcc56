"""Oarlock's own dialect, which the frameworks' are variations of."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ... import TraceError
from ..._dtypes import DType
from ..blame import missing_attribute
from ..dtypes import traced_dtype
from ..state import Trace
from ..tensor import Shape

_NO_DEVICE = "a traced tensor has no framework's device here; oarlock.device() says where the op runs"


class _Device:
    """It can only be passed on."""

    def __getattr__(self, name: str) -> NoReturn:
        raise missing_attribute(name, _NO_DEVICE)

    def _refuse(self, *args: object) -> NoReturn:
        raise TraceError(_NO_DEVICE)

    __eq__ = __hash__ = __repr__ = _refuse


class Dialect:
    name = "own"
    tensor_class: type | None = None

    def dtype(self, element: DType) -> Any:
        return traced_dtype(element)

    def shape(self, sizes: Sequence[Any]) -> Any:
        return Shape(sizes)

    def device(self, trace: Trace) -> Any:
        return _Device()

    def default_dtype(self, trace: Trace) -> Any:
        return "float32"

    def is_autocast(self, trace: Trace) -> bool:
        return False

    def may_autocast(self, trace: Trace, element: DType) -> bool:
        """Whether a matrix product might be computed in another dtype."""
        return self.is_autocast(trace)

    def records_gradients(self) -> bool:
        return True

    def grad_mode(self, is_enabled: bool) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def intercepting(self) -> contextlib.AbstractContextManager[Any]:
        """Within the block, the framework's functions are traced."""
        return contextlib.nullcontext()

    def intercept(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def before_call(self, trace: Trace, callee: Any, has_tensor: bool) -> None:
        """The user's code is about to call it."""


DIALECT = Dialect()
