"""A kernel as a trace found it, and what compiling it takes and gives."""

import dataclasses
import functools
import hashlib
from typing import Any, NamedTuple

from triton.compiler import ASTSource

from ._active_target import TargetDriver
from ._backend.version import TRITON

# A parameter's index, then an item's within each tuple.
Path = tuple[int, ...]


class Assumptions(NamedTuple):
    """The masks have a bit for each operand: the integers that are 1, and what is a multiple of 16."""

    ones: int
    aligned: int
    # Whether nothing that is written overlaps another operand. Only the CPU gains by it.
    disjoint: bool
    # Whether every tensor is within 2 GiB. Only AMD's GPUs gain by it.
    small: bool = False


GENERAL = Assumptions(0, 0, True)


class Build(NamedTuple):
    assumes: Assumptions
    code: bytes
    # JSON for the device that loads it.
    info: str
    ptx: bytes | None = None


class DependsOnTarget(Exception):
    """A kernel whose IR was to serve several targets asked which it is built for."""


@dataclasses.dataclass(eq=False)
class KernelSource:
    """All that Triton's frontend needs."""

    function: Any
    signature: dict[str, Any]
    constexprs: dict[Path, Any]
    options: dict[str, Any]
    # Of each operand.
    paths: list[Path]
    # The text of the globals that it reads. Triton's own key has those of its first use.
    global_values: list[str] = dataclasses.field(default_factory=list)
    # For the CPU, by the mask of operands that are 1 and by the target, which is `None` if all levels share it.
    ttir: dict[tuple[int, str | None], str] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def id(self) -> str:
        constexprs = [(path, _stable(value)) for path, value in self.constexprs.items()]
        options = sorted(self.options.items())
        return digest(self.function.cache_key, self.signature, constexprs, options, *self.global_values)

    def passed_types(self, ones: int) -> dict[int, str]:
        """By their index, the operands that a build takes if it has those in the mask compiled in."""
        types = _flattened(tuple(self.signature.values()))
        return {index: kind for index, kind in enumerate(types) if not ones >> index & 1}

    def ast_source(self, target: str, assumes: Assumptions, is_shared: bool = False) -> Any:
        """With `is_shared`, compiling it raises `DependsOnTarget` if the kernel asks for its target."""
        fixed = {path: 1 for bit, path in enumerate(self.paths) if assumes.ones >> bit & 1}
        types, attrs = self.passed_types(0), {}
        for bit, path in enumerate(self.paths):
            is_aligned, is_small = assumes.aligned >> bit & 1, assumes.small and types[bit].startswith("*")
            if is_aligned or is_small:
                attrs[path] = [["tt.divisibility", 16]] * is_aligned + [["tt.pointer_range", 32]] * is_small

        def retyped(path: Path, kind: Any) -> Any:
            if isinstance(kind, tuple):
                return like(kind, [retyped((*path, index), item) for index, item in enumerate(kind)])
            return "constexpr" if path in fixed else kind

        signature = {name: retyped((index,), kind) for index, (name, kind) in enumerate(self.signature.items())}
        source = _source_class(self.function.is_gluon())(self.function, signature, self.constexprs | fixed, attrs)
        source.target, source.is_shared, source.global_values = target, is_shared, self.global_values
        return source

    def describe_constexprs(self) -> str:
        names = list(self.signature)
        shown = {
            path[0]: value for path, value in self.constexprs.items() if self.function.params[path[0]].is_constexpr
        }
        return ", ".join(f"{names[index]}={getattr(value, '__name__', value)}" for index, value in shown.items())


@functools.cache
def _source_class(is_gluon: bool) -> Any:
    stock: Any = ASTSource
    if is_gluon:
        from triton.experimental.gluon._runtime import GluonASTSource

        stock = GluonASTSource

    class SourceForTarget(stock):
        """Triton would show a kernel the machine's own device, whichever target it is compiled for."""

        target: str
        is_shared: bool
        global_values: list[str]

        def hash(self) -> str:
            return digest(super().hash(), None if self.is_shared else self.target, *self.global_values)

        def make_ir(self, *args: Any) -> Any:
            driver = TargetDriver(self.target)
            try:
                with driver.active():
                    return super().make_ir(*args)
            finally:
                if self.is_shared and driver.was_asked:
                    raise DependsOnTarget

    return SourceForTarget


def descriptor_rank(kind: str) -> int:
    """0 for a type that is not like `tensordesc<fp16[32, 64]>`."""
    return kind.partition("]")[0].count(",") + 1 if kind.startswith("tensordesc") else 0


def descriptor_words(kind: str) -> list[int]:
    """The bytes of each parameter that stands for a descriptor, on a target with no tensor maps."""
    rank = descriptor_rank(kind)
    return [8, *[8] * 2 * rank, *[1] * (1 + (TRITON >= (3, 7))), *[4] * rank, *[8] * rank] if rank else []


def word_layout(passed: dict[int, str]) -> list[object]:
    """Tells the runtime of `descriptor_words`."""
    return [{"words": {"has_tf32_flag": TRITON >= (3, 7)}} for kind in passed.values() if descriptor_rank(kind)]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def like(model: Any, items: list[Any]) -> Any:
    """A tuple of the same class."""
    return type(model)(*items) if hasattr(model, "_fields") else tuple(items)


def _flattened(kind: Any) -> list[str]:
    if isinstance(kind, tuple):
        return [leaf for item in kind for leaf in _flattened(item)]
    return [] if kind == "constexpr" else [kind]


def _stable(value: Any) -> object:
    """Differs between values that compile differently."""
    if isinstance(value, tuple):
        return tuple(map(_stable, value))
    return getattr(value, "cache_key", None) or repr(value)
