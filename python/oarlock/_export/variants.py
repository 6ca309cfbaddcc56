"""From the user's examples and ranges to the variants of one op."""

import collections
import dataclasses
import operator
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from .._dtypes import dtype_of
from .._op import Op
from .._signature import Spec
from .._targets import Device
from .._trace.bounds import bounds
from .._trace.expr import DEVICE_FIGURES, Expr, evaluate, make, variable_name, variables
from .._trace.run import Function
from .._trace.state import Place, Role, Trace
from .explore import Explorer, covers, guards
from .solve import Box

Ranges = Mapping[str, tuple[int, int]]


@dataclasses.dataclass
class Variant:
    trace: Trace
    # Whether the export fails if its kernels do not compile.
    is_needed: bool
    # The known values of each example that led to it, which its kernels are specialised for.
    examples: list[dict[Expr, Any]]
    targets: list[str] = dataclasses.field(default_factory=list)


class Collector:
    """For one target."""

    def __init__(self, op: Op, device: Device, ranges: Ranges, max_variants: int) -> None:
        if op._function is None:
            raise TypeError(f"{op.name} was loaded from a bundle; export the op that it was made from")
        self.op, self.ranges, self.max_variants = op, ranges, max_variants
        self.function = Function(op.name, op._parameters, op._function, device, op._is_backward)
        self.variants: list[Variant] = []
        # Those with no unknown size, to tune ahead on.
        self.examples: list[list[Any]] = []
        # The keys of `ranges` that some example has had, and the names that they could be.
        self.used_ranges: set[str] = set()
        self.names: set[str] = set()
        # What any trace asked of its target.
        self.asked: set[str] = set()
        self._explorers: list[tuple[Explorer, list[Trace]]] = []

    def add_example(self, example: Any) -> None:
        arguments = self.specs(example)
        self._explore(arguments, self._box(arguments), True)
        # Paddle and C callers, and tensors in any other layout, need the row-major variants.
        plain = [dataclasses.replace(it, is_channels_last=False) if isinstance(it, Spec) else it for it in arguments]
        if plain != arguments:
            self._explore(plain, self._box(plain), True)

    def use_device(self, device: Device) -> None:
        """Later examples are traced for it. It has the same target."""
        self.function = dataclasses.replace(self.function, device=device)
        self._explorers.clear()

    def guarded_figures(self) -> set[Expr]:
        """The device's figures that decide which variant a call needs."""
        conditions = (it for variant in self.variants for it in variant.trace.conditions if it.role in _SPLITTING)
        return {it for it in variables(*(condition.expr for condition in conditions)) if it in DEVICE_FIGURES}

    def add_backward_of(self, forward: "Collector") -> None:
        """Covers the calls that the forward op's variants lead to."""
        for explorer, traces in forward._explorers:
            for trace in traces:
                arguments, box = self._backward_call(forward.op, explorer, trace, trace is traces[0])
                self._explore(arguments, box, trace is traces[0])

    def results_vary(self, trace: Trace) -> bool:
        alike = (variant.trace for variant in self.variants if variant.trace.accepts == trace.accepts)
        return any(other.result_formulas() != trace.result_formulas() for other in alike)

    def specs(self, example: Any) -> list[Any]:
        """An example's arguments, as a trace takes them."""
        arguments = []
        for parameter, value in zip(self.op._parameters, bind_example(self.op, example), strict=True):
            if parameter.kind != "tensor":
                arguments.append(parameter.convert(value))
            elif hasattr(value, "shape") and hasattr(value, "dtype"):
                shape = [-1 if size is None else operator.index(size) for size in value.shape]
                strides = _strides(value) if parameter.strided or parameter.mutated else None
                is_channels_last = parameter.channels_last and _is_channels_last(value)
                arguments.append(Spec(shape, dtype_of(value.dtype), strides, is_channels_last=is_channels_last))
            elif value is None and parameter.optional:
                arguments.append(None)
            else:
                raise TypeError(f"an example of {self.op.name}: {parameter.name} must have a shape and a dtype")
        return arguments

    def _box(self, arguments: list[Any]) -> Box:
        box, names = {}, [parameter.name for parameter in self.op._parameters]
        for variable in self.function.variables(arguments):
            if variable.op not in ("size", "attribute", "item"):
                continue
            spellings = [variable_name(variable, names)]
            self.names.add(spellings[0])
            if variable.op == "size":
                index, axis = variable.args
                spellings.append(f"{names[index]}.shape[{axis - len(arguments[index].shape)}]")
            for key in (*spellings, *(f"{self.op.name}:{spelling}" for spelling in spellings)):
                if key in self.ranges:
                    self.used_ranges.add(key)
                    box[variable] = self.ranges[key]
                    if variable.op == "size" and box[variable][0] < 0:
                        raise ValueError(f"the range of {key} begins below 0")
        return box

    def _explore(self, arguments: list[Any], box: Box, is_example: bool) -> None:
        explorer = Explorer(self.function, arguments, box)
        explorer.asked = self.asked
        given = self.function.variables(arguments)
        known = {variable: value for variable, value in given.items() if variable.op != "size" or value >= 0}
        if is_example and known == given and arguments not in self.examples:
            self.examples.append(arguments)
        traces: list[Trace] = []
        for trace in explorer.variants(any_strides=True):
            traces.append(trace)
            self._add(trace, explorer.is_named(trace), known if is_example else {})
            if sum(_launches(variant.trace) for variant in self.variants) > self.max_variants:
                raise ValueError(self._too_many(explorer))
        if names := ", ".join(sorted(map(explorer.name, explorer.doubts))):
            problem = f"{self.op.name}: the search for variants may have missed some values of {names}"
            warnings.warn(f"{problem}; add an example for any call that the bundle refuses", stacklevel=8)
        if crash := next(filter(explorer.is_named, explorer.crashes), None):
            where = ", ".join(f"{explorer.name(it)} = {crash.values[it]}" for it in explorer.named)
            warnings.warn(f"{self.op.name} raises {crash.error!r} at {where}, so the bundle lacks that", stacklevel=8)
        self._explorers.append((explorer, traces))
        for trace in explorer.empty_variants(traces[0]):
            alike = [variant.trace for variant in self.variants if variant.trace.accepts == trace.accepts]
            # With no launch it has few guards, and so takes sizes that no other variant does.
            if not _launches(trace) or not any(covers(other, trace.values) for other in alike):
                self._add(trace, False, {})

    def _add(self, trace: Trace, is_needed: bool, example: dict[Expr, Any]) -> None:
        for variant in self.variants:
            if (variant.trace.accepts, guards(variant.trace)) == (trace.accepts, guards(trace)):
                variant.is_needed |= is_needed
                variant.examples += [example] * (example not in variant.examples)
                return
        self.variants.append(Variant(trace, is_needed, [example]))

    def _too_many(self, explorer: Explorer) -> str:
        """Blames the size that the most different guards depend on."""
        conditions = {it[:3] for variant in self.variants for it in variant.trace.conditions if it.role in _SPLITTING}
        free = explorer.open | explorer.named
        counts = collections.Counter(it for expr, *_ in conditions for it in variables(expr) if it in free)
        problem = f"{self.op.name} needs more than {self.max_variants} variants"
        if not counts:
            return f"{problem}; give fewer examples, or raise max_variants"
        worst = max(counts, key=lambda it: (counts[it], free[it][1] - free[it][0], explorer.name(it)))
        name, (low, high) = explorer.name(worst), free[worst]
        remedy = f'with ranges={{"{name}": (low, high)}}, or raise max_variants'
        return f"{problem}; narrow {name}, now {low} to {high}, {remedy}"

    def _backward_call(self, forward: Op, explorer: Explorer, trace: Trace, widen: bool) -> tuple[list[Any], Box]:
        """The arguments that follow from one trace of the forward op and, if `widen`, the ranges around them."""
        free = explorer.open | explorer.named if widen else {}
        spans = {variable: (value, value) for variable, value in trace.values.items()} | free
        arguments: list[Any] = []
        box: Box = {}
        for index, (source, place) in enumerate(forward._backward_sources):
            keeps_format = self.op._parameters[index].channels_last
            is_missing = source != "argument" and place >= len(trace.results)
            if is_missing and not self.op._parameters[index].optional:
                raise TypeError(f"{self.op.name} takes {source}{place}, but {forward.name} has no such result")
            if source == "argument":
                value = explorer.arguments[place]
                own = [it for it in trace.values if it.op in _PASSED_ON and it.args[0] == place]
                box |= {
                    make(it.op, index, *it.args[1:]): explorer.named[it]
                    for it in own
                    if it in explorer.named.keys() & free
                }
                numbers = [-1 if it in explorer.open.keys() & free else trace.values[it] for it in own]
                is_number = isinstance(value, int | float) and own
                arguments.append(
                    Spec(numbers, value.dtype, is_channels_last=keeps_format and value.is_channels_last)
                    if isinstance(value, Spec)
                    else numbers[0]
                    if is_number
                    else numbers or value
                )
            elif is_missing or (result := trace.results[place]) is None:
                arguments.append(None)
            else:
                sizes = [evaluate(size, dict(trace.values)) for size in result[1]]
                for axis, size in enumerate(result[1]):
                    if any(it in explorer.open for it in variables(size) if it in free):
                        sizes[axis] = -1
                    elif any(it in free for it in variables(size)):
                        low, high = bounds(size, spans)
                        box[make("size", index, axis)] = max(low, 0), high
                dtype = trace.buffers[result[0].number].dtype
                arguments.append(Spec(sizes, dtype, is_channels_last=keeps_format and place in trace.channels_last))
        return arguments, box


