"""Tells Paddle's `to_static` to call an op as it is, and not to translate its Python. Nothing here imports Paddle."""

import sys
from typing import NoReturn


class _Options:
    not_convert = True

    def need_transform(self, mode: object) -> bool:
        return False

    def need_capture_control_flow(self) -> bool:
        return False


class OpaqueToPaddle:
    ___jit_transform_options___ = _Options()

    @property
    def __self__(self) -> NoReturn:
        """Paddle 3.0's SOT reads no options. It asks for this, and then looks in its list of Paddle's functions."""
        sot = sys.modules.get("paddle.jit.sot.utils.utils")
        if sot and sys.modules["paddle"].__version__.startswith("3.0.") and self not in sot.paddle_api_list:
            sot.paddle_api_list.append(self)
        raise AttributeError("__self__")


setattr(OpaqueToPaddle, "__jst_not_to_static", _Options())  # Paddle 3.0's name for them.
