"""`paddle.incubate.jit.inference`, with the model optimised between its saving and its loading."""

import functools
from typing import Any
from unittest import mock

import paddle
from paddle.incubate.jit import inference_decorator

from . import _save


class _Engine(inference_decorator.InferenceEngine):
    def __init__(self, options: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.options = options

    def to_static_model(self, func: Any, inputs: list[Any], /, *args: Any, **kwargs: Any) -> None:
        from ._optimizer import optimize_in_place

        super().to_static_model(func, inputs, *args, **kwargs)
        tensors = [it for it in inputs if isinstance(it, paddle.Tensor)]
        sample = {f"arr_{index}": it.numpy() for index, it in enumerate(tensors)}
        print(optimize_in_place(self.save_path, inputs=sample, targets=_save.default_targets()[-1:], **self.options))
        paddle.base.core.load_op_meta_info_and_register_op(f"{self.save_path}_package.so")


def inference(function: Any = None, *, quantize: bool = False, check: bool = True, **options: Any) -> Any:
    """Does what `paddle.incubate.jit.inference` does, with the rewrites of `oarlock optimize` for the current device.

    The model is checked on the inputs of the call that saves it. The other options are Paddle's.
    """
    engine = functools.partial(_Engine, {"quantize": quantize, "check": check})

    def with_engine(decorate: Any, *args: Any, **kwargs: Any) -> Any:
        # Paddle makes its engine as it decorates, and has no hook.
        with mock.patch.object(inference_decorator, "InferenceEngine", engine):
            return decorate(*args, **kwargs)

    decorated = with_engine(paddle.incubate.jit.inference, function, **options)
    return functools.partial(with_engine, decorated) if function is None else decorated