_SPLITTING = (Role.BRANCH, Role.CONSTEXPR)
# What a backward op's argument has of the forward op's.
_PASSED_ON = ("size", "attribute", "float_attribute", "item")


def bind_example(op: Op, example: Any) -> tuple[Any, ...]:
    items = list(example) if isinstance(example, tuple | list) else [example]
    keywords = items.pop() if items and isinstance(items[-1], Mapping) else {}
    return op._bind(*items, **keywords)


def _launches(trace: Trace) -> bool:
    return any(not isinstance(step, Place) for step in trace.steps)


def _strides(tensor: Any) -> list[int] | None:
    """In elements, which NumPy's are not."""
    if hasattr(tensor, "__array_struct__"):
        return [stride // tensor.itemsize for stride in tensor.strides]
    return list(tensor.stride()) if type(tensor).__module__.startswith("torch") else None


def _is_channels_last(tensor: Any) -> bool:
    if not type(tensor).__module__.startswith("torch") or tensor.ndim < 3:
        return False
    return bool(tensor.movedim(1, -1).is_contiguous() and not tensor.is_contiguous())


def check_ranges(ranges: Mapping[str, Iterable[int]]) -> dict[str, tuple[int, int]]:
    checked = {}
    for key, ends in ranges.items():
        try:
            low, high = map(operator.index, () if isinstance(ends, range) else ends)
        except (TypeError, ValueError):
            raise TypeError(f"the range of {key} must be two integers, (lowest, highest), not {ends!r}") from None
        if low > high:
            raise ValueError(f"the range of {key} is empty: {low} is above {high}")
        checked["".join(key.split())] = low, high
    return checked
