"""PyTorch's dialect. A `TorchFunctionMode` brings its functions here."""

import contextlib
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS
from torch._library.triton import set_wrap_triton_enabled
from torch.overrides import TorchFunctionMode

from ... import TraceError
from ..._dtypes import DType
from ..._frameworks import behind_custom_op
from .. import autograd
from ..device import seems_gpu
from ..dialect_choice import choose
from ..functions import Entry, framework_functions
from ..shadow import leaves
from ..state import Trace, current, intercepting_trace
from ..tensor import Shape, TracedTensor
from . import gpu
from .own import Dialect
from .patches import Patch, patched

_SYMBOLS: dict[type, type] = {int: torch.SymInt, float: torch.SymFloat}
# For a call of PyTorch's own `apply`: what restores `forward`, and whether gradients were on before it.
_pending: weakref.WeakKeyDictionary[Trace, tuple[contextlib.ExitStack, bool]] = weakref.WeakKeyDictionary()


class _Size(Shape):
    def __eq__(self, other: object) -> Any:
        return not isinstance(other, list) and super().__eq__(other)

    __hash__ = Shape.__hash__


class _Mode(TorchFunctionMode):
    def __torch_function__(self, function: Any, classes: object, args: Any = (), kwargs: Any = None) -> Any:
        return DIALECT.intercept(function, args, kwargs or {})


