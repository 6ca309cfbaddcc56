"""Records `kernel[grid](...)`, through any autotuners and heuristics around the kernel."""

import copy
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITFunction

from .. import TraceError
from .._frameworks import is_library
from .._kernel import digest
from . import kernels
from .blame import present_line
from .descriptors import snapshot
from .expr import PROCESSORS, variables
from .likeness import check_likeness
from .numbers import expr_of, negate, pin, value_of
from .small_kernels import is_small_kernel
from .state import Place, Role, current
from .tensor import TracedTensor


class _Candidate(NamedTuple):
    label: str
    function: Any
    named: dict[str, Any]
    options: dict[str, Any]
    zeroed: list[Place]


def record(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    trace, kwargs = current(), dict(kwargs)
    tensors = list(_tensors((*args, *kwargs.values())))
    if not is_small_kernel(kernel):
        trace.record(tensors, [it for it in tensors if it.location.kind == "buffer"], None, "a launch")
        if name := next(filter(None, (it.unsure_view for it in tensors)), None):
            raise TraceError(f"`{name}` gives a view in PyTorch and a copy in Paddle; pass the kernel its stride()")
    if trace.skips_launches and not trace.choices.untuned:
        return
    grid = kwargs.pop("grid")
    if kwargs.pop("warmup", False):
        raise TraceError("a warm-up cannot be traced; the runtime compiles each kernel when it is first needed")
    written = [tensor.numel() == 0 for tensor in tensors if tensor.is_writable]
    if written and _is_skipped(written):
        return
    key: list[Any] = []
    candidates, grids = [], []
    # A grid may read what the config's `pre_hook` has just set.
    for candidate in _expand(kernel, args, kwargs, "", [], key):
        candidates.append(candidate)
        grids.append(_grid(grid, candidate.named))
    is_empty = [functools.reduce(operator.or_, (size == 0 for size in sizes)) for sizes in grids]
    # A launch that only some devices need stays in the plan, so that one variant serves them all.
    follows_device = PROCESSORS in variables(*(expr_of(size) for sizes in grids for size in sizes))
    if not follows_device and not any(candidate.zeroed for candidate in candidates) and _is_skipped(is_empty):
        return
    configs = []
    for candidate, sizes in zip(candidates, grids, strict=True):
        if trace.made_like and not is_library(candidate.function.__module__):
            check_likeness(candidate.function, candidate.named)
        source, operands = kernels.bind(candidate.function, candidate.named, candidate.options)
        source = trace.kernels.setdefault(source.id, source)
        configs.append(kernels.Config(candidate.label, source, tuple(map(expr_of, sizes)), operands, candidate.zeroed))
    # Tensors and floats say nothing that the runtime's own key does not.
    words = [kernels.constexpr(item) for item in key if isinstance(item, str)]
    identity = digest([(config.label, config.kernel.id) for config in configs], words)
    numbers = [expr_of(item) for item in key if isinstance(item, int)]
    trace.steps.append(kernels.Launch(candidates[0].function.__name__, identity, numbers, configs, present_line()))


def best_config(tuner: Any) -> Any:
    """The runtime would choose only when the op runs, so the function runs again with no choice."""
    trace = current()
    if tuner.base_fn.__code__ not in trace.choices.untuned:
        trace.choices.untuned.add(tuner.base_fn.__code__)
        trace.restart()
    if id(tuner) not in trace.best_configs:
        raise TraceError("best_config can be traced only after the op has launched that kernel")
    return trace.best_configs[id(tuner)]


def _tensors(values: tuple[Any, ...]) -> Iterator[TracedTensor]:
    for value in values:
        if isinstance(value, tuple):
            yield from _tensors(value)
        elif isinstance(tensor := kernels.tensor_in(value), TracedTensor):
            yield tensor


def _is_skipped(reasons: list[Any]) -> bool:
    """Constexprs made from a size of 0 seldom compile. A plan that does launch is right for empty tensors too."""
    has_work = negate(functools.reduce(operator.and_, reasons))
    return not pin(has_work, Role.UNGUARDED if value_of(has_work) else Role.CONSTEXPR)


def _expand(
    kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], label: str, zeroed: list[Place], key: list[Any]
) -> Iterator[_Candidate]:
    """One candidate for each config. `key` gains the values that the best one depends on."""
    positional = dict(zip(getattr(kernel, "arg_names", ()), args, strict=False))
    if isinstance(kernel, Heuristics):
        kwargs = dict(kwargs)
        for name, heuristic in kernel.values.items():
            kwargs[name] = heuristic(positional | kwargs)
        yield from _expand(kernel.fn, args, kwargs, label, zeroed, key)
    elif isinstance(kernel, Autotuner):
        named = positional | kwargs
        key += [named[name] for name in kernel.keys if name in named]
        # The tuner keeps a call's arguments on itself.
        tuner = copy.copy(kernel)
        tuner.nargs = positional
        configs = list(tuner.prune_configs(kwargs) if len(kernel.configs) > 1 else kernel.configs)
        if kernel.base_fn.__code__ in current().choices.untuned:
            current().best_configs[id(kernel)], configs = configs[0], configs[:1]
        for config in configs:
            chosen = config.all_kwargs()
            if conflicts := kwargs.keys() & chosen.keys():
                raise ValueError(f"{', '.join(sorted(conflicts))} cannot be both passed and tuned")
            text = ", ".join(f"{name}={kernels.constexpr(value)}" for name, value in chosen.items())
            cleared = _zeroed_by([functools.partial(config.pre_hook, named | chosen)] if config.pre_hook else [])
            yield from _expand(kernel.fn, args, kwargs | chosen, f"{label} {text}".strip(), zeroed + cleared, key)
    elif isinstance(kernel, JITFunction):
        options = {name: value for name, value in kwargs.items() if name not in kernel.arg_names}
        try:
            bound = kernel.signature.bind(*args, **{name: kwargs[name] for name in kwargs if name not in options})
        except TypeError as error:
            raise TypeError(f"{kernel.__name__}: {error}") from None
        bound.apply_defaults()
        cleared = _zeroed_by([functools.partial(hook, *args, **kwargs) for hook in kernel.pre_run_hooks])
        named = {name: snapshot(value) for name, value in bound.arguments.items()}
        yield _Candidate(label, kernel, named, options, zeroed + cleared)
    else:
        raise TraceError(f"a {type(kernel).__name__} around a kernel cannot be traced")


def _grid(grid: Any, named: dict[str, Any]) -> tuple[Any, ...]:
    sizes = tuple(grid(named) if callable(grid) else grid)
    if not 1 <= len(sizes) <= 3 or not all(
        hasattr(size, "__index__") and not isinstance(size, float) for size in sizes
    ):
        raise TypeError(f"a grid is one to three integers, not {sizes}")
    return (*sizes, 1, 1)[:3]


def _zeroed_by(hooks: list[Callable[[], object]]) -> list[Place]:
    steps = current().steps
    start = len(steps)
    for hook in hooks:
        hook()
    places = [step for step in steps[start:] if isinstance(step, Place)]
    if len(places) != len(steps) - start:
        raise TraceError("all that a pre_hook can do in an op is to zero_() whole tensors and to change descriptors")
    del steps[start:]
    return places