class _Torch(Dialect):
    name = "torch"
    tensor_class = torch.Tensor

    def dtype(self, element: DType) -> Any:
        return getattr(torch, element)

    def shape(self, sizes: Sequence[Any]) -> Any:
        return _Size(sizes)

    def device(self, trace: Trace) -> Any:
        with torch._C.DisableTorchFunction():
            return torch.device("cuda", 0) if seems_gpu(trace) else torch.device("cpu")

    def default_dtype(self, trace: Trace) -> Any:
        return trace.setting(torch.get_default_dtype)

    def is_autocast(self, trace: Trace) -> bool:
        return bool(trace.setting(torch.is_autocast_enabled, self.device(trace).type))

    def may_autocast(self, trace: Trace, element: DType) -> bool:
        return self.is_autocast(trace) and element != trace.setting(torch.get_autocast_dtype, self.device(trace).type)

    def records_gradients(self) -> bool:
        return torch.is_grad_enabled()

    def grad_mode(self, is_enabled: bool) -> contextlib.AbstractContextManager[Any]:
        return torch.set_grad_enabled(is_enabled)

    @contextlib.contextmanager
    def intercepting(self) -> Iterator[None]:
        # What is under `torch.compile` runs as it is written.
        dynamo = sys.modules.get("torch._dynamo.eval_frame")
        eager = [(dynamo, name, _no_callback) for name in ["_callback_from_stance"] if hasattr(dynamo, name)]
        # The op's caller may have turned modes off.
        with patched([*_PATCHES, *eager]), set_wrap_triton_enabled(False), torch._C._EnableTorchFunction(), _Mode():
            yield

    def intercept(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        trace, entry = intercepting_trace(), _entries().get(function)
        is_traced = any(type(it) is TracedTensor for it in leaves([*args, *kwargs.values()]))
        if not is_traced and not (trace and entry and entry.is_factory):
            return function(*args, **kwargs)
        current().symbol_classes = {}
        choose(current(), self.name)
        if any(issubclass(type(it), torch.Tensor) for it in leaves(args)):
            raise TraceError("this has a tensor from outside the op; make that a parameter")
        if custom := OPDEFS.get(getattr(function, "_qualified_op_name", None) or getattr(function, "_name", "")):
            # PyTorch leaves a mode while that handles a call.
            with _Mode():
                return _call_custom_op(custom, args, kwargs)
        if not entry:
            name = torch.overrides.resolve_name(function) or function
            raise TraceError(f"`{name}` cannot be traced; compute it in a kernel, or outside the op")
        return entry(*args, **kwargs)

    def before_call(self, trace: Trace, callee: Any, has_tensor: bool) -> None:
        if not inspect.isbuiltin(callee):
            return
        # PyTorch parses arguments before a mode sees them, and would fix the value of any symbol but its own.
        if (entry := _entries().get(callee)) and (entry.is_factory or has_tensor):
            choose(trace, self.name)
            trace.symbol_classes = _SYMBOLS
        elif callee.__name__ == "apply" and isinstance(kind := callee.__self__, torch.autograd.function.FunctionMeta):
            # `norm = Norm.apply` was bound before the trace, and will go straight to `forward`.
            patch = trace.cleanup.enter_context(contextlib.ExitStack())
            patch.enter_context(patched([(kind, "forward", functools.partial(_forward, kind))]))
            _pending[trace] = patch, torch.is_grad_enabled()


@functools.cache
def _entries() -> dict[Any, Entry]:
    return {getattr(owner, name): entry for owner, name, entry in framework_functions(torch)}


def _no_callback(stock: Any, callback: Any) -> None:
    pass


def _call_custom_op(custom: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """One from `torch.library.custom_op` or `triton_op`."""
    kernels, device = custom._backend_fns, DIALECT.device(current()).type
    if not (kernel := kernels.get(device) or kernels.get(None)):
        raise TraceError(f"{custom._qualname} has no kernel for the device {device}")
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, custom._qualname)
    if any(map(has_kernel, ["AutocastCPU", "AutocastCUDA"])) and DIALECT.is_autocast(current()):
        raise TraceError(f"autocast may change the dtypes of {custom._qualname}; turn it off around the op")
    if not custom._backward_fn:
        return kernel(*args, **kwargs)
    bound = inspect.signature(behind_custom_op(custom)).bind(*args, **kwargs)
    bound.apply_defaults()

    def forward(context: autograd.Context) -> Any:
        results = kernel(*bound.args, **bound.kwargs)
        keywords = {"keyword_only_inputs": bound.kwargs} if bound.kwargs else {}
        if custom._setup_context_fn:
            custom._setup_context_fn(ctx=context, inputs=bound.args, output=results, **keywords)
        return results

    kind = types.SimpleNamespace(__name__=custom._name, backward=custom._backward_fn)
    return autograd.apply(kind, forward, bound.args)


def _apply(stock: Any, /, *args: Any, **kwargs: Any) -> Any:
    return apply(stock.__self__, stock.__self__.forward, args, kwargs)


def _forward(kind: Any, stock: Any, /, *args: Any, **kwargs: Any) -> Any:
    if current() not in _pending:  # Another thread's trace has replaced it.
        return stock(*args, **kwargs)
    patch, had_gradients = _pending.pop(current())
    patch.close()
    with torch.set_grad_enabled(had_gradients):
        return apply(kind, stock, args[takes_context(kind) :], kwargs)


def takes_context(kind: Any) -> bool:
    return kind.setup_context is torch.autograd.Function.setup_context


def apply(kind: Any, forward: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    choose(trace := current(), "torch")
    if kwargs or not takes_context(kind):
        bound = inspect.signature(forward).bind(*[None] * takes_context(kind), *args, **kwargs)
        bound.apply_defaults()
        args, kwargs = bound.args[takes_context(kind) :], bound.kwargs
    # `custom_fwd` looks for PyTorch's own tensors.
    wanted = inspect.getclosurevars(forward).nonlocals.get("cast_inputs") if inspect.isfunction(forward) else None
    floats = [it for it in leaves(args) if type(it) is TracedTensor and it.element.is_floating_point]
    if wanted and any(it.element not in (wanted, "float64") for it in floats) and DIALECT.is_autocast(trace):
        raise TraceError(f"custom_fwd cannot cast an op's tensors; pass them as {wanted}, or turn autocast off")

    def run(context: autograd.Context) -> Any:
        if takes_context(kind):
            return forward(context, *args, **kwargs)
        kind.setup_context(context, tuple(args), results := forward(*args, **kwargs))
        return results

    return autograd.apply(kind, run, args)


_PATCHES: list[Patch] = [*gpu.patches(torch.cuda, torch.accelerator), (torch.autograd.Function, "apply", _apply)]
if inspect.isfunction(getattr(torch.autograd.Function.apply, "__func__", None)):
    # PyTorch 2.11 has it in Python. One that was bound before the trace looks for tensors, and then calls its base's.
    _PATCHES.append((torch._functorch.utils, "unwrap_dead_wrappers", lambda stock, args: args))
    _PATCHES.append((torch.autograd.function._SingleLevelFunction, "apply", _apply))
DIALECT = _Torch()
